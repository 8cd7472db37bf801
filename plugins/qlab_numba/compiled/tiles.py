"""The inner loop of the layers, which sums a tile of some pixels by some channels in registers.

Each vector of weights that a step reads serves all pixels of the tile, and each input all of its
vectors. So the processor multiplies far more often than it reads. The sums become codes before they
leave the registers.

- In a step of a convolution, two or four neighbouring inputs are multiplied by the weights of all
  the tile's filters.
- A *folded* tile is for few filters. It takes twice the inputs in a step, and so has two lanes for
  each filter, which are added at the end.
- In a step of a depthwise layer, each of the tile's channels is multiplied by one weight. Every
  other weight is zero, so one vector sums the even channels and the other the odd ones.

With fewer outputs than a tile has channels, a pixel's spare lanes spill into the places of the next
pixels, whose own codes then replace them.
"""

from typing import Any

import numpy as np

from qlab_numba.compiled.dot_products import add_dot_products
from qlab_numba.compiled.rescale import rescaler
from qlab_numba.compiled.sinks import emit
from qlab_numba.compiler import Buffer, Value, Variable, loop, minimum
from qlab_numba.compiler.machine_code import processor
from qlab_numba.processors import Tile
from qlab_numba.records import Filters, Scaling, Sink


def compute_tiles(
    band: Buffer,
    corners: Buffer,
    pixels: Value,
    y: Buffer,
    *,
    filters: Filters,
    tile: Tile,
    band_type: np.dtype[Any],
    depthwise: bool,
    scaling: Scaling | None,
    sink: Sink | None,
) -> None:
    """y[pixel] = clamp(z_y + round((sum(band[corners[pixel] + offsets] * weights) + bias) * m))."""
    corners, lanes = corners.view(np.int64), processor().lanes
    width = 4 * lanes // band_type.itemsize  # the inputs or weights in a vector

    def read_inputs(source: Buffer) -> Value:
        if depthwise:
            return source.view(band_type).load(0, width)
        words = source.view(np.int64 if tile.folded else np.int32)
        return words[0].repeated(4 * lanes // words.dtype.itemsize).view(band_type)

    def sum_tile(windows: list[Buffer], block: Value) -> list[list[Value]]:
        first, vectors = block * tile.vectors, range(tile.vectors)
        weights = filters.weights[first * filters.steps * width :]
        biases = [filters.bias.load((first + vector) * lanes, lanes) for vector in vectors]
        sums = [[Variable(bias) for bias in biases] for _ in windows]
        for step in loop(filters.steps):
            offset = filters.offsets[step]
            factors = [weights.load((step * tile.vectors + v) * width, width) for v in vectors]
            for window, of_pixel in zip(windows, sums, strict=True):
                inputs = read_inputs(window[offset:])
                for total, factor in zip(of_pixel, factors, strict=True):
                    total.value = add_dot_products(total.value, inputs, factor)
        return [[total.value for total in of_pixel] for of_pixel in sums]

    for block in loop(filters.blocks):
        inputs, channel = band[filters.first_input[block] :], filters.first_output[block]
        starts = range(0, tile.channels(lanes), lanes)
        rescalers = [rescaler(scaling, channel + start, lanes) for start in starts]
        for first in loop(pixels, tile.pixels):
            # A last tile that is not full takes the last pixel several times.
            members = [minimum(first + each, pixels - 1) for each in range(tile.pixels)]
            windows = [inputs[corners[pixel] :] for pixel in members]
            for pixel, raw in zip(members, sum_tile(windows, block), strict=True):
                sums = _interleaved(*raw) if depthwise else _folded(*raw) if tile.folded else raw
                values = [rescale(each) for rescale, each in zip(rescalers, sums, strict=True)]
                _emit_in_pairs(y, pixel * filters.outputs + channel, values, sink)


def _interleaved(even: Value, odd: Value) -> list[Value]:
    """Give even[0], odd[0], even[1], odd[1] and so on, as two vectors."""
    lanes = even.lanes
    order = [at // 2 + at % 2 * lanes for at in range(2 * lanes)]
    return [even.pick(order[:lanes], odd), even.pick(order[lanes:], odd)]


def _folded(first: Value, second: Value) -> list[Value]:
    """Give the sum of each two neighbouring lanes, as one vector."""
    even, odd = (first.pick(range(at, 2 * first.lanes, 2), second) for at in (0, 1))
    return [even + odd]


def _emit_in_pairs(y: Buffer, start: Value, vectors: list[Value], sink: Sink | None) -> None:
    """Write vectors two at a time, since as int16 two of them fill a register."""
    lanes = vectors[0].lanes
    for at in range(0, len(vectors), 2):
        first, *second = vectors[at : at + 2]
        emit(
            y, start + at * lanes, first.pick(range(2 * lanes), *second) if second else first, sink
        )
