"""Checks that a plugin's author runs on it, from pytest or from a cell.

Most take a function that builds a graph from a `Draw`, and try small graphs before large ones.
A failure is an `AssertionError` that shows the smallest case found.
"""

from qlab.testing.draws import Draw
from qlab.testing.formats import check_format
from qlab.testing.gradients import check_gradient
from qlab.testing.kernels import check_kernel
from qlab.testing.number_formats import check_number_format
from qlab.testing.passes import check_pass

__all__ = [
    "Draw",
    "check_format",
    "check_gradient",
    "check_kernel",
    "check_number_format",
    "check_pass",
]
