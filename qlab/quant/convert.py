"""From real values to codes, and back."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qlab.quant.grid import FloatGrid, IntegerGrid
from qlab.quant.params import QuantParams, check_params
from qlab.quant.rounding import round_to_whole
from qlab.quant.scales import divided
from qlab.quant.types import code_range, is_integer, parse_type
from qlab.support.errors import Error
from qlab.support.frozen import Array, array_of_numbers

# Far outside any type of codes, yet safe to convert to int64.
_FAR_OUTSIDE = 2.0**62


def quantize(
    values: ArrayLike,
    params: QuantParams,
    dtype: DTypeLike,
    rounding: str = "half-away",
    *,
    saturate: bool = True,
) -> Array:
    """Give the codes clip(zero_point + round(values / scale)), dividing in float32.

    For a small float or a table, they are those of the nearest levels, whatever `rounding` is.
    Without `saturate`, a value that is too large for a small float becomes infinity or NaN.

    >>> quantize([-1.0, 0.0, 1.0], QuantParams(0.1, -128), "int8")
    array([-128, -128, -118], dtype=int8)
    """
    values = array_of_numbers(values, "values")
    check_params(params)
    if fault := params.fault(dtype, values.shape):
        raise Error(f"Cannot quantize: {fault}.")
    grid = params.grid(dtype)
    if not isinstance(grid, IntegerGrid):
        steps = steps_of(values, params, keep_nan=isinstance(grid, FloatGrid))
        zero_points = params.spread(params.zero_points(), steps.shape).astype(np.float32)
        steps = steps + zero_points if zero_points.any() else steps
        return (
            grid.encode(steps, saturate=saturate)
            if isinstance(grid, FloatGrid)
            else grid.encode(steps)
        )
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
    steps = steps_of(values, params, by_reciprocal=by_reciprocal)
    whole = round_to_whole(np.clip(steps, -_FAR_OUTSIDE, _FAR_OUTSIDE), rounding)
    return np.asarray(whole.astype(np.int64) + params.spread(params.zero_points(), steps.shape))


def steps_of(
    values: ArrayLike, params: QuantParams, *, by_reciprocal: bool = False, keep_nan: bool = False
) -> Array:
    """Return (values - offset) / scale in float32: how many steps from the zero point each lies.

    NaN is an error, unless `keep_nan` says that the codes have one for it.
    """
    values = array_of_numbers(values, "values")
    check_params(params, values.shape)
    with np.errstate(over="ignore"):  # what overflows float32 saturates, like any large value
        floats = np.asarray(values, np.float32)
        if params.offset is not None:
            floats = floats - params.spread(params.offset, floats.shape)
        scales = params.spread(params.scales(), floats.shape)
        steps = floats * (1 / scales) if by_reciprocal else divided(floats, scales)
    if not keep_nan and np.isnan(steps).any():
        where = tuple(np.argwhere(np.isnan(steps))[0].tolist())
        raise Error(f"The value at {where} is NaN, which has no code. Remove or replace it.")
    return np.asarray(steps)


def dequantize(codes: ArrayLike, params: QuantParams, dtype: DTypeLike = np.float32) -> Array:
    """Give the real values scale * (codes - zero_point), rounded once, to `dtype`.

    Codes with a table are first looked up in it, and an offset is added last.

    >>> dequantize([-128, -100, 0], QuantParams(0.5, -128))
    array([ 0., 14., 64.], dtype=float32)
    """
    codes = array_of_numbers(codes, "codes")
    check_params(params, codes.shape)
    if is_integer(parse_type(dtype)[0]):
        raise Error(f"dtype is the type of the real values, so it cannot be {dtype}. Leave it out.")
    levels = params.table.decode(codes) if params.table else codes
    zero_points = params.spread(params.zero_points(), codes.shape)
    scales = params.spread(params.scales(), codes.shape)
    # The codes are widened, since in int8, 127 - (-128) would wrap. For narrow ones float32 is
    # exact, and its product rounds only once too.
    is_narrow = codes.itemsize <= 2 and np.abs(params.zero_points()).max() < 2**16
    exact = np.float32 if is_narrow and np.dtype(dtype) == np.float32 else np.float64
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.subtract(levels, zero_points, dtype=exact) * scales
        if params.offset is not None:
            values += params.spread(params.offset, codes.shape)
        return np.asarray(values, dtype)


def block_ranges(params: QuantParams, dtype: DTypeLike) -> tuple[Array, Array]:
    """Return the lowest and the highest real value under each scale, in float64: its clamp."""
    check_params(params)
    zero_point = np.asarray(params.zero_point, np.float64)
    offset = 0 if params.offset is None else params.offset
    first, last = ((end - zero_point) * params.scale + offset for end in params.grid(dtype).bounds)
    return np.minimum(first, last), np.maximum(first, last)  # a negative scale swaps the ends


def representable_range(params: QuantParams, dtype: DTypeLike) -> tuple[float, float]:
    """Give the real values of the type's lowest and highest code, in float64.

    With parameters per channel or per block, this is the range that takes in those of all.
    """
    lows, highs = block_ranges(params, dtype)
    return float(np.min(lows)), float(np.max(highs))
