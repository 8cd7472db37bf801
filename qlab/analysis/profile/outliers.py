"""The finding that a few channels of a dense layer's input are far wider than the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.graph import Graph, Node
from qlab.runtime import constant_tensors
from qlab.support.frozen import Array
from qlab.support.text import join_words, shorten

_WIDE_CHANNEL = 8  # times the median one, from which it then takes three bits
_WIDE_TOKEN = 3  # a token's range is that of its widest channel, so tokens differ far less
_MOST_NAMED = 3


@dataclass(frozen=True, eq=False, repr=False)
class Outliers:
    """How the values of a tensor are spread over its channels and its tokens.

    Attributes:
        tensor: The tensor's name.
        layers: The dense layers that read it.
        channel_ranges: A real (lowest, highest) row for each channel.
        token_ranges: The same for each place in a sequence, if the tensor holds any.
        clamp: The real range of its codes. A float tensor has the one that would just hold it.
        codes: The number of codes in that range. A float tensor has 256.
    """

    tensor: str
    layers: tuple[str, ...]
    channel_ranges: Array
    token_ranges: Array | None
    clamp: tuple[float, float]
    codes: int = 256

    @property
    def step(self) -> float:
        """The distance between two codes."""
        return (self.clamp[1] - self.clamp[0]) / (self.codes - 1) or 1.0

    @property
    def channels(self) -> list[int]:
        """The channels that reach 8 times as far from 0 as the median one, the widest first."""
        return self._beyond_the_rest(self.channel_ranges, _WIDE_CHANNEL)

    @property
    def tokens(self) -> list[int]:
        """The places in a sequence that reach 3 times as far as the median one."""
        ranges = self.token_ranges
        return [] if ranges is None else self._beyond_the_rest(ranges, _WIDE_TOKEN)

    @property
    def ratio(self) -> float:
        """How many times further the widest channel reaches than the median one."""
        return float(self._ratios(self.channel_ranges).max())

    @property
    def typical_codes(self) -> int:
        """The number of codes that the median channel spans."""
        widths = np.ptp(self._alive(self.channel_ranges), axis=1)
        return round(float(np.median(widths)) / self.step) + 1

    @property
    def message(self) -> str:
        """The finding in words."""
        spans = f"spans {self.typical_codes:,} of {self.codes:,} codes"
        if not self.channels:
            return f"{shorten(self.tensor)} has no outliers: its median channel {spans}"
        verb = "reaches" if len(self.channels) == 1 else "reach up to"
        where = f", most of all at {_listed('token', self.tokens)}" if self.tokens else ""
        return (
            f"in {shorten(self.tensor)}, {_listed('channel', self.channels)} {verb} "
            f"{self.ratio:.0f} times as far as the median one{where}. That one {spans}"
        )

    def _alive(self, ranges: Array) -> Array:
        """Leave out what a ReLU keeps at 0. Elsewhere, all 0 is the damage that outliers do."""
        is_alive = ranges.any(axis=1)
        return ranges[is_alive] if ranges.min() >= 0 and is_alive.any() else ranges

    def _ratios(self, ranges: Array) -> Array:
        median = np.median(np.abs(self._alive(ranges)).max(axis=1))
        return np.asarray(np.abs(ranges).max(axis=1) / (median or self.step / 2))

    def _beyond_the_rest(self, ranges: Array, least: float) -> list[int]:
        ratios = self._ratios(ranges)
        return [int(i) for i in np.argsort(-ratios, kind="stable") if ratios[i] >= least]

    def to_dict(self) -> dict[str, Any]:
        """Give the finding as plain Python values."""
        names = ("tensor", "channels", "tokens", "ratio", "typical_codes", "codes", "message")
        return {"layers": list(self.layers), **{name: getattr(self, name) for name in names}}

    def __repr__(self) -> str:
        return f"<Outliers: {self.message}>"


def _listed(noun: str, indices: list[int]) -> str:
    named = [*map(str, indices[:_MOST_NAMED])]
    if more := len(indices) - len(named):
        named.append(f"{more:,} more")
    return f"{noun}{'s' * (len(indices) > 1)} {join_words(named)}"


def dense_layers_by_input(graph: Graph) -> dict[str, list[Node]]:
    """Give the layers that multiply a tensor's last axis with a constant matrix, by that tensor."""
    constants, found = constant_tensors(graph), dict[str, list[Node]]()
    for node in graph.order:
        if node.op not in ("fully_connected", "matmul") or node.attrs.get("transpose_a"):
            continue
        x, weights = (graph.tensors[name] for name in node.inputs[:2])
        if weights.name in constants and x.name not in constants and len(weights.shape or ()) == 2:
            depth = (weights.shape or ())[input_axis(node)]
            if not x.shape or x.shape[-1] in (depth, None):  # and not a whole image as one row
                found.setdefault(x.name, []).append(node)
    return found


def input_axis(layer: Node) -> int:
    """Give the axis of a dense layer's weights that runs along the channels of its input."""
    if layer.op == "matmul":
        return int(layer.attrs.get("transpose_b", False))
    return int(not layer.attrs.get("transposed"))
