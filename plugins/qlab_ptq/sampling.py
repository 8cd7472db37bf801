"""Choose the samples that layers are fitted to. They must all fit in memory at once."""

import math
from typing import Any

import numpy as np

from qlab import Array, Graph, samples_of

_MOST_SAMPLES = 512
_MOST_VALUES = 1 << 25  # of one tensor, over all samples
_VALUES_PER_BATCH = 1 << 17


def batches_for_fitting(graph: Graph, data: Any) -> list[dict[str, Array]]:
    """Return up to 512 evenly spread samples of `data`, in batches where the graph allows it."""
    shapes = [tensor.shape or () for tensor in graph.tensors.values() if tensor.data is None]
    largest = max(math.prod(size or 1 for size in shape) for shape in shapes)
    most = min(max(_MOST_VALUES // largest, 2), _MOST_SAMPLES)
    samples = spread_evenly(graph, data, most)
    # Only where every tensor has the samples along axis 0 can many go through a node at once.
    if not all(len(shape) > 1 and shape[0] == 1 and None not in shape for shape in shapes):
        return samples
    size = max(_VALUES_PER_BATCH // largest, 1)
    return [_joined(samples[start : start + size]) for start in range(0, len(samples), size)]


def spread_evenly(graph: Graph, data: Any, most: int) -> list[dict[str, Array]]:
    """Return at most `most` samples, evenly spread over data of unknown length.

    Whenever there are too many, it drops every other one and doubles its stride.
    """
    samples: list[dict[str, Array]] = []
    stride = 1
    for index, sample in enumerate(samples_of(graph, data, singly=True)):
        if index % stride == 0:
            samples.append({name: array.copy() for name, array in sample.items()})
        if len(samples) > most:
            samples = samples[::2]
            stride *= 2
    return samples


def _joined(samples: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
