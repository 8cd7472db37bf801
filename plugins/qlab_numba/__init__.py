"""Fast kernels, compiled by Numba's LLVM. They give the NumPy kernels' results to the last bit.

This plugin is about speed only. To learn what an op computes, read its kernel in `qlab_ops`.

The modules in `kernels` check a node, take its multipliers and clamp from the NumPy plan, and have
its weights laid out. `compiled` holds the loops, and `compiler` turns those into machine code. A
kernel that cannot take a node raises `Declined`, and a NumPy kernel runs it instead.
"""

from collections.abc import Callable

from qlab import Kernel, Plan, hookimpl
from qlab_numba.kernels import conversions, floats, integer_products, layers, pools, softmax, tables
from qlab_numba.loading import startup

_BY_TABLE = (
    "add sub mul squared_difference quantize relu relu6 relu_n1_to_1 relu_0_to_1 "
    "leaky_relu hard_swish logistic tanh"
)
_PREPARERS: tuple[tuple[str, Callable[..., Plan]], ...] = (
    ("conv2d", layers.prepare_conv),
    ("depthwise_conv2d", layers.prepare_depthwise),
    ("fully_connected", layers.prepare_dense),
    ("max_pool2d", pools.prepare_max),
    ("average_pool2d", pools.prepare_average),
    ("mean", pools.prepare_mean),
    ("softmax", softmax.prepare_softmax),
    ("reshape", tables.prepare_reshape),
    ("quantize", conversions.prepare_quantize),
    ("dequantize", conversions.prepare_dequantize),
    ("quantized_relu", tables.prepare_minmax_relu),
    ("quantized_relu6", tables.prepare_minmax_relu),
    *((op, tables.prepare_table) for op in _BY_TABLE.split()),
    ("matmul_integer", integer_products.prepare_matmul_integer),
    ("dynamic_quantize", integer_products.prepare_dynamic_quantize),
    *((op, floats.prepare_floats) for op in ("add", "sub", "mul", "div", "sqrt")),
    ("pow", floats.prepare_square),
    ("cast", floats.prepare_cast),
    ("erf", floats.prepare_erf),
    ("gelu", floats.prepare_erf),
)


@hookimpl
def qlab_kernels() -> list[Kernel]:
    """Return the kernels."""
    return [Kernel(op, prepare, "numba", startup) for op, prepare in _PREPARERS]
