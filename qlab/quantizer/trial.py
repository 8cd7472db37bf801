"""Trying a quantized model on some of the data, beside its float model."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.analysis.compare.result import decibels
from qlab.graph import Graph
from qlab.runtime import computable_tensors, prepare, samples_of
from qlab.support.errors import DataWarning
from qlab.support.frozen import Array

Sample = dict[str, Array]

_MOST_SAMPLES, _FEWEST_SAMPLES = 64, 2
_MOST_INPUT_VALUES = 1 << 20  # in all samples together
_MOST_OUTPUT_VALUES = 1 << 25  # a language model gives far more than it takes


@dataclass(frozen=True)
class Trial:
    """Some samples, and what the float model gives for them in each output that qlab can reach."""

    float_graph: Graph
    samples: Sequence[Sample]
    expected: Sequence[Sample]

    @classmethod
    def of(cls, float_graph: Graph, data: Any) -> "Trial":
        """Take the first 64 samples of `data`, or fewer if they are large."""
        stream = samples_of(float_graph, data, singly=True)
        first = next(stream)
        fitting = _MOST_INPUT_VALUES // max(sum(array.size for array in first.values()), 1)
        count = min(max(fitting, _FEWEST_SAMPLES), _MOST_SAMPLES)
        outputs = [name for name in computable_tensors(float_graph) if name in float_graph.outputs]
        (expected,) = real_values(float_graph, outputs, [first])
        output_values = max(sum(array.size for array in expected.values()), 1)
        count = min(count, max(_MOST_OUTPUT_VALUES // output_values, 1))
        others = list(itertools.islice(stream, count - 1))
        rest = real_values(float_graph, outputs, others) if others else ()
        return cls(float_graph, [first, *others], [expected, *rest])

    def sqnr(self, graph: Graph) -> float:
        """Return the SQNR in dB of a quantized model's worst float output, against the float model.

        Outputs that are integers, such as a class, are not judged. With no other, it is infinite.
        Nor are the tokens that a mask marks as padding.
        """
        names = [name for name, values in self.expected[0].items() if values.dtype.kind == "f"]
        found = list(real_values(graph, names, self.samples))
        expected, found = (self.without_padding(each) for each in (self.expected, found))
        ratios = (sqnr_of(expected, found, name, name) for name in names)
        return min(ratios, default=math.inf)

    def without_padding(self, results: Sequence[Sample]) -> list[Sample]:
        """Drop the padding from each (batch, tokens, channels) tensor of the first samples.

        Nobody reads those values, and the least error can swing them widely. A mask is an input of
        (batch, tokens) with only 0 and 1, and with a 1 in every sample.
        """
        masks = [
            name
            for name, first in self.samples[0].items()
            if first.ndim == 2
            and all(each[name].any() and np.isin(each[name], (0, 1)).all() for each in self.samples)
        ]

        def real_tokens(values: Array, sample: Sample) -> Array:
            fitting = [sample[n] != 0 for n in masks if sample[n].shape == values.shape[:-1]]
            return values[np.all(fitting, axis=0)] if fitting else values

        return [
            {name: real_tokens(values, sample) for name, values in result.items()}
            for result, sample in zip(results, self.samples, strict=False)
        ]


def real_values(graph: Graph, names: Sequence[str], samples: Iterable[Sample]) -> Iterator[Sample]:
    """Run the samples one by one, and give the real values of the named tensors for each."""
    runner = prepare(graph, outputs=names)
    for sample in samples:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # the ranges were made from this data
            result = runner(sample)
        yield {name: result.real(name) for name in names}


def error_share(sqnr: float) -> float:
    """Return the power of the error as a share of the signal's, from an SQNR in dB."""
    return float(10 ** (-sqnr / 10))


def sqnr_of(expected: Sequence[Sample], found: Sequence[Sample], theirs: str, ours: str) -> float:
    """Return one tensor's SQNR in dB over all samples. Only finite expected values count.

    It is minus infinity if a shape is wrong, or a value is NaN or infinite where it should not be.
    """
    signal = noise = 0.0
    for wanted, got in ((a[theirs], b[ours]) for a, b in zip(expected, found, strict=True)):
        counts = np.isfinite(wanted)
        if wanted.shape != got.shape or not np.isfinite(got[counts]).all():
            return -math.inf
        signal += np.square(wanted[counts], dtype=np.float64).sum()
        noise += np.square(got[counts].astype(np.float64) - wanted[counts]).sum()
    return decibels(signal, noise)
