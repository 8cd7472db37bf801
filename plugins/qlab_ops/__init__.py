"""qlab's ops: their definitions, their NumPy kernels, and how each runtime rounds in them.

An op lives in one file, with its plain kernel first. The file ends with its OPS and KERNELS, and is
listed in `_FILES` below. So a new op is a new file in the folder that fits, and one line here. A
function of one value, such as tanh, needs only a row of `_FUNCTIONS` in elementwise/unary.py.
"""

from dataclasses import replace

from qlab import Arithmetic, Kernel, OpDef, hookimpl
from qlab_ops.activations import hard_swish, leaky_relu, logistic_tanh, minmax_relu, relu, softmax
from qlab_ops.conversions import fake_quant, quantize
from qlab_ops.elementwise import add, division, logic, mul, raw_values, roots, unary
from qlab_ops.fast_paths import with_fast_paths
from qlab_ops.layers import (
    batch_norm,
    blockwise,
    conv,
    dense,
    depthwise_conv,
    detection,
    dynamic_range,
    einsum,
    float_layers,
    fourier,
    integer_products,
    lstm,
    matmul,
    normalization,
    pool,
    reductions,
    transpose_conv,
)
from qlab_ops.movement import (
    arranging,
    branch,
    concat,
    reshape,
    resize,
    scatter,
    slicing,
    variables,
)
from qlab_ops.movement import range as range_op
from qlab_ops.runtimes import (
    arithmetics,
    qlinear_binary,
    qlinear_pools,
    qlinear_resize,
    qlinear_softmax,
    via_float,
    xnnpack_add,
)
from qlab_ops.sequences import attention, masks, recurrent, rotary_embedding
from qlab_ops.shared.layouts import in_any_layout

# An op's kernels are tried in this order.
_FILES = (
    *(via_float, qlinear_binary, qlinear_pools, qlinear_resize, qlinear_softmax, xnnpack_add),
    *(conv, depthwise_conv, dense, transpose_conv, float_layers, dynamic_range, blockwise),
    *(matmul, integer_products, pool, reductions, normalization, batch_norm, lstm, fourier),
    *(attention, rotary_embedding, recurrent, einsum, masks),
    *(add, mul, division, raw_values, logic, roots),
    *(relu, minmax_relu, leaky_relu, hard_swish, softmax, unary, logistic_tanh),
    *(arranging, slicing, reshape, concat, resize, range_op, scatter, variables, branch),
    *(quantize, fake_quant),
    detection,
)


def _all_records() -> tuple[list[OpDef], list[Kernel]]:
    ops = [replace(op, standard=True) for file in _FILES for op in file.OPS]
    kernels = [kernel for file in _FILES for kernel in file.KERNELS]
    # A kernel for one runtime's own method goes before those that take any node.
    kernels.sort(key=lambda kernel: not kernel.methods)
    return in_any_layout(ops, with_fast_paths(kernels))


_OPS, _KERNELS = _all_records()


@hookimpl
def qlab_ops() -> list[OpDef]:
    """Give the op definitions."""
    return _OPS


@hookimpl
def qlab_kernels() -> list[Kernel]:
    """Give the NumPy kernels: the plain ones, and the fast paths."""
    return _KERNELS


@hookimpl
def qlab_arithmetics() -> tuple[Arithmetic, ...]:
    """Give each runtime's table of roundings."""
    return arithmetics.ARITHMETICS
