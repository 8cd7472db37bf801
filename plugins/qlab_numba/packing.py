"""Putting a layer's weights into the order in which the loops of `compiled/tiles.py` read them.

A *block* is 16 neighbouring outputs. For each *step* of the sum, it has two vectors of 8 pairs of
int16 weights, and each pair adds to one of the block's 16 sums. Zeros fill all gaps: whatever input
they meet adds nothing.
"""

import numpy as np

from qlab import Array
from qlab_numba.arrays import aligned
from qlab_numba.records import LANES, TILE_CHANNELS, Filters, Windows


def pack_convolution(weights: Array, bias: Array, windows: Windows) -> Filters:
    """Pack centered int16 weights of the shape (outputs, height, width, inputs of one group).

    A step takes two inputs that are neighbours in memory.
    """
    outputs, height, width, depth = weights.shape
    members = _blocks(outputs)
    chosen, first_input = weights[members], np.zeros(len(members), np.int64)
    if depth < windows.channels:
        # A block reads all groups that it has an output of, with zeros for the others' inputs.
        groups = members // (outputs * depth // windows.channels)
        first_input, places = groups[:, 0] * depth, groups - groups[:, :1]
        is_own = places[..., None] == np.arange(places.max() + 1)
        chosen = chosen[..., None, :] * is_own[:, :, None, None, :, None]
        depth *= is_own.shape[-1]

    offsets = _cell_offsets(windows)[..., None] + np.arange(depth)
    rows_are_unbroken = depth == windows.channels and windows.columns.dilation == 1
    offsets = offsets.reshape(height if rows_are_unbroken else height * width, -1)
    runs = chosen.reshape(*members.shape, *offsets.shape)
    if runs.shape[-1] % 2:
        runs = np.concatenate([runs, np.zeros_like(runs[..., :1])], axis=-1)
    pairs = np.ascontiguousarray(runs).reshape(*members.shape, -1).view(np.int32)
    packed = aligned(pairs.swapaxes(1, 2)).view(np.int16)
    first_output = members[:, 0].copy()
    steps = offsets[:, ::2].flatten()
    return Filters(outputs, False, packed, bias[members].ravel(), steps, first_input, first_output)


def pack_depthwise(weights: Array, bias: Array, windows: Windows) -> Filters:
    """Pack centered int16 weights of the shape (channels, height, width, 1).

    A step takes one cell of the window. Its first vector has the pairs (w, 0) for the even
    channels, and its second the pairs (0, w) for the odd ones.
    """
    outputs = len(weights)
    members = _blocks(outputs)
    even, odd = members[:, 0::2], members[:, 1::2]
    by_cell = weights.reshape(outputs, -1)
    pairs = np.zeros((len(members), by_cell.shape[1], 2, LANES, 2), np.int16)
    pairs[:, :, 0, :, 0] = by_cell[even].swapaxes(1, 2)
    pairs[:, :, 1, :, 1] = by_cell[odd].swapaxes(1, 2)
    first, steps = members[:, 0].copy(), _cell_offsets(windows).ravel()
    ordered_bias = bias[np.hstack([even, odd])].ravel()
    return Filters(outputs, True, aligned(pairs), ordered_bias, steps, first, first)


def _blocks(outputs: int) -> Array:
    """Return the indices of the 16 output channels of each block.

    The last block overlaps the one before it rather than stick out. Where there are fewer than 16
    outputs, the last one is repeated.
    """
    starts = np.minimum(np.arange(0, outputs, TILE_CHANNELS), max(outputs - TILE_CHANNELS, 0))
    return np.asarray(np.minimum(starts[:, None] + np.arange(TILE_CHANNELS), outputs - 1), np.int64)


def _cell_offsets(windows: Windows) -> Array:
    """Return the offset of each cell of a window from its corner, in the flat, padded image."""
    rows, columns, channels = windows
    down, across = (np.arange(s.window, dtype=np.int64) * s.dilation for s in (rows, columns))
    return np.asarray((down[:, None] * columns.span + across) * channels)
