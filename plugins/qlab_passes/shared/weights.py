"""The scales and the codes of a layer's weights."""

from typing import Literal, TypeAlias

import numpy as np

from qlab import Array, QuantParams, Tensor
from qlab.quant import code_range, unclamped_codes
from qlab_passes.shared.parameters import TINY

WeightBits: TypeAlias = Literal[2, 3, 4, 5, 6, 7, 8]

# The largest code that a bias may get, by the type of the activations. The rest of the
# accumulator is left for the products, and for the finer weight scales that GPTQ tries.
_LARGEST_BIAS = {"int8": 2.0**29, "int16": 2.0**37}


def weight_parameters(values: Array, axis: int | None, bits: int, least: Array) -> QuantParams:
    """Return symmetric parameters for weights: s_w = max|w| / top code, and the zero point 0.

    There is a scale for each channel along `axis`, or a single one if that is None. No scale is
    below its channel's entry in `least`, which comes from `least_weight_scales`.
    """
    others = tuple(each for each in range(values.ndim) if each != axis)
    largest = np.abs(values).max(others, initial=0).astype(np.float64)
    # A pruned channel is all zeros under any scale, but its bias still needs a fine one.
    scales = np.where(largest > 0, largest, largest.max() or 1) / code_range(f"int{bits}")[1]
    scales = np.maximum(scales, least.max() if axis is None else least)
    return QuantParams(np.clip(scales, TINY, 1 / TINY).astype(np.float32), axis=axis)


def least_weight_scales(bias: Array | None, input_scale: float, code_type: str) -> Array:
    """Return each channel's smallest weight scale at which its real bias still fits.

    A bias's code is b / (s_x * s_w), so s_w must be at least |b| / (s_x * largest code).
    Without a bias, the result is 0.
    """
    sizes = np.zeros(1) if bias is None else np.abs(np.nan_to_num(bias.ravel().astype(np.float64)))
    return np.asarray(sizes / (input_scale * _LARGEST_BIAS.get(code_type, _LARGEST_BIAS["int8"])))


def weight_codes(name: str, values: Array, params: QuantParams, code_type: str) -> Tensor:
    """Return a constant with the nearest codes of real weights, stored as int4 or else int8.

    The lowest code of the type stays unused, so that the codes are symmetric around 0.
    """
    top = code_range(code_type)[1]
    codes = np.clip(unclamped_codes(values, params), -top, top).astype(np.int8)
    return Tensor(name, quant=params, data=codes, bits=4 if top <= code_range("int4")[1] else None)
