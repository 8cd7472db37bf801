"""Number formats in plain NumPy and ml_dtypes, against which the lessons on them are held."""

from dataclasses import replace

import numpy as np

import qlab


def through_grid(values, levels, block=None, scale_type=np.float32):
    """Give each value's nearest level, with each block's largest magnitude on the top level.

    Blocks run along the rows, and the last may be short. With None, all values share a scale.
    """
    if block is None:
        return through_grid(np.reshape(values, (1, -1)), levels, np.size(values)).reshape(
            np.shape(values)
        )
    parts = []
    for part in np.split(np.atleast_2d(values), range(block, np.shape(values)[-1], block), axis=1):
        scales = (np.abs(part).max(axis=1, keepdims=True) / max(levels)).astype(scale_type)
        midpoints = np.convolve(levels, [0.5, 0.5], "valid")
        parts.append(
            np.take(levels, np.searchsorted(midpoints, part / scales)) * scales.astype(float)
        )
    return np.hstack(parts).reshape(np.shape(values))


def integers(values, bits, block=None):
    top = 2 ** (bits - 1) - 1
    return through_grid(values, np.arange(-top, top + 1), block)


def float_levels(name, bits):
    """Give all finite values of one of ml_dtypes' types."""
    values = np.arange(2**bits, dtype=np.uint8).view(name).astype(float)
    return np.unique(values[np.isfinite(values)])


def sqnr(right, found):
    return 10 * np.log10(np.sum(np.square(right)) / np.sum(np.square(found - right)))


def rows_of_layers(graph):
    """Give the weights of each layer of the digits model by name, with a row for each channel."""
    rows = {}
    for node in graph.nodes:
        if node.op.endswith(("conv2d", "connected")):
            weights = graph.tensors[node.inputs[1]].data
            weights = weights.T if "depthwise" in node.op else weights
            rows[node.name] = weights.reshape(len(weights), -1)
    return rows


def output_sqnr(graph, images, rounded):
    """Put `rounded(rows)` in the place of each layer's weights, and compare the model's outputs."""
    tensors = dict(graph.tensors)
    for name, rows in rows_of_layers(graph).items():
        old = tensors[graph.node(name).inputs[1]]
        new = rounded(rows).astype(np.float32)
        new = new.reshape(old.shape[::-1]).T if "depthwise" in name else new.reshape(old.shape)
        tensors[old.name] = replace(old, data=new)
    models = (graph, replace(graph, tensors=tensors))
    return sqnr(*(qlab.run(model, images).outputs[0] for model in models))
