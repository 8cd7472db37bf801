"""Ops that only move values. One NumPy function gives such an op's shape rule and its kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qlab import (
    Array,
    Attr,
    Error,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Watch,
)
from qlab_ops.shared.guards import output_clamp, require_movable, require_one_type
from qlab_ops.shared.signatures import type_of_input

# An array of this type has a shape but takes no memory, so moving it costs next to nothing.
_NOTHING = np.dtype([])


def _shape_only(operand: Operand, is_moved: bool) -> Array:
    """Give an array that leads to the same shapes as the operand, and takes no memory."""
    if is_moved:
        return np.empty(operand.shape, _NOTHING)
    if operand.data is None:
        return np.broadcast_to(np.zeros((), operand.dtype), operand.shape)
    return operand.data


def is_shape_only(x: Array) -> bool:
    """Tell whether only a shape is wanted. NumPy takes time to copy even values of no size."""
    return bool(x.dtype == _NOTHING)


def _has_scales_behind(x: Operand, axis: int) -> bool:
    """Tell whether a tensor has a scale for each channel, along a later axis than this one."""
    channels = x.quant.axis if x.quant else None
    return channels is not None and channels % x.rank > axis % x.rank


@dataclass(frozen=True)
class Move:
    """An op, as `function(*inputs, **attrs)`. Its docstring is the op's summary.

    The values of the inputs named x, parts or value move, and the other inputs steer. A function
    that `pads` also gets `zero`, the code of real zero. Matches LiteRT exactly.
    """

    name: str
    function: Callable[..., Any]
    inputs: tuple[Input, ...] = (Input("x"),)
    attrs: Mapping[str, Attr] = field(default_factory=dict)
    outputs: int | Callable[[Mapping[str, Any]], int] = 1
    pads: bool = False

    @property
    def definition(self) -> OpDef:
        """The op's definition."""
        return OpDef(
            self.name,
            self.function.__doc__ or "",
            self.inputs,
            self.outputs,
            self.attrs,
            types=type_of_input(self._moved(len(self.inputs))[0]),
            shapes=self._shapes,
            keeps_quantization=True,
            rounds=False,
            only_moves=True,
        )

    @property
    def kernel(self) -> Kernel:
        """The op's kernel."""
        return Kernel(self.name, self.prepare_move)

    def _moved(self, count: int) -> list[int]:
        names = [self.inputs[min(position, len(self.inputs) - 1)].name for position in range(count)]
        return [position for position, name in enumerate(names) if name in ("x", "parts", "value")]

    def _apply(self, node: Node, arrays: Sequence[Array], zero: Any) -> tuple[Array, ...]:
        try:
            answer = self.function(*arrays, **node.attrs, **({"zero": zero} if self.pads else {}))
        except (ValueError, IndexError, TypeError, ArithmeticError) as problem:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise Error(f"It cannot work on inputs of the shapes {shapes}: {problem}.") from None
        return tuple(map(np.asarray, answer if isinstance(answer, list) else [answer]))

    def _shapes(self, node: Node, *inputs: Operand) -> list[Shape]:
        moved = self._moved(len(inputs))
        try:
            empties = [_shape_only(x, position in moved) for position, x in enumerate(inputs)]
        except ValueError:
            raise Error("One of its inputs is larger than any array can be.") from None
        return [output.shape for output in self._apply(node, empties, np.empty((), _NOTHING))]

    def prepare_move(self, site: Site, *inputs: Operand) -> Plan:
        """Move raw values. Like LiteRT, it never rescales."""
        moved = self._moved(len(inputs))
        if self.name == "gather" and _has_scales_behind(inputs[0], site.attrs["axis"]):
            require_one_type(inputs[0], site.output)  # whole rows move, and keep their scales
        else:
            require_movable(site, *(inputs[position] for position in moved))
        zero = site.output.quant.zero_point if site.output.quant and site.output.is_quantized else 0

        def run(*arrays: Array) -> tuple[Array, ...]:
            return self._apply(site.node, arrays, zero)

        def unclamped(watch: Watch, *arrays: Array) -> Array:
            if watch.index is not None:
                self._show_source(watch, site.node, list(arrays), moved)
            return watch("copied", run(*arrays)[watch.output])

        if site.output.dtype.kind not in "iu":
            return Plan(run)
        return Plan(run, clamp=output_clamp(site), unclamped=unclamped)

    def _show_source(self, watch: Watch, node: Node, arrays: list[Array], moved: list[int]) -> None:
        """Number the input values, and see which number lands on the watched element."""
        starts, total = {}, 0
        for position in moved:
            shape, starts[position] = arrays[position].shape, total
            total += math.prod(shape)
            arrays[position] = np.arange(starts[position], total).reshape(shape)
        number = self._apply(node, arrays, -1)[watch.output][watch.index]
        for position in reversed(moved):
            if number >= starts[position]:
                place = np.unravel_index(number - starts[position], arrays[position].shape)
                watch.note(f"its place in input {position}", np.array(place, np.int64))
                return
        watch.note("it is padding, with the code of real zero", True)
