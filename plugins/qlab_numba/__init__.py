"""Fast kernels, compiled by Numba."""

from qlab import Kernel, hookimpl


@hookimpl
def qlab_kernels() -> list[Kernel]:
    """Give the kernels."""
    return []
