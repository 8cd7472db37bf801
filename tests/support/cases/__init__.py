"""Random one-op models for every op, in every type that LiteRT's reference kernels take."""

from support.cases import elementwise, layers, movement, rows, windows  # noqa: F401
from support.cases.catalog import CASES

__all__ = ["CASES"]
