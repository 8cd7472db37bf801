"""The real values that a tensor's codes or floats stand for."""

import numpy as np

from qlab.graph import Tensor
from qlab.quant import dequantize
from qlab.support.frozen import Array


def real_values(codes: Array, tensor: Tensor) -> Array:
    """Give values of `tensor` as real numbers in float64: codes are dequantized, others cast."""
    if tensor.quant and tensor.is_quantized:
        return dequantize(codes, tensor.quant, np.float64)
    return codes.astype(np.float64)
