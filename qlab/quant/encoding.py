"""Putting an array into a number format: cut it into blocks, scale each, round, and clamp."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.quant.blocks import PER_CHANNEL, Blocks
from qlab.quant.convert import block_ranges, dequantize
from qlab.quant.grid import FloatGrid
from qlab.quant.number_format import NumberFormat
from qlab.quant.params import QuantParams
from qlab.quant.scale_search import searched_scales
from qlab.quant.scales import Scales, Stored, in_chunks
from qlab.quant.types import parse_type
from qlab.support.errors import Error
from qlab.support.frozen import Array, array_of_numbers, read_only_view
from qlab.support.text import counted, html_table, number


@dataclass(frozen=True, eq=False, repr=False)
class Encoded:
    """An array in a number format.

    Attributes:
        format: The `NumberFormat`.
        codes: One for each value: integers, small floats, or places in the format's table.
        params: The scales, as a `Tensor` with these codes holds them.
        clipped: For each value, whether it lay past its block's clamp by more than rounding.
        blocks: Which values share a scale.
    """

    format: NumberFormat
    codes: Array
    params: QuantParams
    clipped: Array
    blocks: Blocks

    @property
    def scales(self) -> Array:
        """Each block's scale. The last axis counts the blocks along a row, the others the rows."""
        return self._by_block(self.params.scales())

    @property
    def clamps(self) -> tuple[Array, Array]:
        """The lowest and the highest real value that each block can hold, shaped as `scales`."""
        low, high = block_ranges(self.params, self.format.grid.type_name)
        return self._by_block(low), self._by_block(high)

    @property
    def bits_per_value(self) -> float:
        """The true cost of a value, with its share of the scales and of any padding."""
        return 8 * self.format.size(self.codes.shape, self.blocks.along) / self.codes.size

    def decode(self) -> Array:
        """Return the float32 values that the codes stand for."""
        return dequantize(self.codes, self.params)

    def to_bytes(self) -> bytes:
        """Return the codes and the scales, packed as the format lays them out."""
        matrix = self.blocks.as_matrix(self.codes)
        return self.format.layout.to_bytes(matrix, self.format.grid, self.params.stored)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures of the text form as plain Python values."""
        return {
            "format": self.format.name,
            "shape": list(self.codes.shape),
            "blocks": self.scales.size,
            "bits_per_value": self.bits_per_value,
            "clipped": int(self.clipped.sum()),
        }

    def _by_block(self, values: Array) -> Array:
        shape = self.codes.shape
        if self.blocks.shape[0] != 1:
            return np.reshape(values, self.blocks.counts(shape) if np.size(values) > 1 else 1)
        row_axes = self.blocks.axis_order(len(shape))[: -len(self.blocks.along) or None]
        return np.reshape(values, (*(shape[axis] for axis in row_axes), -1))

    def __repr__(self) -> str:
        return (
            f"<{self.format.name}: {counted(self.codes.size, 'value')} in "
            f"{counted(self.scales.size, 'block')}, {self.bits_per_value:.5g} bits per value, "
            f"{int(self.clipped.sum()):,} clipped>"
        )

    def _repr_html_(self) -> str:
        first = (np.ravel(each)[:8].tolist() for each in (self.scales, *self.clamps))
        clipped = self.blocks.split(self.clipped).sum(axis=1)
        rows = [
            (i, number(scale), f"{number(low)} to {number(high)}", clipped[i])
            for i, (scale, low, high) in enumerate(zip(*first, strict=True))
        ]
        return html_table(repr(self)[1:-1], ("block", "scale", "clamp", "clipped"), rows)


def encode_as(
    values: ArrayLike,
    number_format: NumberFormat,
    *,
    importance: ArrayLike | None = None,
    saturate: bool = True,
    along: tuple[int, ...] = (-1,),
    pad: bool = False,
) -> Encoded:
    """Put values into a format. `qlab.encode` describes the arguments, and takes a name too."""
    grid, blocks = number_format.grid, number_format.blocks(along)
    array = _checked(values, number_format, blocks, pad)
    by_block = blocks.split(array)

    wanted = number_format.scales_by_rule(by_block)
    searches = number_format.searches or importance is not None
    if searches and number_format.scale_rule:
        weights = blocks.split(_importance_of(array, importance))
        with np.errstate(all="ignore"):  # a trial that overflows loses
            wanted = searched_scales(by_block, weights, wanted, grid, number_format.scale_type)
    stored = number_format.store(wanted)
    scales = number_format.load(stored)
    if not all(np.isfinite(each).all() for each in scales if each is not None):
        raise Error(
            f"{number_format.name} cannot store the scales of values up to "
            f"{number(np.abs(array).max())} as {number_format.scale_type.name}. Scale them down."
        )

    codes = np.empty(by_block.shape, parse_type(grid.type_name)[0])
    clipped = np.empty(by_block.shape, bool)
    for part in in_chunks(by_block):
        if number_format.rounding and not searches:
            steps = number_format.rounding(_by_reciprocal(by_block[part], wanted.part(part)))
        else:
            steps = scales.part(part).steps(by_block[part])
        codes[part], clipped[part] = _codes(steps, number_format, saturate)

    codes, clipped = (read_only_view(blocks.join(each, array.shape)) for each in (codes, clipped))
    params = _params(number_format, stored, blocks, array.shape)
    return Encoded(number_format, codes, params, clipped, blocks)


def unpack_as(data: bytes | Array, number_format: NumberFormat, shape: tuple[int, ...]) -> Encoded:
    """Undo `Encoded.to_bytes`, for values of this shape. What was clipped is not known any more."""
    blocks, raw = number_format.blocks(), np.frombuffer(data, np.uint8)
    # Counting the bytes makes scales, so a shape that is far too large is turned away first.
    count = math.prod(shape)
    if not (0 < count <= 8 * raw.size and raw.size == number_format.size(shape)):
        raise Error(f"{counted(raw.size, 'byte')} are not {number_format.name} of shape {shape}.")
    matrix, stored = number_format.layout.from_bytes(
        raw, blocks.matrix_shape(shape), number_format.grid, number_format.stored_like(shape)
    )
    params = _params(number_format, stored, blocks, shape)
    codes = read_only_view(blocks.from_matrix(matrix, shape))
    return Encoded(number_format, codes, params, np.broadcast_to(False, shape), blocks)


def _checked(values: ArrayLike, number_format: NumberFormat, blocks: Blocks, pad: bool) -> Array:
    """Return the values as floats. Raise if the format has no result for them."""
    array, name = np.atleast_1d(array_of_numbers(values, "values")), number_format.name
    if array.size == 0 or array.dtype.kind == "c":
        raise Error(f"{name} needs some real values, but got {array.dtype} of shape {array.shape}.")
    if number_format.whole_blocks and not (pad or blocks.divide(array.shape)):
        length = (blocks.shape[1] or 1) * blocks.group
        raise Error(
            f"{name} has blocks of {length} values, which do not divide a row of "
            f"{blocks.matrix_shape(array.shape)[1]}. Fill the last one with zeros: pad=True."
        )
    # Rounding to float32 first could move a value onto a tie between two small floats.
    if not (array.dtype == np.float64 and isinstance(number_format.grid, FloatGrid)):
        with np.errstate(over="ignore"):
            array = array.astype(np.float32, copy=False)
    holds_any = isinstance(number_format.grid, FloatGrid) and number_format.scale_rule is None
    if not (holds_any or np.isfinite(array).all()):
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise Error(
            f"The value at {where} is {array[where]} in float32, which leaves {name} no scale "
            "for its block. Remove or replace it."
        )
    return array


def _importance_of(array: Array, importance: ArrayLike | None) -> Array:
    """Return a weight for each value's squared error."""
    weights = array_of_numbers(1 if importance is None else importance, "importance")
    if not (np.isfinite(weights).all() and weights.min(initial=0) >= 0):
        raise Error("importance weighs each squared error, so it must be finite and 0 or more.")
    try:
        relative = weights / (weights.max(initial=0) or 1)  # so that no product overflows
        return np.broadcast_to(relative.astype(np.float32), array.shape)
    except ValueError:
        raise Error(f"importance has the shape {weights.shape}, values {array.shape}.") from None


def _by_reciprocal(blocks: Array, scales: Scales) -> Array:
    """Return (value - offset) * (1 / scale) in float32, and 0 where the scale is too small."""
    with np.errstate(divide="ignore", over="ignore"):
        reciprocal = 1 / scales.scale.astype(np.float32)[:, np.newaxis]
    shifted = blocks if scales.offset is None else blocks - scales.offset[:, np.newaxis]
    return np.asarray(shifted * np.where(np.isfinite(reciprocal), reciprocal, 0))


def _codes(steps: Array, number_format: NumberFormat, saturate: bool) -> tuple[Array, Array]:
    """Return the codes of some steps, and which of them were clipped."""
    grid = number_format.grid
    if not isinstance(grid, FloatGrid):
        return grid.encode(steps), grid.clips(steps)
    codes, clipped = grid.encode(steps, saturate=saturate), grid.clips(steps)
    if math.isinf(grid.overflow):  # infinity has a code of its own, so it needs no clamp
        infinite = np.isinf(steps)
        codes[infinite], clipped[infinite] = steps[infinite], False
    return codes, clipped


def _params(
    number_format: NumberFormat, stored: Stored, blocks: Blocks, shape: tuple[int, ...]
) -> QuantParams:
    """Return the parameters for stored scales: per tensor or per channel, if they are just that."""
    scale, zero_point, offset = number_format.load(stored)
    zero_points = 0 if zero_point is None else zero_point
    row_axes = blocks.axis_order(len(shape))[: len(shape) - len(blocks.along)]
    is_per_channel = blocks.shape == PER_CHANNEL and len(row_axes) == 1
    is_plain = offset is None and blocks.shape[1] is None and (scale > 0).all()
    if is_plain and (scale.size == 1 or is_per_channel):
        axis = row_axes[0] if is_per_channel else None
        return QuantParams(scale, zero_points, axis, format=number_format, stored=stored)
    counts = blocks.counts(shape)
    return QuantParams(
        scale.reshape(counts),
        0 if zero_point is None else zero_point.reshape(counts),
        blocks=blocks,
        offset=None if offset is None else offset.reshape(counts),
        format=number_format,
        stored=stored,
    )
