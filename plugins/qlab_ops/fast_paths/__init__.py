"""Quicker kernels for the same codes. Nothing here is needed to understand an op.

A fast path is a `Kernel` of its own, and is tried just before the plain kernel that it stands in
for. It takes its checks, multipliers and clamp from that kernel's plan, and replaces how the plan
runs. `backend="plain"` leaves all fast paths out, and the tests hold the two equal.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from qlab import Kernel, Plan
from qlab_ops.activations import relu
from qlab_ops.conversions import quantize
from qlab_ops.elementwise import add
from qlab_ops.fast_paths.float_products import (
    prepare_conv_integer_in_floats,
    prepare_layer_in_floats,
    prepare_matmul_in_floats,
    prepare_matmul_integer_in_floats,
)
from qlab_ops.fast_paths.tables import prepare_by_table
from qlab_ops.layers import conv, dense, depthwise_conv, integer_products, matmul, transpose_conv

# By plain kernel. A fast path gets that kernel first, and then what any kernel gets.
_FAST_PATHS: Mapping[Callable[..., Plan], Callable[..., Plan]] = {
    conv.prepare_conv: prepare_layer_in_floats,
    depthwise_conv.prepare_depthwise: prepare_layer_in_floats,
    dense.prepare_dense: prepare_layer_in_floats,
    transpose_conv.prepare_transposed_conv: prepare_layer_in_floats,
    matmul.prepare_matmul: prepare_matmul_in_floats,
    integer_products.prepare_conv_integer: prepare_conv_integer_in_floats,
    integer_products.prepare_matmul_integer: prepare_matmul_integer_in_floats,
    add.prepare_sum: prepare_by_table,
    quantize.prepare_requantize: prepare_by_table,
    relu.prepare_relu: prepare_by_table,
}


def with_fast_paths(plain_kernels: Iterable[Kernel]) -> list[Kernel]:
    """Give the kernels, with a fast path in front of each one that has one."""
    kernels = []
    for plain in plain_kernels:
        if fast := _FAST_PATHS.get(getattr(plain.prepare, "func", plain.prepare)):
            kernels.append(replace(plain, prepare=partial(fast, plain.prepare), fast_path=True))
        kernels.append(plain)
    return kernels
