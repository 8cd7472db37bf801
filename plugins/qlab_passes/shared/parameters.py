"""The integer types that `to-integer` works with, and the parameters that a range has in each."""

import math
from typing import Literal, TypeAlias

import numpy as np

from qlab import Array, QuantParams, Tensor
from qlab.quant import choose_params, code_range, unclamped_codes

Activations: TypeAlias = Literal["int8", "int16"]
WeightBits: TypeAlias = Literal[2, 3, 4, 5, 6, 7, 8]

_NARROWEST = 1e-30  # a range of all zeros has no width, but a scale must be a positive float32
# The rest of the accumulator is left for the products, and for a later search for finer scales.
_LARGEST_BIAS = {"int8": 2.0**29, "int16": 2.0**37}


def parameters_for(low: float, high: float, code_type: str) -> QuantParams:
    """Give the parameters for a range, widened to hold 0, with the float32 scale of a file.

    int16 kernels take no zero point, so their ranges are symmetric.
    """
    low, high = min(float(low), 0.0), max(float(high), 0.0)
    high = high if high - low > _NARROWEST else low + 1
    chosen = choose_params(low, high, code_type, symmetric=code_type == "int16")
    return QuantParams(np.float32(chosen.scale), chosen.zero_point)


def fixed_parameters(low: float, high: float, code_type: str) -> QuantParams:
    """Give the parameters for an op's fixed range. In int16, its kernel needs a power of two."""
    if code_type != "int16":
        return parameters_for(low, high, code_type)
    return QuantParams(2.0 ** math.ceil(math.log2(max(-low, high))) / 2**15)


def parameters_as(tensor: Tensor, code_type: str) -> QuantParams | None:
    """Give the parameters that a float tensor has, or would have, as codes of this type."""
    if tensor.quant and (tensor.code_type or "int8") == code_type:
        return tensor.quant
    return parameters_for(*tensor.real_range, code_type) if tensor.real_range else None


def weight_parameters(values: Array, axis: int | None, bits: int, least: Array) -> QuantParams:
    """Give symmetric parameters: for each channel along `axis`, its largest weight on the top code.

    The lowest code stays unused. No scale is below its channel's `least`.
    """
    others = tuple(each for each in range(values.ndim) if each != axis)
    largest = np.abs(values).max(others, initial=0).astype(np.float64)
    # A pruned channel is all zeros under any scale, but its bias still needs a fine one.
    scales = np.where(largest > 0, largest, largest.max() or 1) / code_range(f"int{bits}")[1]
    scales = np.maximum(scales, least.max() if axis is None else least)
    return QuantParams(np.clip(scales, _NARROWEST, 1 / _NARROWEST).astype(np.float32), axis=axis)


def least_weight_scales(bias: Array | None, input_scale: float, code_type: str) -> Array:
    """Give the scales at which a real bias just fits, in steps of input scale * weight scale."""
    sizes = np.zeros(1) if bias is None else np.abs(np.nan_to_num(bias.ravel().astype(np.float64)))
    return np.asarray(sizes / (input_scale * _LARGEST_BIAS.get(code_type, _LARGEST_BIAS["int8"])))


def weight_codes(name: str, values: Array, params: QuantParams, code_type: str) -> Tensor:
    """Round weights to their nearest codes, in the narrowest type that files have for them."""
    top = code_range(code_type)[1]
    codes = np.clip(unclamped_codes(values, params), -top, top).astype(np.int8)
    return Tensor(name, quant=params, data=codes, bits=4 if top <= code_range("int4")[1] else None)
