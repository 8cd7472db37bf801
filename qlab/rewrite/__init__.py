"""Rewriting a graph with passes, and keeping the record of it."""

from qlab.rewrite.driver import transform
from qlab.rewrite.trace import Trace

__all__ = ["Trace", "transform"]
