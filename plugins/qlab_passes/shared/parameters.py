"""From an activation's real range to its scale and zero point."""

import math
from typing import Literal, TypeAlias

import numpy as np

from qlab import QuantParams, Tensor
from qlab.quant import choose_params

Activations: TypeAlias = Literal["int8", "int16"]

TINY = 1e-30  # a range of all zeros has no width, but a scale must be a positive float32


def parameters_for(low: float, high: float, code_type: str) -> QuantParams:
    """Return the scale and zero point that spread the codes of `code_type` over [low, high].

    The range is first widened to hold 0, and the scale is rounded to float32, as files store it.
    int16 kernels take no zero point, so their ranges are symmetric.
    """
    low, high = min(float(low), 0.0), max(float(high), 0.0)
    high = high if high - low > TINY else low + 1
    chosen = choose_params(low, high, code_type, symmetric=code_type == "int16")
    return QuantParams(np.float32(chosen.scale), chosen.zero_point)


def fixed_parameters(low: float, high: float, code_type: str) -> QuantParams:
    """Return the parameters for a range that an op dictates, such as a softmax's [0, 1).

    In int16, the kernels of such ops need a scale that is a power of two.
    """
    if code_type != "int16":
        return parameters_for(low, high, code_type)
    return QuantParams(2.0 ** math.ceil(math.log2(max(-low, high))) / 2**15)


def parameters_as(tensor: Tensor, code_type: str) -> QuantParams | None:
    """Return the parameters that a float tensor will have once it is quantized to `code_type`.

    These are the ones already chosen for that type, or else new ones from its range. A tensor
    with neither gives None.
    """
    if tensor.quant and (tensor.code_type or "int8") == code_type:
        return tensor.quant
    return parameters_for(*tensor.real_range, code_type) if tensor.real_range else None
