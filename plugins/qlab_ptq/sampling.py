"""Choose the samples that layers are fitted to. They must all fit in memory at once."""

import math
from typing import Any

import numpy as np

from qlab import Array, Graph, inputs_by_role, samples_of

_MOST_SAMPLES = 512
_MOST_VALUES = 1 << 25  # of one tensor, over all samples
_VALUES_PER_BATCH = 1 << 17
_MOST_GROWING_VALUES, _ROWS_PER_CHANNEL = 3 << 22, 4


def batches_for_fitting(graph: Graph, data: Any) -> list[dict[str, Array]]:
    """Return up to 512 evenly spread samples of `data`, in batches where the graph allows it."""
    if any(None in (graph.tensors[name].shape or ())[1:] for name in graph.inputs):
        return _with_open_sizes(graph, data)
    shapes = [tensor.shape or () for tensor in graph.tensors.values() if tensor.data is None]
    largest = max(math.prod(size or 1 for size in shape) for shape in shapes)
    most = min(max(_MOST_VALUES // largest, 2), _MOST_SAMPLES)
    samples = spread_evenly(graph, data, most)
    # Only where every tensor has the samples along axis 0 can many go through a node at once.
    if not all(len(shape) > 1 and shape[0] == 1 and None not in shape for shape in shapes):
        return samples
    size = max(_VALUES_PER_BATCH // largest, 1)
    return [_joined(samples[start : start + size]) for start in range(0, len(samples), size)]


def _with_open_sizes(graph: Graph, data: Any) -> list[dict[str, Array]]:
    """Return evenly spread samples for a model whose tensors grow with them, as with a text.

    There are as many as the widest layer's input has room for. But its rows must outnumber its
    channels several times, or too little would be known of them.
    """
    first = next(samples_of(graph, data, singly=True))
    declared = math.prod(size or 1 for size in graph.tensors[graph.inputs[0]].shape or ())
    growth = max(first[graph.inputs[0]].size // declared, 1)
    roles = (inputs_by_role(node, graph.tensors) for node in graph.nodes)
    shapes = [each.data[0].shape or (1,) for each in roles if each.data and each.weights]
    widest = max((math.prod(size or 1 for size in shape) for shape in shapes), default=1)
    fewest = math.ceil(_ROWS_PER_CHANNEL * widest / growth)
    most = min(max(_MOST_GROWING_VALUES // (widest * growth), fewest, 2), _MOST_SAMPLES)
    samples = spread_evenly(graph, data, 2 * most)
    return [
        samples[i] for i in np.linspace(0, len(samples) - 1, min(most, len(samples)), dtype=int)
    ]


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
