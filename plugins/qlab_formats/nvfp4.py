"""NVFP4: 16 4-bit floats share an 8-bit float as their scale, under one scale for the tensor.

    +------------------------------+----------------------+--------------+
    | codes of float4_e2m1fn,      | a float8_e4m3fn      | tensor_scale |    4.5 bits a value,
    | the first of a byte lowest   | for each block       | float32      |    and 4 bytes
    +------------------------------+----------------------+--------------+

    value = tensor_scale * block_scale * code,    tensor_scale = max|x| / (448 * 6)

So the tensor's largest value takes the top level of both grids.
"""

import numpy as np

from qlab import NumberFormat
from qlab.quant import FloatGrid, Scales, ScaleType, StoredScales, divided

_SCALE_GRID = FloatGrid("float8_e4m3fn")


def store_scales(scales: Scales) -> StoredScales:
    """Quantize the blocks' scales in their turn, with one scale for all."""
    tensor_scale = (scales.scale.max(keepdims=True) / _SCALE_GRID.bounds[1]).astype(np.float32)
    block_scales = _SCALE_GRID.encode(divided(scales.scale, tensor_scale))
    return {"block_scales": block_scales, "tensor_scale": tensor_scale}


def load_scales(stored: StoredScales) -> Scales:
    """Multiply the two levels of scales."""
    return Scales(_SCALE_GRID.decode(stored["block_scales"]) * stored["tensor_scale"])


NVFP4 = NumberFormat(
    "nvfp4",
    FloatGrid("float4_e2m1fn"),
    block=(1, 16),
    scale_type=ScaleType("float8_e4m3fn under a float32", store_scales, load_scales),
    summary="4-bit floats in blocks of 16, with 8-bit floats as scales",
)
