"""The least and the most that each channel and each token of a tensor holds."""

from dataclasses import dataclass

import numpy as np

from qlab.graph import Graph
from qlab.support.frozen import Array


@dataclass(eq=False)
class AxisRanges:
    """A (lowest, highest) row for each channel and for each token, over the samples so far.

    Sequences may differ in length. Channels may not: if their number varies, as it does in
    attention's scores, the axis holds no channels, and `channels` becomes empty.
    """

    channels: Array
    tokens: Array

    @classmethod
    def of(cls, stack: Array, *, channels_first: bool) -> "AxisRanges":
        """Measure a stack of samples, each with two axes or more.

        With two or three axes, the last that is not the channels' counts the tokens.
        """
        ends = (stack.min(axis=0), stack.max(axis=0)) if len(stack) > 1 else (stack[0], stack[0])
        channel_axis, token_axis = (1, -1) if channels_first else (-1, -2)
        tokens = _along(*ends, token_axis) if stack.ndim <= 4 else np.empty((0, 2))
        return cls(_along(*ends, channel_axis), tokens)

    def merge(self, other: "AxisRanges") -> None:
        """Take in the ranges of the same tensor on other samples."""
        is_alike = len(self.channels) == len(other.channels)
        self.channels = _union(self.channels, other.channels) if is_alike else np.empty((0, 2))
        shorter, longer = sorted((self.tokens, other.tokens), key=len)
        common = _union(shorter, longer[: len(shorter)])
        self.tokens = np.concatenate([common, longer[len(shorter) :]])


def _along(low: Array, high: Array, axis: int) -> Array:
    axis %= low.ndim
    for _ in range(axis):  # the outermost axis first, which leaves NumPy the longest loops
        low, high = low.min(axis=0), high.max(axis=0)
    lows, highs = (each.reshape(len(each), -1) for each in (low, high))
    return np.column_stack([lows.min(axis=1), highs.max(axis=1)]).astype(np.float64)


def _union(first: Array, second: Array) -> Array:
    lows, highs = np.minimum(first, second)[:, 0], np.maximum(first, second)[:, 1]
    return np.column_stack([lows, highs])


def channels_first_tensors(graph: Graph) -> set[str]:
    """Give the images and rows whose channels are axis 1: at an NCHW layer, and what follows."""

    def rank(name: str) -> int:
        return len(graph.tensors[name].shape or ())

    found: set[str] = set()
    for node in graph.order:
        if node.attrs.get("layout") == "NCHW":
            found.update(node.inputs, node.outputs)
        elif node.op not in ("transpose", "reshape", "matmul", "fully_connected"):
            ranks = {rank(name) for name in found.intersection(node.present_inputs)}
            found.update(name for name in node.outputs if rank(name) in ranks & {3, 4})
    return found
