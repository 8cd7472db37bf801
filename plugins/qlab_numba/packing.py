"""Putting a layer's weights into the order in which `compiled/tiles.py` reads them.

A *block* is the neighbouring outputs of one tile. For each *step* of the sum, it has a few vectors.
Each lane of those holds four int8 or two int16 weights, and adds to one of the block's sums. Zeros
fill all gaps: whatever input they meet adds nothing.
"""

import numpy as np

from qlab import Array
from qlab_numba.memory import aligned, rounded_up
from qlab_numba.records import Filters, Windows


def pack_convolution(
    weights: Array, bias: Array, windows: Windows, block_size: int, fold: int
) -> Filters:
    """Pack centered int8 or int16 weights of the shape (outputs, height, width, inputs of a group).

    A step takes four or two inputs that are neighbours in memory, for each of the `fold` lanes that
    an output has.
    """
    outputs, height, width, depth = weights.shape
    members = _blocks(outputs, block_size)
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
    per_step, (runs, length) = 4 * fold // weights.itemsize, offsets.shape
    filled = np.zeros((*members.shape, runs, rounded_up(length, per_step)), weights.dtype)
    filled[..., :length] = chosen.reshape(*members.shape, runs, length)
    words = filled.reshape(*members.shape, -1).view(f"i{4 * fold}")
    packed = aligned(words.swapaxes(1, 2), words.dtype).view(weights.dtype)
    biases = bias[members][..., np.newaxis] * (np.arange(fold) == 0)
    return _filters(packed, biases, offsets[:, ::per_step], first_input, members)


def pack_depthwise(weights: Array, bias: Array, windows: Windows, block_size: int) -> Filters:
    """Pack centered int16 weights of the shape (channels, height, width, 1).

    A step takes one cell of the window. Its first vector has the pairs (w, 0) for the even
    channels, and its second the pairs (0, w) for the odd ones.
    """
    members = _blocks(len(weights), block_size)
    even, odd = members[:, 0::2], members[:, 1::2]
    by_cell = weights.reshape(len(weights), -1)
    pairs = np.zeros((len(members), by_cell.shape[1], 2, block_size // 2, 2), np.int16)
    pairs[:, :, 0, :, 0] = by_cell[even].swapaxes(1, 2)
    pairs[:, :, 1, :, 1] = by_cell[odd].swapaxes(1, 2)
    packed, ordered_bias = aligned(pairs, np.int16), bias[np.hstack([even, odd])]
    return _filters(packed, ordered_bias, _cell_offsets(windows), members[:, 0], members)


def _filters(
    packed: Array, bias: Array, steps: Array, first_input: Array, members: Array
) -> Filters:
    return Filters(
        outputs=int(members.max()) + 1,
        blocks=len(members),
        steps=steps.size,
        weights=packed,
        bias=aligned(bias, np.int32),  # which wraps around, as the sums do
        offsets=aligned(steps * packed.itemsize, np.int64),
        first_input=aligned(first_input * packed.itemsize, np.int64),
        first_output=aligned(members[:, 0], np.int64),
    )


def _blocks(outputs: int, size: int) -> Array:
    """Return the indices of the output channels of each block.

    The last block overlaps the one before it rather than stick out. Where there are too few outputs
    for one block, the last one is repeated.
    """
    starts = np.minimum(np.arange(0, outputs, size), max(outputs - size, 0))
    return np.asarray(np.minimum(starts[:, None] + np.arange(size), outputs - 1), np.int64)


def _cell_offsets(windows: Windows) -> Array:
    """Return the offset of each cell of a window from its corner, in the flat, padded image."""
    rows, columns, channels = windows
    down, across = (np.arange(s.window, dtype=np.int64) * s.dilation for s in (rows, columns))
    return np.asarray((down[:, None] * columns.span + across) * channels)
