"""From real values to codes, and back."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qlab.quant.params import QuantParams, check_params
from qlab.quant.rounding import round_to_whole
from qlab.quant.types import code_range, is_integer, parse_type
from qlab.support.errors import Error
from qlab.support.frozen import Array, array_of_numbers

# Far outside any type of codes, yet safe to convert to int64.
_FAR_OUTSIDE = 2.0**62


def quantize(
    values: ArrayLike, params: QuantParams, dtype: DTypeLike, rounding: str = "half-away"
) -> Array:
    """Give the codes clip(zero_point + round(values / scale)), dividing in float32.

    >>> quantize([-1.0, 0.0, 1.0], QuantParams(0.1, -128), "int8")
    array([-128, -128, -118], dtype=int8)
    """
    values = array_of_numbers(values, "values")
    check_params(params)
    if fault := params.fault(dtype, values.shape):
        raise Error(f"Cannot quantize: {fault}.")
    codes = np.clip(unclamped_codes(values, params, rounding), *code_range(dtype))
    return np.asarray(codes, parse_type(dtype)[0])


def unclamped_codes(
    values: ArrayLike,
    params: QuantParams,
    rounding: str = "half-away",
    *,
    by_reciprocal: bool = False,
) -> Array:
    """Give zero_point + round(values / scale) in int64, without clipping to a type's range.

    With `by_reciprocal` it multiplies by 1 / scale, as optimized kernels do. A value very near to
    halfway between two codes can then round the other way.
    """
    values = array_of_numbers(values, "values")
    check_params(params, values.shape)
    with np.errstate(over="ignore"):  # what overflows float32 saturates, like any large value
        floats = np.asarray(values, np.float32)
        scales = params.scales(floats.ndim)
        steps = floats * (1 / scales) if by_reciprocal else floats / scales
    if np.isnan(steps).any():
        where = tuple(np.argwhere(np.isnan(steps))[0].tolist())
        raise Error(f"The value at {where} is NaN, which has no code. Remove or replace it.")
    whole = round_to_whole(np.clip(steps, -_FAR_OUTSIDE, _FAR_OUTSIDE), rounding)
    return np.asarray(whole.astype(np.int64) + params.zero_points(floats.ndim))


def dequantize(codes: ArrayLike, params: QuantParams, dtype: DTypeLike = np.float32) -> Array:
    """Give the real values scale * (codes - zero_point), rounded once, to `dtype`.

    >>> dequantize([-128, -100, 0], QuantParams(0.5, -128))
    array([ 0., 14., 64.], dtype=float32)
    """
    codes = array_of_numbers(codes, "codes")
    check_params(params, codes.shape)
    if is_integer(parse_type(dtype)[0]):
        raise Error(f"dtype is the type of the real values, so it cannot be {dtype}. Leave it out.")
    steps = codes - params.zero_points(codes.ndim)  # int64: in int8, 127 - (-128) would wrap
    with np.errstate(over="ignore"):
        return np.asarray(steps * params.scales(codes.ndim).astype(np.float64), dtype)


def representable_range(params: QuantParams, dtype: DTypeLike) -> tuple[float, float]:
    """Give the real values of the type's lowest and highest code, in float64.

    With parameters per channel, this is the range that takes in those of all channels.
    """
    check_params(params)
    lowest, highest = code_range(dtype)
    zero_point = np.asarray(params.zero_point, np.float64)
    return (
        float(np.min((lowest - zero_point) * params.scale)),
        float(np.max((highest - zero_point) * params.scale)),
    )
