"""The samples that a model trains on: which are held back, and how a batch is drawn and varied."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab.graph import Graph
from qlab.runtime import samples_of
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import counted

_MOST_HELD_BACK = 256  # more would take longer to judge than to train
_PIXELS_PER_SHIFT = 16  # an image may move by one pixel for each so many that its side has


@dataclass(frozen=True)
class Sample:
    """An array for each input of the model, and perhaps the class of each row of its scores."""

    inputs: tuple[Array, ...]
    classes: Array | None = None


def read_samples(graph: Graph, data: Any) -> list[Sample]:
    """Read all of `data` into memory, in the types that the float model takes."""
    samples = []
    for index, sample in enumerate(samples_of(graph, data, singly=True)):
        for name, x in sample.items():
            if x.dtype.kind == "f" and np.isnan(x).any():  # a mask may well hold infinity
                raise Error(f"Sample {index} has NaN in {name!r}. Remove or repair it.")
        samples.append(Sample(tuple(sample[name] for name in graph.inputs)))
    return samples


def split(
    samples: Sequence[Sample], share: float, rng: np.random.Generator
) -> tuple[list[Sample], list[Sample]]:
    """Return the samples to train on, and a random `share` of them to hold back. Each gets one."""
    if len(samples) < 2:
        raise Error(
            f"The data has {counted(len(samples), 'sample')}, but training needs one to learn from "
            "and one to hold back. A few hundred work well."
        )
    held = min(max(round(share * len(samples)), 1), len(samples) - 1, _MOST_HELD_BACK)
    shuffled = [samples[index] for index in rng.permutation(len(samples))]
    return shuffled[held:], shuffled[:held]


def batches(
    samples: Sequence[Sample], size: int, rng: np.random.Generator
) -> Iterator[list[Sample]]:
    """Yield batches without end. Each round through the samples has an order of its own."""
    size = min(size, len(samples))
    while True:
        order = rng.permutation(len(samples))
        for start in range(0, len(samples) - size + 1, size):
            yield [samples[index] for index in order[start : start + size]]


def stacked(samples: Sequence[Sample], most: int) -> Iterator[Sample]:
    """Join samples of equal shapes into stacks of at most `most`, which run in one go."""
    by_shape = defaultdict(list)
    for sample in samples:
        by_shape[tuple(x.shape for x in sample.inputs)].append(sample)
    for alike in by_shape.values():
        for part in (alike[start : start + most] for start in range(0, len(alike), most)):
            inputs = zip(*(sample.inputs for sample in part), strict=True)
            classes = [sample.classes for sample in part if sample.classes is not None]
            yield Sample(tuple(map(np.stack, inputs)), np.stack(classes) if classes else None)


def shifted(sample: Sample, rng: np.random.Generator) -> Sample:
    """Move an image by a few pixels, so that a small data set is not learned by heart.

    That suits only a model with one input of four axes. Any other sample is left alone, as is an
    image with several labels, which may belong to its pixels. Of axis 1 and axis 3, the shorter
    counts as the channels. A side under 16 pixels does not move.
    """
    if len(sample.inputs) != 1 or (x := sample.inputs[0]).ndim != 4:
        return sample
    if sample.classes is not None and sample.classes.size > len(x):
        return sample
    sides = (2, 3) if x.shape[1] < x.shape[3] else (1, 2)
    for axis in sides:
        most = x.shape[axis] // _PIXELS_PER_SHIFT
        x = x.take(np.arange(x.shape[axis]) + rng.integers(-most, most + 1), axis, mode="clip")
    return replace(sample, inputs=(x,))
