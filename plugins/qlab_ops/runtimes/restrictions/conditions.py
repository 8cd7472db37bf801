"""The words in which restrictions are written: a node with its tensors, and tests on them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from qlab import Error, Node, Restriction, Tensor, current_registry
from qlab.quant import bias_scale, code_range

_UNKNOWN = Tensor("")
_BIAS_TOLERANCE = 0.02  # in steps of the output


@dataclass(frozen=True)
class Use:
    """A node and its tensors, by role. One that it lacks is a tensor of which nothing is known."""

    node: Node
    data: list[Tensor]
    weights: Tensor
    bias: Tensor
    settings: list[Tensor]  # indices count too
    outputs: list[Tensor]

    @property
    def x(self) -> Tensor:
        """The first input that holds data."""
        return self.data[0] if self.data else _UNKNOWN

    @property
    def y(self) -> Tensor:
        """The first output."""
        return self.outputs[0] if self.outputs else _UNKNOWN

    @property
    def types(self) -> str:
        """The input's type, and the weights' if there are any: "int8" or "int8*int4"."""
        return self.x.type_name + (f"*{self.weights.type_name}" if self.weights.name else "")

    @property
    def rank(self) -> int:
        """The number of axes of the first input or the first output, whichever has more."""
        return max(len(self.x.shape or ()), len(self.y.shape or ()))


Condition = Callable[[Use], object]


def refuses(ops: str, reason: str, when: Condition = lambda use: True) -> Restriction:
    """Say that a runtime fails on these ops, or on any if there are none, `when` that holds."""

    def applies(node: Node, tensors: Mapping[str, Tensor]) -> bool:
        use = _use_of(node, tensors)
        return use is not None and bool(when(use))

    return Restriction(tuple(ops.split()), reason, applies)


def miscomputes(ops: str, reason: str, when: Condition) -> Restriction:
    """Say that a runtime runs these ops with no complaint, and wrongly, `when` that holds."""
    return replace(refuses(ops, reason, when), effect="miscomputes")


def takes_only(table: Mapping[str, str]) -> Iterator[Restriction]:
    """Turn {ops: the types that they take} into restrictions. A layer's is written "int8*int4"."""
    for ops, listed in table.items():
        for op in ops.split():
            yield _takes_only(op, listed.split())


def _takes_only(op: str, types: list[str]) -> Restriction:
    listed = ", ".join(types).replace("*", " x ")
    reason = f"{op} takes only {listed}" + (" (input x weights)" if "*" in types[0] else "")
    return refuses(op, reason, lambda use: "unknown" not in use.types and use.types not in types)


def at_most_axes(table: Mapping[str, int]) -> Iterator[Restriction]:
    """Turn {op: the most axes that it takes} into restrictions."""
    for op, most in table.items():
        yield _at_most_axes(op, most)


def _at_most_axes(op: str, most: int) -> Restriction:
    return refuses(op, f"{op} takes at most {most} axes", lambda use: use.rank > most)


def _use_of(node: Node, tensors: Mapping[str, Tensor]) -> Use | None:
    """Sort a node's tensors, or give None if it does not fit its op. An opaque one has no roles."""
    outputs = [tensors[name] for name in node.outputs]
    if (definition := current_registry().ops.get(node.op)) is None:
        return Use(node, [], _UNKNOWN, _UNKNOWN, [], outputs)
    try:
        node = definition.complete(node)
    except Error:
        return None
    data, weights, bias, settings, indices = (
        [tensors[node.inputs[at]] for at in definition.positions(node, role)]
        for role in ("data", "weights", "bias", "setting", "index")
    )
    return Use(
        node, data, [*weights, _UNKNOWN][0], [*bias, _UNKNOWN][0], settings + indices, outputs
    )


def single(tensor: Tensor) -> tuple[float, int] | None:
    """Give a tensor's scale and zero point as a file holds them, if it has one usable pair."""
    params = tensor.quant
    if not (params and tensor.is_quantized) or tensor.quant_fault or is_per_channel(tensor):
        return None
    return float(np.float32(params.scales().item())), int(params.zero_points().item())


def is_per_channel(tensor: Tensor) -> bool:
    """Tell whether a tensor has several scales. To a runtime, a list of one is a single scale."""
    params = tensor.quant if tensor.is_quantized else None
    return params is not None and max(params.scales().size, params.zero_points().size) > 1


def has_zero_point(*tensors: Tensor) -> bool:
    """Tell whether any of the tensors has a zero point other than 0."""
    return any(t.quant and t.is_quantized and t.quant.zero_points().any() for t in tensors)


def output_is_not(use: Use, scale: float, zero_point: int | None, tolerance: float = 0) -> bool:
    """Tell whether the output has other parameters than these. The `tolerance` is relative."""
    if (found := single(use.y)) is None:
        return False
    return abs(found[0] / scale - 1) > tolerance or zero_point not in (None, found[1])


def rescales(use: Use, by_over: float = 0) -> bool:
    """Tell whether some input's code would have to move `by_over` codes to keep its real value."""
    if (output := single(use.y)) is None:
        return False
    ends = np.array(code_range(use.y.type_name))
    return any(
        np.abs((ends - zero_point) * (scale / output[0]) + output[1] - ends).max() > by_over
        for scale, zero_point in filter(None, map(single, use.data))
    )


def bias_scale_is_off(use: Use) -> bool:
    """Tell whether a layer with one weight scale has a bias whose scale is far from s_x * s_w."""
    bias, y = single(use.bias), single(use.y)
    if not (bias and y and use.x.quant and use.weights.quant):
        return False
    if not (single(use.x) and single(use.weights)):
        return False
    expected = bias_scale(use.x.quant, use.weights.quant, np.float64)
    return bool(np.abs(bias[0] - expected).max() > _BIAS_TOLERANCE * y[0])


def sum_shifts_left(use: Use) -> bool:
    """Tell whether an add or a sub needs an output multiplier of 1 or more.

    The inputs are summed on a scale 2^20 times finer than twice the coarser one's; for int16, 2^15.
    """
    inputs, y = [*filter(None, map(single, use.data))], single(use.y)
    finer = 2**15 if use.x.type_name == "int16" else 2**20
    return bool(inputs and y and 2 * max(inputs)[0] / finer >= y[0])
