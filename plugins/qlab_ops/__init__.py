"""qlab's op definitions, their NumPy kernels, and the arithmetic profiles."""

from qlab import Arithmetic, Kernel, OpDef, hookimpl
from qlab_ops import (
    arranging,
    binary,
    concat,
    conv,
    conversions,
    dense,
    division,
    fourier,
    hard_swish,
    leaky,
    logic,
    lstm,
    matmul,
    minmax_relu,
    pool,
    profiles,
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

_FAMILIES = (
    arranging,
    binary,
    concat,
    conv,
    conversions,
    dense,
    division,
    fourier,
    hard_swish,
    leaky,
    logic,
    lstm,
    matmul,
    minmax_relu,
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


@hookimpl
def qlab_ops() -> list[OpDef]:
    """Give the op definitions."""
    return [op for family in _FAMILIES for op in family.OPS]


@hookimpl
def qlab_kernels() -> list[Kernel]:
    """Give the NumPy kernels."""
    return [kernel for family in _FAMILIES for kernel in family.KERNELS]


@hookimpl
def qlab_arithmetics() -> tuple[Arithmetic, ...]:
    """Give the arithmetic profiles."""
    return profiles.ARITHMETICS
