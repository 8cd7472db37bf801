"""What it takes to translate one ONNX node into qlab's nodes."""

from collections.abc import Callable, Container, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qlab import ABSENT, Array, Error, Node, QuantParams, Tensor
from qlab.quant import is_small_float


class UnsupportedError(Exception):
    """qlab has nothing that means the same, so the node stays opaque. The text says why."""


class NotYetKnownError(Exception):
    """A setting or a shape is known only at run time, so the node is translated then."""

    def __str__(self) -> str:
        return "one of its settings comes as data"


@dataclass
class Translation:
    """An ONNX node in plain values, and the nodes that have been made for it so far.

    `tensors` is the whole graph's, and `fresh` gives an unused tensor name. `raw` has the integer
    tensors that some node takes as plain numbers. `asked` has the attributes that were looked at.
    `outputs` lacks those that the node leaves out, whose positions are in `gaps`.
    """

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    opset: int
    tensors: MutableMapping[str, Tensor]
    fresh: Callable[[], str]
    raw: Container[str] = ()
    nodes: list[Node] = field(default_factory=list)
    asked: set[str] = field(default_factory=set)
    is_qlinear: bool = False
    caveat: str = ""
    gaps: tuple[int, ...] = ()

    def name(self, position: int) -> str:
        """Give an input's name, or `ABSENT`."""
        return self.inputs[position] if position < len(self.inputs) else ABSENT

    def output(self, position: int) -> str:
        """Give the name of the output that ONNX has at `position`, or `ABSENT`."""
        place = position - sum(gap < position for gap in self.gaps)
        return (
            ABSENT if position in self.gaps or place >= len(self.outputs) else self.outputs[place]
        )

    def new_tensor(self) -> str:
        """Add a tensor that the ONNX node does not have, for a node to write."""
        name = self.fresh()
        self.tensors[name] = Tensor(name)
        return name

    def attr(self, name: str, default: Any = None) -> Any:
        """Give an attribute. One that no translator asks for keeps the node opaque."""
        self.asked.add(name)
        return self.attrs.get(name, default)

    def require(self, name: str, *implemented: Any) -> Any:
        """Give an attribute that must have one of these values. The first is its default."""
        if (value := self.attr(name, implemented[0])) not in implemented:
            raise self.unimplemented(name)
        return value

    def unimplemented(self, name: str) -> UnsupportedError:
        """Make the refusal that names an attribute."""
        return UnsupportedError(f"its attribute {name}={self.attrs[name]!r:.40} is not implemented")

    def value(self, position: int, attr: str = "", default: Any = None) -> Any:
        """Give a setting, which older opsets have as the attribute `attr`."""
        if (given := self.attr(attr)) is not None:
            return np.asarray(given)
        if self.name(position) == ABSENT:
            return default
        if (values := self.partly_known(position)).dtype == object:
            raise NotYetKnownError
        return values

    def required_value(self, position: int, attr: str = "") -> Array:
        """Do as `value`, for a setting that the node cannot do without."""
        values: Array | None = self.value(position, attr)
        if values is None:
            raise Error(f"Its input {position} is missing.")
        return values

    def partly_known(self, position: int) -> Array:
        """Give an input's values, of which some may be an `OpenSize`."""
        tensor = self.tensors[self.inputs[position]]
        if (values := tensor.known_values if tensor.data is None else tensor.data) is None:
            raise NotYetKnownError
        return values

    def shape(self, position: int = 0) -> tuple[Any, ...]:
        """Give an input's shape, in which sizes may be None."""
        if (shape := self.tensors[self.inputs[position]].shape) is None:
            raise NotYetKnownError
        return shape

    def sizes(self, axes: slice, position: int = 0) -> tuple[int, ...]:
        """Give some of an input's sizes, as numbers."""
        if None in (sizes := self.shape(position)[axes]):
            raise NotYetKnownError
        return sizes

    def size(self, axis: int) -> int:
        """Give one size of the first input, as a number."""
        if (size := self.shape()[axis]) is None:
            raise NotYetKnownError
        return int(size)

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        """Add a constant."""
        name = self.fresh()
        self.tensors[name] = Tensor(name, data=np.asarray(values, dtype))
        return name

    def step(self, op: str, *inputs: str, **attrs: Any) -> str:
        """Add a node that gives an intermediate."""
        self.add(op, inputs, (name := self.new_tensor(),), attrs)
        return name

    def result(self, op: str, *inputs: str, **attrs: Any) -> None:
        """Add the node that gives the ONNX node's first output."""
        self.add(op, inputs, self.outputs[:1], attrs)

    def add(
        self, op: str, inputs: tuple[str, ...], outputs: tuple[str, ...], attrs: Mapping[str, Any]
    ) -> None:
        """Add a node whose tensors are all there."""
        node = Node("", op, inputs, outputs, attrs)
        self.nodes.append(replace(node, caveat=self.caveat, stored_on_codes=self.is_qlinear))

    def params(self, position: int, axis: int | None = None) -> QuantParams:
        """Give the scale at `position`, with the zero point that follows it."""
        scale, zero_point = self.scales_and_zero_points(position)
        return QuantParams(_one_row(scale, axis), _one_row(zero_point, axis), axis)

    def scales_and_zero_points(self, position: int) -> tuple[Array, Array]:
        """Give the scales at `position` as float32, and the integer zero points that follow."""
        scales = self.required_value(position)
        zero_points = self.value(position + 1, default=np.array(0))
        if "float" not in scales.dtype.name or scales.dtype == np.float64:
            raise UnsupportedError(f"its scale is {scales.dtype}, which is not implemented")
        if is_small_float(zero_points.dtype):
            if zero_points.astype(np.float32).any():
                raise UnsupportedError(f"a {zero_points.dtype} zero point must be 0")
            zero_points = np.zeros(zero_points.shape, np.int8)
        return scales.astype(np.float32), zero_points

    def codes(self, position: int, params: QuantParams) -> str:
        """Give an input with these parameters. In ONNX each reader states its own."""
        tensor = self.tensors[self.inputs[position]]
        if not (wanted := replace(tensor, quant=params)).is_quantized:
            raise UnsupportedError(f"its input {tensor.name!r} is {tensor.type_name}, not codes")
        # The node that wrote plain blocks or small floats could not write them with parameters.
        is_free = tensor.name not in self.raw and not (
            wanted.needs_decoding and tensor.data is None
        )
        if tensor.quant == params or (tensor.quant is None and is_free):
            self.tensors[tensor.name] = wanted
            return tensor.name
        return self.copy_with(tensor.name, params)

    def copy_with(self, name: str, params: QuantParams | None) -> str:
        """Give a tensor that has the same codes as another, and other parameters."""
        tensor = self.tensors[name]
        if tensor.data is not None:
            copy = self.fresh()
        elif tensor.needs_decoding or replace(tensor, quant=params).needs_decoding:
            copy = self.step("cast", name, to=tensor.type_name)
        else:
            copy = self.step("identity", name)
        self.tensors[copy] = replace(tensor, name=copy, quant=params, origin={})
        return copy

    def output_codes(self, params: QuantParams) -> None:
        """Give the first output its parameters."""
        self.tensors[self.outputs[0]] = replace(self.tensors[self.outputs[0]], quant=params)


Translator = Callable[[Translation], None]


def _one_row(values: Any, axis: int | None) -> Array:
    """Give parameters as one list. Those of a stack of matrices repeat it for each matrix."""
    values = np.asarray(values)
    if values.ndim < 2 or values.size == 1:
        return np.asarray(values if values.ndim < 2 else values.reshape(()))
    rows = values.reshape(-1, values.shape[-1])
    if axis != -1 or (rows != rows[0]).any():
        raise UnsupportedError(f"its parameters have the shape {values.shape}, not that of a list")
    return np.asarray(rows[0])


def integers(values: Array) -> list[int]:
    """Give a setting as a flat list."""
    return [int(value) for value in np.ravel(values)]
