"""What `qlab.profile` found: how each tensor's values lie against its clamp."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from html import escape
from textwrap import wrap
from typing import Any

import numpy as np

from qlab.analysis.profile.axis_ranges import AxisRanges
from qlab.analysis.profile.histograms import CodeHistogram, EncodedHistogram, FloatHistogram
from qlab.analysis.profile.outliers import Outliers, dense_layers_by_input
from qlab.graph import Graph, Node, Tensor, plain
from qlab.graph.names import tensor_named
from qlab.quant import ACTIVATION_BOUNDS, Clamp, Distribution, code_range, unclamped_codes
from qlab.support.frozen import Array, frozen_array
from qlab.support.text import abridged, counted, html_table, percent, shorten, text_table

_MOST_ROWS_SHOWN, _MOST_OUTLIERS_SHOWN = 40, 3
_COLUMNS = ("written by", "values before the clamp", "clipped", "codes in use")

CLIPPED_MEANS = (
    "Clipped is the share of a node's values that its range cuts off and its activation would "
    "keep. Set apart in brackets: values below a range that starts at 0, and those of a node that "
    "never misses by more than one code."
)


@dataclass(frozen=True, eq=False, repr=False)
class TensorProfile:
    """The values of one tensor before its clamp: `histogram[i]` of them lie between two `edges`.

    - `edges` are real values. Each code has a bin, and so do values well beyond the type's codes.
      If `reaches_further`, the two outermost bins also hold what lies beyond them.
    - `below` and `above` count all values outside the clamp, a ReLU's own zeros included. Floats
      have no clamp.
    - `clipped` leaves out those that the activation would cut in float too, so it counts real
      damage.
    - `cut_at_zero` counts the clipped values below a range that starts at 0. They may be meant to
      be cut, since a converter can drop a ReLU and let such a range do its work.
    - `first_invalid` is the first sample with NaN or infinity. Those values are not counted.
    - `channels` has a real (lowest, highest) row for each channel, after the clamp. Channels are
      the last axis, or axis 1 of an NCHW image. `tokens` has one for each place in a sequence,
      if there are two or three axes. Each is None where there is no such axis.
    """

    tensor: Tensor
    histogram: Array
    edges: Array
    lowest: float
    highest: float
    zeros: int
    clamp: Clamp | None = None
    below: int = 0
    above: int = 0
    clipped: int = 0
    cut_at_zero: int = 0
    codes_used: int | None = None
    first_invalid: int | None = None
    reaches_further: bool = False
    channels: Array | None = None
    tokens: Array | None = None

    @classmethod
    def of(
        cls,
        tensor: Tensor,
        tally: CodeHistogram | FloatHistogram,
        clamp: Clamp | None,
        ranges: AxisRanges | None = None,
    ) -> "TensorProfile":
        """Make a tensor's profile from `tally` and `ranges`, which cover all of the data."""
        if isinstance(tally, CodeHistogram):
            made = _of_codes(tensor, tally, clamp)
        else:
            made = _of_reals(tensor, tally, clamp)
        if ranges is None:
            return made
        channels, tokens = (frozen_array(made._real(r)) for r in (ranges.channels, ranges.tokens))
        return replace(
            made,
            channels=channels if len(channels) else None,
            tokens=tokens if len(tokens) > 1 else None,
        )

    def _real(self, values: Array) -> Array:
        """Give what values stand for after the clamp. Real values stay as they are."""
        if not (self.clamp and (params := self.tensor.quant)) or self.tensor.needs_decoding:
            return values
        codes = np.clip(values, self.clamp.low, self.clamp.high)
        return np.asarray((codes - int(params.zero_point)) * float(params.scales()))

    def spread(self, layers: Iterable[Node] = ()) -> Outliers | None:
        """Judge the channels against the clamp. Give None unless they are there, and finite.

        A number format with blocks or uneven steps, which is made for outliers, gets None too.
        """
        if self.tensor.needs_decoding:
            return None
        if self.channels is None or not np.isfinite(self.channels).all():
            return None
        low, high, codes = min(self.lowest, 0.0), max(self.highest, 0.0), 256
        if self.clamp:
            low, high = self._real(np.array([self.clamp.low, self.clamp.high])).tolist()
            codes = max(self.clamp.high - self.clamp.low + 1, 2)
        names = tuple(layer.name for layer in layers)
        return Outliers(self.tensor.name, names, self.channels, self.tokens, (low, high), codes)

    @property
    def count(self) -> int:
        """How many values were seen."""
        return int(self.histogram.sum())

    @property
    def clipped_share(self) -> float:
        """The share of the values that is `clipped`, from 0 to 1."""
        return self.clipped / max(self.count, 1)

    @property
    def harm(self) -> float:
        """The share of values whose clipping does harm, from 0 to 1.

        This is the figure that every table, row and title gives as "clipped". It leaves out what is
        `cut_at_zero`. It is 0 if no other clipped value misses the clamp by more than one code, as
        a softmax's 1 does.
        """
        return (self.clipped - self.cut_at_zero) / max(self.count, 1) * self._misses_by_far()

    def _misses_by_far(self) -> bool:
        """Tell whether a value that the activation keeps is two or more codes outside the clamp."""
        if not (self.clamp and self.tensor.quant and self.clipped):
            return False
        if self.tensor.needs_decoding:  # its last steps are its largest, so any miss is far
            return True
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        codes = unclamped_codes(centres[self.histogram > 0], self.tensor.quant)
        low, high = unclamped_codes(self.activation_bounds, self.tensor.quant)
        kept = codes[(low <= codes) & (codes <= high)]
        return bool(np.any((kept < self.clamp.low - 1) | (kept > self.clamp.high + 1)))

    @property
    def activation_bounds(self) -> tuple[float, float]:
        """The real bounds of the node's activation, from 0 up if values are `cut_at_zero`."""
        activation = self.clamp.activation if self.clamp else "none"
        low, high = ACTIVATION_BOUNDS.get(activation, ACTIVATION_BOUNDS["none"])
        return (0.0 if self.cut_at_zero else low), high

    @property
    def clipping(self) -> str:
        """The `harm` as text, and in brackets the clipped shares that it leaves out."""
        return percent(self.harm) + self._left_out()

    def _left_out(self, *, with_counts: bool = False) -> str:
        near = 0 if self.harm else self.clipped - self.cut_at_zero
        left_out = [
            f"+{percent(part / self.count)} {where}" + f": {part:,}" * with_counts
            for part, where in ((self.cut_at_zero, "at 0"), (near, "by one code"))
            if part
        ]
        return f" ({', '.join(left_out)})" if left_out else ""

    @property
    def distribution(self) -> Distribution:
        """The values as a calibrator takes them."""
        counts = self.histogram.copy()
        if self.zeros:
            counts[np.searchsorted(self.edges, 0, side="right") - 1] -= self.zeros
        return Distribution(frozen_array(counts), self.edges, self.zeros, self.lowest, self.highest)

    @property
    def verdict(self) -> str:
        """How well the range fits the data, in a few words."""
        if self.clamp is None:
            return f"from {self.lowest:.4g} to {self.highest:.4g}"
        clipped = f"{percent(self.harm)} clipped" + (f", {self.harmed}" if self.harm else "")
        return f"{clipped}{self._left_out(with_counts=True)}, {self.codes_used:,} codes in use"

    @property
    def harmed(self) -> str:
        """The count behind `harm` as text, since a share of few values says little."""
        return f"{self.clipped - self.cut_at_zero:,} of {counted(self.count, 'value')}"

    def to_dict(self) -> dict[str, Any]:
        """Give the counts as plain Python values."""
        names = [field.name for field in fields(self) if field.name not in ("tensor", "clamp")]
        return {name: plain(getattr(self, name)) for name in ("count", *names)}

    def __repr__(self) -> str:
        name = shorten(self.tensor.name)
        return f"<Profile of {name}: {counted(self.count, 'value')}, {self.verdict}>"


def _of_reals(tensor: Tensor, tally: FloatHistogram, clamp: Clamp | None) -> TensorProfile:
    """Make the profile of floats, or of the values that go into a number format."""
    ends = (tally.lowest, tally.highest) if tally.counts.any() else (0.0, 0.0)
    counts, edges = _trimmed(tally.counts, tally.edges)
    reals = TensorProfile(
        tensor, counts, edges, *ends, tally.zeros, first_invalid=tally.first_invalid
    )
    if clamp is None or not isinstance(tally, EncodedHistogram):
        return reals
    below, above, used = tally.below, tally.above, len(tally.levels)
    return replace(
        reals, clamp=clamp, below=below, above=above, clipped=below + above, codes_used=used
    )


def _of_codes(tensor: Tensor, tally: CodeHistogram, own_clamp: Clamp | None) -> TensorProfile:
    """Make a quantized tensor's profile. With no `own_clamp`, the type's ends are the clamp."""
    assert tensor.quant is not None
    type_low, type_high = code_range(tensor.type_name)
    clamp = own_clamp or Clamp(type_low, type_high, type_low, type_high)
    scale, zero_point = float(tensor.quant.scales()), int(tensor.quant.zero_point)
    codes = tally.first + np.arange(len(tally.counts))
    bounds = ACTIVATION_BOUNDS.get(clamp.activation, ACTIVATION_BOUNDS["none"])
    low, high = (
        (codes[0], codes[-1]) if tensor.quant_fault else unclamped_codes(bounds, tensor.quant)
    )
    is_below, is_above = codes < clamp.low, codes > clamp.high
    passes_in_float = (low <= codes) & (codes <= high)
    seen = codes[tally.counts > 0] if tally.counts.any() else np.array([zero_point])
    edges = (np.append(codes, codes[-1] + 1) - 0.5 - zero_point) * scale
    return TensorProfile(
        tensor,
        *_trimmed(tally.counts, edges),
        lowest=float(seen[0] - zero_point) * scale,
        highest=float(seen[-1] - zero_point) * scale,
        zeros=int(tally.counts[codes == zero_point].sum()),
        clamp=clamp,
        below=int(tally.counts[is_below].sum()),
        above=int(tally.counts[is_above].sum()),
        clipped=int(tally.counts[(is_below | is_above) & passes_in_float].sum()),
        reaches_further=bool(tally.counts[0] or tally.counts[-1]),
        cut_at_zero=int(tally.counts[is_below & passes_in_float].sum())
        if own_clamp and clamp.low == zero_point
        else 0,
        codes_used=len(np.unique(np.clip(codes[tally.counts > 0], clamp.low, clamp.high))),
    )


def _trimmed(counts: Array, edges: Array) -> tuple[Array, Array]:
    """Drop the empty bins at both ends."""
    filled = np.flatnonzero(counts) if counts.any() else [len(counts) // 2]
    return (
        frozen_array(counts[filled[0] : filled[-1] + 1]),
        frozen_array(edges[filled[0] : filled[-1] + 2]),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Mapping[str, TensorProfile]):
    """A `TensorProfile` for each input and each computed tensor, by its name or its node's."""

    graph: Graph
    samples: int
    tensors: Mapping[str, TensorProfile]

    def __getitem__(self, name: str) -> TensorProfile:
        return self.tensors[tensor_named(self.graph, name) or name]

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    @property
    def summary(self) -> str:
        """The model, the number of samples, and the verdict."""
        samples = counted(self.samples, "sample")
        return f"Profile of {shorten(self.graph.name)} on {samples}: {self.verdict}"

    @property
    def worst(self) -> TensorProfile | None:
        """The tensor with the first NaN, or else the one that clips most, if any does."""
        if invalid := [each for each in self.values() if each.first_invalid is not None]:
            return min(invalid, key=lambda each: each.first_invalid or 0)
        harmed = (each for each in self.values() if each.harm)
        return max(harmed, key=lambda each: each.harm, default=None)

    @property
    def verdict(self) -> str:
        """What is wrong with the `worst` tensor."""
        if (worst := self.worst) is None:
            return "no clipping to worry about"
        if worst.first_invalid is not None:
            return f"sample {worst.first_invalid} gives NaN or infinity in {self._writer(worst)}"
        return f"{self._writer(worst)} clips most, {percent(worst.harm)} ({worst.harmed})"

    @cached_property
    def outliers(self) -> tuple[Outliers, ...]:
        """The inputs of dense layers in which some channels are outliers, the worst first."""
        inputs = dense_layers_by_input(self.graph).items()
        spreads = (self[name].spread(layers) for name, layers in inputs if name in self)
        found = (each for each in spreads if each and each.channels)
        return tuple(sorted(found, key=lambda each: -each.ratio))

    @property
    def outlier_notes(self) -> list[str]:
        """Sentences that name the worst `outliers` and the cure. There are none without any."""
        if not self.outliers:
            return []
        inputs = counted(len(self.outliers), "input")
        cure = "qlab.quantize narrows them by SmoothQuant in a transformer, or with alpha='auto'"
        worst = [f"- {each.message}." for each in self.outliers[:_MOST_OUTLIERS_SHOWN]]
        return [f"Outliers in {inputs} of dense layers. {cure}.", *worst]

    def to_dict(self) -> dict[str, Any]:
        """Give the counts as plain Python values."""
        tensors = {name: each.to_dict() for name, each in self.items()}
        outliers = [each.to_dict() for each in self.outliers]
        return {"samples": self.samples, "tensors": tensors, "outliers": outliers}

    def _writer(self, each: TensorProfile) -> str:
        producer = self.graph.producer(each.tensor.name)
        return str(producer) if producer else f"the input {shorten(each.tensor.name, 24)}"

    def _note(self) -> str:
        return CLIPPED_MEANS if any(each.clamp for each in self.values()) else ""

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                self._writer(each),
                f"{each.lowest:.3g} to {each.highest:.3g}"
                + ", and beyond" * each.reaches_further
                + (
                    ""
                    if each.first_invalid is None
                    else f"; not finite in sample {each.first_invalid}"
                ),
                each.clipping if each.clamp else "",
                f"{each.codes_used:,} of {each.clamp.codes:,}" if each.clamp else "",
            )
            for each in self.values()
        ]

    def __repr__(self) -> str:
        named = [list(self).index(worst.tensor.name)] if (worst := self.worst) else []
        rows = abridged(self._rows(), _MOST_ROWS_SHOWN, named)
        table = text_table([_COLUMNS, *rows])
        return "\n".join([self.summary, *self.outlier_notes, table, *wrap(self._note(), 100)])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.outlier_notes)
        return notes + html_table(f"{self.summary}. {self._note()}".strip(), _COLUMNS, self._rows())
