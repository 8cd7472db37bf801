"""What kernels require of their operands. Each guard declines, with the reason, if it fails."""

from collections.abc import Collection

import numpy as np

from qlab import Array, Declined, Operand, Site
from qlab.quant import ACTIVATION_BOUNDS, Clamp, activation_clamp, code_range

FLOATS = ("float32", "float64")
EIGHT_BIT = ("int8", "uint8")
CODES = (*EIGHT_BIT, "int16")
RAW_NUMBERS = (*FLOATS, "int32", "int64", "uint32", "uint64")


def require_type(operand: Operand, what: str, allowed: Collection[str]) -> None:
    """Decline unless an operand has one of the allowed types."""
    if operand.type_name not in allowed:
        listed = " or ".join(", ".join(allowed).rsplit(", ", 1))
        raise Declined(f"the {what} is {operand.type_name}, not {listed}")


def require_one_type(*operands: Operand | None) -> None:
    """Decline unless all operands that are present have the same type."""
    types = dict.fromkeys(operand.dtype.name for operand in operands if operand)
    if len(types) > 1:
        raise Declined(f"its tensors must have one type, but are {' and '.join(types)}")


def require_no_codes(*operands: Operand) -> None:
    """Decline if an operand is quantized. The op would take its codes for the values themselves."""
    for operand in operands:
        if operand.is_quantized:
            raise Declined(f"{operand.name!r} is quantized, and the op has no kernel for codes")


def require_movable(site: Site, *data: Operand) -> None:
    """Decline unless the data has the output's type, and no scales per channel."""
    require_one_type(*data, *site.outputs)
    for operand in data:
        if operand.quant and operand.quant.per_channel:
            raise Declined(f"{operand.name!r} has scales per channel, which would not move along")


def scale_and_zero_point(operand: Operand) -> tuple[float, int]:
    """Give the float32 scale and the zero point of a tensor that has just one of each."""
    if operand.quant is None:
        raise Declined(f"{operand.name!r} has no scale and zero point; give it some with quant=")
    if operand.quant.per_channel:
        raise Declined(f"{operand.name!r} is quantized per channel, which this op cannot take")
    return float(operand.quant.scales()), int(operand.quant.zero_point)


def activation_bounds(activation: str) -> tuple[float, float]:
    """Give the real bounds of an activation."""
    if activation not in ACTIVATION_BOUNDS:
        raise Declined(f"the fused activation {activation} is not a clamp")
    return ACTIVATION_BOUNDS[activation]


def output_clamp(
    site: Site, activation: str | None = None, *, on_raw_values: bool = False
) -> Clamp:
    """Give the lowest and the highest code that a node may write.

    They are the ends of the output's type, narrowed by the fused activation, or by the given one.
    If the output has no scale, or `on_raw_values` is set, a bound such as 6 is the integer 6.
    """
    activation = activation or site.attrs.get("activation", "none")
    low, high = activation_bounds(activation)
    if site.output.quant and activation != "none" and not on_raw_values:
        return activation_clamp(
            activation, site.output.quant, site.output.type_name, even=site.rounding.even_bounds
        )
    type_low, type_high = code_range(site.output.type_name)
    return Clamp(
        int(max(low, type_low)), int(min(high, type_high)), type_low, type_high, activation
    )


def clamp_floats(values: Array, bounds: tuple[float, float]) -> Array:
    """Apply an activation's bounds to floats."""
    return values if bounds == ACTIVATION_BOUNDS["none"] else np.asarray(np.clip(values, *bounds))


def rows_of(site: Site, *inputs: Operand) -> tuple[int, ...]:
    """Give an element-wise op's `batch_inputs`: the inputs whose first axis is the output's."""
    output = site.output
    return tuple(
        position
        for position, operand in enumerate(inputs)
        if operand.rank == output.rank > 0 and operand.shape[0] == output.shape[0]
    )


def leading_rows(x: Operand) -> tuple[int, ...]:
    """Give the `batch_inputs` of an op that works along the last axis of its one input."""
    return (0,) if x.rank > 1 else ()
