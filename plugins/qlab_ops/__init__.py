"""qlab's op definitions, their NumPy kernels, and the arithmetic profiles."""

from dataclasses import replace

from qlab import Arithmetic, Kernel, OpDef, hookimpl
from qlab_ops.activations import hard_swish, minmax_relu, relu, softmax
from qlab_ops.activations import leaky_relu as leaky
from qlab_ops.activations import logistic_tanh as squashing
from qlab_ops.conversions import fake_quant as training
from qlab_ops.conversions import quantize as conversions
from qlab_ops.elementwise import binary, division, logic, roots, unary
from qlab_ops.layers import (
    conv,
    dense,
    fourier,
    integer_products,
    lstm,
    matmul,
    pool,
    reductions,
    transpose_conv,
)
from qlab_ops.layers import normalization as normalizing
from qlab_ops.movement import arranging, concat, reshape, resize, slicing, variables
from qlab_ops.movement import range as counting
from qlab_ops.runtimes import arithmetics as profiles
from qlab_ops.runtimes import (
    qlinear_binary,
    qlinear_pools,
    qlinear_resize,
    qlinear_softmax,
    via_float,
)
from qlab_ops.shared.layouts import in_any_layout

# Kernels are tried in this order.
_FAMILIES = (
    via_float,
    qlinear_binary,
    qlinear_pools,
    qlinear_resize,
    qlinear_softmax,
    arranging,
    binary,
    concat,
    conv,
    conversions,
    counting,
    dense,
    division,
    fourier,
    hard_swish,
    integer_products,
    leaky,
    logic,
    lstm,
    matmul,
    minmax_relu,
    normalizing,
    pool,
    reductions,
    relu,
    reshape,
    resize,
    roots,
    slicing,
    softmax,
    squashing,
    training,
    transpose_conv,
    unary,
    variables,
)
_OPS, _KERNELS = in_any_layout(
    [replace(op, standard=True) for family in _FAMILIES for op in family.OPS],
    [kernel for family in _FAMILIES for kernel in family.KERNELS],
)


@hookimpl
def qlab_ops() -> list[OpDef]:
    """Give the op definitions."""
    return _OPS


@hookimpl
def qlab_kernels() -> list[Kernel]:
    """Give the NumPy kernels."""
    return _KERNELS


@hookimpl
def qlab_arithmetics() -> tuple[Arithmetic, ...]:
    """Give the arithmetic profiles."""
    return profiles.ARITHMETICS
