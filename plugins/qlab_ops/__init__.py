"""qlab's op definitions, their NumPy kernels, and the arithmetic profiles."""

from dataclasses import replace

from qlab import Arithmetic, Kernel, OpDef, hookimpl
from qlab_ops import (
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
    profiles,
    qlinear_binary,
    qlinear_pools,
    qlinear_resize,
    qlinear_softmax,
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
    via_float,
)
from qlab_ops.layouts import in_any_layout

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
