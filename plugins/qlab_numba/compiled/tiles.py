"""The inner loops of the layers, which sum a tile of 4 pixels by 16 channels in registers.

The pixels are a, b, c and d, and each has two vectors of sums. So a step reads two vectors of
weights and four of inputs for eight vector products.

- In a step of a convolution, one pair of inputs is multiplied by the weights of 16 filters.
- In a step of a depthwise layer, 16 channels are multiplied by one weight each. Every other weight
  is zero, so one vector sums the even channels and the other the odd ones.

Both loops round `count` up to whole tiles. With fewer than 16 outputs, a pixel's spare lanes spill
into the places of the next pixels, whose own sums then replace them.
"""

from collections.abc import Callable
from typing import Any

from qlab_numba.compiled.jit import helper
from qlab_numba.compiled.vectors import (
    interleave_high,
    interleave_low,
    load,
    load_repeated_pair,
    pair_products,
    store,
)
from qlab_numba.records import LANES, TILE_CHANNELS, TILE_PIXELS, Filters, Int16s, Int32s, Int64s

_STEP = 2 * TILE_CHANNELS  # the weights that one step reads


@helper
def _add_products(sums: Any, inputs: Any, weights: Any) -> Any:
    return sums[0] + pair_products(inputs, weights[0]), sums[1] + pair_products(inputs, weights[1])


@helper
def _interleaved(sums: Any) -> Any:
    return interleave_low(sums[0], sums[1]), interleave_high(sums[0], sums[1])


def _tile_loop(*, depthwise: bool) -> Callable[..., None]:
    """Make the loop for one kind of layer, so that no step has to ask which kind it is in."""
    read = load if depthwise else load_repeated_pair

    @helper
    def sum_tiles(
        band: Int16s, corners: Int64s, count: int, filters: Filters, sums: Int32s
    ) -> None:
        offsets, weights, width = filters.offsets, filters.weights, filters.outputs
        for block in range(len(filters.first_output)):
            at = block * TILE_CHANNELS
            bias = load(filters.bias, at, 0), load(filters.bias, at, LANES)
            channel, first_weight = filters.first_input[block], block * len(offsets) * _STEP
            place = filters.first_output[block]
            for tile in range((count + TILE_PIXELS - 1) // TILE_PIXELS):
                pixel = tile * TILE_PIXELS
                at_a, at_b = corners[pixel] + channel, corners[pixel + 1] + channel
                at_c, at_d = corners[pixel + 2] + channel, corners[pixel + 3] + channel
                a = b = c = d = bias
                for step in range(len(offsets)):
                    offset, at = offsets[step], first_weight + step * _STEP
                    pairs = load(weights, at, 0), load(weights, at, TILE_CHANNELS)
                    a = _add_products(a, read(band, at_a, offset), pairs)
                    b = _add_products(b, read(band, at_b, offset), pairs)
                    c = _add_products(c, read(band, at_c, offset), pairs)
                    d = _add_products(d, read(band, at_d, offset), pairs)
                for done in (a, b, c, d):
                    low, high = _interleaved(done) if depthwise else done
                    store(sums, place, 0, low)
                    store(sums, place, LANES, high)
                    place += width

    return sum_tiles


sum_across_channels = _tile_loop(depthwise=False)
sum_within_channels = _tile_loop(depthwise=True)
