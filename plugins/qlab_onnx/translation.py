"""What it takes to translate one ONNX node into qlab's nodes."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qlab import ABSENT, Array, Node, QuantParams, Tensor


class UnsupportedError(Exception):
    """qlab has nothing that means the same, so the node stays opaque."""


class NotYetKnownError(Exception):
    """A setting or a shape is known only at run time, so the node is translated then."""


@dataclass
class Translation:
    """An ONNX node in plain values, and the nodes that have been made for it so far.

    `tensors` is the whole graph's. `fresh` gives an unused tensor name, and `computed` the values
    of a tensor that is no constant, if they are known in advance.
    """

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    opset: int
    tensors: MutableMapping[str, Tensor]
    fresh: Callable[[], str]
    computed: Callable[[str], Array | None] = lambda name: None
    nodes: list[Node] = field(default_factory=list)
    is_qlinear: bool = False

    def name(self, position: int) -> str:
        """Give an input's name, or `ABSENT`."""
        return self.inputs[position] if position < len(self.inputs) else ABSENT

    def value(self, position: int, attr: str = "", default: Any = None) -> Any:
        """Give a setting, which older opsets have as the attribute `attr`."""
        if attr in self.attrs:
            return np.asarray(self.attrs[attr])
        if self.name(position) == ABSENT:
            return default
        data = self.tensors[self.inputs[position]].data
        if data is None and (data := self.computed(self.inputs[position])) is None:
            raise NotYetKnownError
        return data

    def shape(self, position: int = 0, *, whole: bool = False) -> tuple[Any, ...]:
        """Give an input's shape. Unless it has to be `whole`, sizes may be None."""
        shape = self.tensors[self.inputs[position]].shape
        if shape is None or (whole and None in shape):
            raise NotYetKnownError
        return shape

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        """Add a constant."""
        name = self.fresh()
        self.tensors[name] = Tensor(name, data=np.asarray(values, dtype))
        return name

    def step(self, op: str, *inputs: str, **attrs: Any) -> str:
        """Add a node that gives an intermediate."""
        name = self.fresh()
        self.tensors[name] = Tensor(name)
        self._add(op, inputs, (name,), attrs)
        return name

    def result(self, op: str, *inputs: str, **attrs: Any) -> None:
        """Add the node that gives the ONNX node's outputs."""
        self._add(op, inputs, self.outputs, attrs)

    def _add(
        self, op: str, inputs: tuple[str, ...], outputs: tuple[str, ...], attrs: Mapping[str, Any]
    ) -> None:
        # ONNX Runtime runs a QLinear op as it stands, and the node is saved as one again.
        origin = {"qlinear": True} if self.is_qlinear else {}
        self.nodes.append(Node("", op, inputs, outputs, attrs, origin))

    def params(self, position: int, axis: int | None = None) -> QuantParams:
        """Give the scale at `position`, with the zero point that follows it."""
        scale, zero_point = self.value(position), self.value(position + 1, default=0)
        if scale.dtype != np.float32 or scale.ndim > 1 or self.attrs.get("block_size"):
            raise UnsupportedError
        return QuantParams(scale, np.asarray(zero_point, np.int64), axis)

    def codes(self, position: int, params: QuantParams) -> str:
        """Give an input with these parameters. In ONNX each reader states its own."""
        tensor = self.tensors[self.inputs[position]]
        if tensor.dtype is None or tensor.dtype.kind not in "iu":
            raise UnsupportedError
        if tensor.quant in (None, params):
            self.tensors[tensor.name] = replace(tensor, quant=params)
            return tensor.name
        name = self.fresh() if tensor.data is not None else self.step("identity", tensor.name)
        self.tensors[name] = replace(tensor, name=name, quant=params)
        return name

    def output_codes(self, params: QuantParams) -> None:
        """Give the first output its parameters."""
        self.tensors[self.outputs[0]] = replace(self.tensors[self.outputs[0]], quant=params)


Translator = Callable[[Translation], None]


def integers(values: Array) -> list[int]:
    """Give a setting as a flat list."""
    return [int(value) for value in np.ravel(values)]
