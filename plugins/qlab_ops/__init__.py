"""qlab's op definitions, their NumPy kernels, and the arithmetic profiles."""

from qlab import Arithmetic, Kernel, OpDef, hookimpl
from qlab_ops import (
    binary,
    concat,
    conv,
    conversions,
    dense,
    minmax_relu,
    pool,
    profiles,
    relu,
    reshape,
    softmax,
    typed_only,
)

_FAMILIES = (
    binary,
    concat,
    conv,
    conversions,
    dense,
    minmax_relu,
    pool,
    relu,
    reshape,
    softmax,
    typed_only,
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
