"""An op definition: all that the core knows of an op."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from qlab.graph import ABSENT, Node, Shape, Tensor
from qlab.quant import DType
from qlab.support.errors import Error, check_choice, unknown
from qlab.support.frozen import Array, FrozenMap
from qlab.support.text import counted, join_words

REQUIRED: Any = "<required>"


@dataclass(frozen=True, eq=False, repr=False)
class Operand(Tensor):
    """A tensor whose type and shape are known, as shape rules and kernels see it."""

    dtype: DType = field(default=np.dtype(np.float32))
    shape: Shape = ()

    @classmethod
    def of(cls, tensor: Tensor, dtype: DType, shape: Shape, data: Array | None = None) -> "Operand":
        """Fill in what was found out about `tensor`."""
        data = tensor.data if data is None else data
        return cls(tensor.name, dtype, shape, tensor.quant, data, tensor.bits, tensor.is_state)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def values(self) -> Array:
        """The data of a constant, or of an input whose role is "setting"."""
        if self.data is None:
            raise Error(f"{self.name!r} must be a constant.")
        return self.data

    def integers(self) -> tuple[int, ...]:
        """Give `values` as a flat tuple of Python integers."""
        if self.dtype.kind not in "iu":
            raise Error(f"{self.name!r} must hold integers, not {self.type_name}.")
        return tuple(self.values.ravel().tolist())


@dataclass(frozen=True)
class Input:
    """One input of an op.

    A "setting" steers the op, as a reshape's new shape does. Shape rules and kernels can always
    read its values: if the graph computes it, they are called once it is known. An "index" picks
    among the data without changing any shape, as a gather's indices do.
    `channel_axis` is the axis of weights or a bias that runs along the output's channels, or a
    function of the attributes that gives it.
    """

    name: str
    role: Literal["data", "weights", "bias", "setting", "index"] = "data"
    optional: bool = False
    repeats: bool = False  # only the last input may
    channel_axis: int | Callable[[Mapping[str, Any]], int] | None = None


@dataclass(frozen=True)
class Attr:
    """One attribute of an op. `convert` brings a value into its one standard form, or raises."""

    default: Any = REQUIRED
    choices: tuple[str, ...] = ()
    convert: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Spelling:
    """An op's name in a file format, and how its options there map to attributes and back."""

    name: str
    decode: Callable[[Any], Mapping[str, Any]] | None = None
    encode: Callable[[Mapping[str, Any]], Any] | None = None


TypeRule: TypeAlias = Callable[[Node, Sequence[DType | None], Sequence[Tensor]], Any]
"""(node, its input types, its outputs so far) -> one type for all outputs, or a list of them."""

ShapeRule: TypeAlias = Callable[..., Shape | list[Shape]]
"""(node, *operands) -> one shape for all outputs, or a list of them."""


def shared_type(node: Node, inputs: Sequence[DType | None], outputs: Sequence[Tensor]) -> DType:
    """The default type rule: the one type that all inputs share."""
    types = list(dict.fromkeys(dtype for dtype in inputs if dtype is not None))
    if len(types) != 1:
        raise Error(
            f"Its inputs must share one type, but they are {join_words(types) or 'absent'}. "
            "Cast or quantize one of them."
        )
    return types[0]


def broadcast_shape(node: Node, *inputs: Operand | None) -> Shape:
    """The default shape rule: the shape that all inputs broadcast to."""
    shapes = [operand.shape for operand in inputs if operand]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise Error(
            f"The shapes {join_words(shapes)} do not broadcast. "
            "Counted from the last axis, sizes must be equal or 1."
        ) from None


@dataclass(frozen=True, repr=False)
class OpDef:
    """An op's signature, its type and shape rules, and its traits.

    `outputs` is a count, or a function of the attributes. `shapes=None` means that there is no
    shape rule. `multiply_adds(node, output, *inputs)` counts the products that a layer sums, for
    `qlab.info`. The traits let tools work with an op that they have never heard of:

    - `activation`: the clamp that the op itself is, such as "relu6". A clamp that is fused into
      another op is that node's "activation" attribute.
    - `keeps_quantization`: the output has the first data input's parameters, unless given others.
    - `rescales`: it keeps the quantization only by default, and can give an output with another.
    - `fixed_range`: the one real range that its integer kernel gives, as softmax's does.
    - `converts`: the output stands for the same real values as the input, in another type.
    - `rounds`: false if integers come out the same under every runtime's arithmetic.
    - `passes_on`: outputs that are simply inputs again, as {output position: input position}.
    - `only_moves`: each output value is a copy of one in its data, whatever the values are.
    - `reads_only_shapes`: its output is its input's shape, whatever the values are.
    - `shapes_from_data`: its outputs' shapes show only as it runs, so it has no shape rule.
    - `quantizes_dynamically`: its outputs are codes, and the scale and zero point that it chose.
    - `stateful`: it reads or writes values that last from one run to the next.
    - `standard`: runtimes have kernels of their own for it, so a result is in doubt where an
      arithmetic lacks its rounding. Any other op is defined by its plugin's kernel, and is saved as
      a custom op.
    """

    name: str
    summary: str = ""
    inputs: tuple[Input, ...] = (Input("x"),)
    outputs: int | Callable[[Mapping[str, Any]], int] = 1
    attrs: Mapping[str, Attr] = field(default_factory=FrozenMap)
    types: TypeRule = shared_type
    shapes: ShapeRule | None = broadcast_shape
    activation: str | None = None
    keeps_quantization: bool = False
    rescales: bool = False
    fixed_range: tuple[float, float] | None = None
    converts: bool = False
    rounds: bool = True
    passes_on: Mapping[int, int] = field(default_factory=dict)
    reads_only_shapes: bool = False
    quantizes_dynamically: bool = False
    stateful: bool = False
    standard: bool = False
    spellings: Mapping[str, Spelling] = field(default_factory=FrozenMap)
    only_moves: bool = False
    multiply_adds: Callable[..., int] | None = None
    shapes_from_data: bool = False

    @property
    def ties_quantization(self) -> bool:
        """Whether its data and its outputs must all have the same scale and zero point.

        That is so for a max pool or a reshape, which work on raw codes and cannot rescale.
        """
        return self.keeps_quantization and not self.rescales

    def input_at(self, position: int) -> Input:
        """Give the description of a node's input."""
        return self.inputs[min(position, len(self.inputs) - 1)]

    def positions(self, node: Node, role: str) -> list[int]:
        """Give the positions of those of a node's inputs that are present and have `role`."""
        return [
            position
            for position, name in enumerate(node.inputs)
            if name != ABSENT and self.input_at(position).role == role
        ]

    def channel_axis(self, node: Node) -> int:
        """Give the axis of a node's weights that runs along its output's channels."""
        axis = self.input_at(self.positions(node, "weights")[0]).channel_axis
        return axis(self.complete_attrs(node.attrs)) if callable(axis) else axis or 0

    def activation_of(self, node: Node) -> str:
        """Give the activation that a node applies last, fused or as the op itself, or "none"."""
        return self.activation or str(node.attrs.get("activation", "none"))

    def output_count(self, attrs: Mapping[str, Any]) -> int:
        """Give the number of outputs of a node with these attributes."""
        return self.outputs(attrs) if callable(self.outputs) else self.outputs

    def complete_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Check attributes, and fill in the defaults."""
        for name in attrs:
            if name not in self.attrs:
                raise unknown(f"{self.name} attribute", name, self.attrs)
        return {
            name: _settle(name, attr, attrs.get(name, attr.default))
            for name, attr in self.attrs.items()
        }

    def complete(self, node: Node) -> Node:
        """Check a node against this signature, and spell out its defaults and absent inputs."""
        inputs = (*node.inputs, *[ABSENT] * (len(self.inputs) - len(node.inputs)))
        too_many = len(inputs) > len(self.inputs) and not (self.inputs and self.inputs[-1].repeats)
        if too_many or any(
            name == ABSENT and not self.input_at(i).optional for i, name in enumerate(inputs)
        ):
            given = counted(len(node.present_inputs), "input")
            raise Error(f"It has {given}, but the op is {self.signature}.")
        attrs = self.complete_attrs(node.attrs)
        if len(node.outputs) != (count := self.output_count(attrs)):
            raise Error(f"It has {counted(len(node.outputs), 'output')}, but needs {count}.")
        return replace(node, inputs=inputs, attrs=attrs)

    def output_types(
        self, node: Node, inputs: Sequence[DType | None], outputs: Sequence[Tensor]
    ) -> list[Any]:
        """Apply the type rule to a completed node."""
        answer = self.types(node, inputs, outputs)
        return _one_per_output(node, list(answer) if isinstance(answer, tuple) else answer, "type")

    def output_shapes(self, node: Node, inputs: Sequence[Operand | None]) -> list[Shape] | None:
        """Apply the shape rule, if there is one, to a completed node."""
        if self.shapes is None:
            return None
        return _one_per_output(node, self.shapes(node, *inputs), "shape")

    @property
    def signature(self) -> str:
        """The op as a call: "conv2d(x, weights, [bias])"."""
        names = [
            f"[{i.name}]" if i.optional else f"{i.name}..." if i.repeats else i.name
            for i in self.inputs
        ]
        return f"{self.name}({', '.join(names)})"

    def __repr__(self) -> str:
        return f"<OpDef {self.signature}>"


def _settle(name: str, attr: Attr, value: Any) -> Any:
    if value is REQUIRED:
        raise Error(f"The attribute {name!r} is missing.")
    if attr.choices:
        check_choice(name, value, attr.choices)
    if attr.convert is None or (value is None and attr.default is None):
        return value
    try:
        return attr.convert(value)
    except (TypeError, ValueError) as problem:
        raise Error(f"{name}={value!r} will not do: {problem}.") from None


def _one_per_output(node: Node, answer: Any, kind: str) -> list[Any]:
    if not isinstance(answer, list):
        return [answer] * len(node.outputs)
    if len(answer) != len(node.outputs):
        raise Error(f"Its rule gives {counted(len(answer), kind)} for {len(node.outputs)} outputs.")
    return answer
