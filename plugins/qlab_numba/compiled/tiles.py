"""The inner loop of the layers, which sums a tile of some pixels by some channels in registers.

Each vector of weights that a step reads serves all pixels of the tile, and each input all of its
vectors. So the processor multiplies far more often than it reads.

- In a step of a convolution, two or four neighbouring inputs are multiplied by the weights of all
  the tile's filters.
- In a step of a depthwise layer, each of the tile's channels is multiplied by one weight. Every
  other weight is zero, so one vector sums the even channels and the other the odd ones.

The loop rounds `count` up to whole tiles. With fewer outputs than a tile has channels, a pixel's
spare lanes spill into the places of the next pixels, whose own sums then replace them.
"""

from typing import Any

import numpy as np

from qlab_numba.compiled.dot_products import add_dot_products
from qlab_numba.compiler import Buffer, Value, Variable, loop
from qlab_numba.compiler.machine_code import processor
from qlab_numba.processors import Tile
from qlab_numba.records import Filters


def sum_tiles(
    band: Buffer,
    corners: Buffer,
    count: Value,
    sums: Buffer,
    *,
    filters: Filters,
    tile: Tile,
    band_type: np.dtype[Any],
    depthwise: bool,
) -> None:
    """sums[pixel, output] = bias + sum(band[corners[pixel] + offsets] * weights)."""
    band, corners, sums = band.view(band_type), corners.view(np.int64), sums.view(np.int32)
    lanes, vectors = processor().lanes, range(tile.vectors)
    width = lanes * 4 // band_type.itemsize  # the inputs or weights in a vector

    def read_inputs(source: Buffer) -> Value:
        if depthwise:
            return source.load(0, width)
        return source.view(np.int32)[0].repeated(lanes).view(band_type)

    for block in loop(filters.blocks):
        bias = filters.bias[block * tile.vectors * lanes :]
        weights = filters.weights[block * filters.steps * tile.vectors * width :]
        inputs, outputs = band[filters.first_input[block] :], sums[filters.first_output[block] :]
        for first in loop(count, tile.pixels):
            windows = [inputs[corners[first + pixel] :] for pixel in range(tile.pixels)]
            biases = [bias.load(vector * lanes, lanes) for vector in vectors]
            totals = [[Variable(each) for each in biases] for _ in windows]
            for step in loop(filters.steps):
                offset = filters.offsets[step].to(np.int64)
                factors = [weights.load((step * tile.vectors + v) * width, width) for v in vectors]
                for window, of_pixel in zip(windows, totals, strict=True):
                    x = read_inputs(window[offset:])
                    for total, factor in zip(of_pixel, factors, strict=True):
                        total.value = add_dot_products(total.value, x, factor)
            for pixel, of_pixel in enumerate(totals):
                done = [total.value for total in of_pixel]
                for vector, values in enumerate(_interleaved(*done) if depthwise else done):
                    outputs[(first + pixel) * filters.outputs + vector * lanes] = values


def _interleaved(even: Value, odd: Value) -> list[Value]:
    """Give even[0], odd[0], even[1], odd[1] and so on, as two vectors."""
    lanes = even.lanes
    order = [at // 2 + at % 2 * lanes for at in range(2 * lanes)]
    return [even.pick(order[:lanes], odd), even.pick(order[lanes:], odd)]
