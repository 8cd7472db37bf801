"""Putting an array into a number format: cut it into blocks, scale each, round, and clamp."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qlab.quant.blocks import PER_CHANNEL, Blocks
from qlab.quant.convert import block_ranges, dequantize
from qlab.quant.grid import FloatGrid, Grid
from qlab.quant.number_format import NumberFormat
from qlab.quant.params import QuantParams
from qlab.quant.scale_search import searched_scales
from qlab.quant.scales import Scales, StoredScales, concatenated, in_chunks
from qlab.quant.types import parse_type
from qlab.support.errors import Error
from qlab.support.frozen import Array, array_of_numbers, read_only_view
from qlab.support.text import counted, html_table, number

_Chunk: TypeAlias = tuple[Scales, Array, Array]
"""Some blocks' scales before they are stored, their codes, and which values were clipped."""


@dataclass(frozen=True, eq=False, repr=False)
class Encoded:
    """An array in a number format.

    Attributes:
        format: The `NumberFormat`.
        codes: One for each value: integers, small floats, or places in the format's table.
        params: The scales, as a `Tensor` with these codes holds them.
        blocks: Which values share a scale.
    """

    format: NumberFormat
    codes: Array
    params: QuantParams
    blocks: Blocks
    _clipped_at: Array  # places among the values of all blocks, since few are clipped

    @property
    def clipped(self) -> Array:
        """For each value, whether it lay past its block's clamp by more than rounding."""
        shape = self.codes.shape
        mask = np.zeros(math.prod((*self.blocks.counts(shape), *self.blocks.tile(shape))), bool)
        mask[self._clipped_at] = True
        return self.blocks.join(mask, shape)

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
    blocks = number_format.blocks(along)
    array = _checked(values, number_format, blocks, pad)
    by_block = blocks.split(array)
    if importance is not None or number_format.searches:
        importance = blocks.split(_importance_of(array, importance))
    codes = np.empty(by_block.shape, parse_type(number_format.grid.type_name)[0])
    wanted, clipped_at = [], []
    with np.errstate(all="ignore"):  # scales that overflow are found below
        if number_format.rounding and importance is None:
            chunks = _rounded_by_definition(by_block, number_format)
        else:
            _check_finite(array, array, number_format)  # one scale may turn on all values
            chunks = _rounded_to_nearest(by_block, number_format, importance, saturate)
        for part, (scales, own_codes, is_clipped) in zip(in_chunks(by_block), chunks, strict=True):
            _check_finite(by_block[part], array, number_format)
            codes[part] = own_codes
            wanted.append(scales)
            clipped_at.append(np.flatnonzero(is_clipped) + part.start * by_block.shape[1])

    stored = number_format.store(concatenated(wanted))
    if not all(np.isfinite(each).all() for each in number_format.load(stored) if each is not None):
        raise Error(
            f"{number_format.name} cannot store the scales of values up to "
            f"{number(np.abs(array).max())} as {number_format.scale_type.name}. Scale them down."
        )
    params = _params(number_format, stored, blocks, array.shape)
    codes = read_only_view(blocks.join(codes, array.shape))
    return Encoded(number_format, codes, params, blocks, np.concatenate(clipped_at))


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
    return Encoded(number_format, codes, params, blocks, np.empty(0, np.int64))


def _checked(values: ArrayLike, number_format: NumberFormat, blocks: Blocks, pad: bool) -> Array:
    """Return the values as floats. Raise if the format has no result for their shape."""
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
    return array


def _check_finite(part: Array, array: Array, number_format: NumberFormat) -> None:
    """Raise if a part of an array has NaN or infinity, but for a small float with no scale."""
    holds_any = isinstance(number_format.grid, FloatGrid) and number_format.scale_rule is None
    if not (holds_any or np.isfinite(part).all()):
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise Error(
            f"The value at {where} is {array[where]} in {array.dtype}, which leaves "
            f"{number_format.name} no scale for its block. Remove or replace it."
        )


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


def _rounded_to_nearest(
    blocks: Array, number_format: NumberFormat, importance: Array | None, saturate: bool
) -> Iterator[_Chunk]:
    """Choose all scales and store them. Then give each value its nearest level under those."""
    grid, wanted = number_format.grid, number_format.scales_by_rule(blocks)
    if importance is not None and number_format.scale_rule:
        wanted = searched_scales(blocks, importance, wanted, grid, number_format.scale_type)
    scales = number_format.load(number_format.store(wanted))
    for part in in_chunks(blocks):
        steps = scales.part(part).steps(blocks[part])
        yield wanted.part(part), *_nearest_codes(steps, grid, saturate)


def _rounded_by_definition(blocks: Array, number_format: NumberFormat) -> Iterator[_Chunk]:
    """Round as the format's own `rounding` says, under scales that are not yet stored."""
    assert number_format.rounding is not None
    for chunk in (blocks[part] for part in in_chunks(blocks)):
        scales = number_format.scales_by_rule(chunk)
        reciprocals = 1 / scales.scale.astype(np.float32)
        reciprocals[np.isinf(reciprocals)] = 0
        shifted = chunk if scales.offset is None else chunk - scales.offset[:, np.newaxis]
        whole = number_format.rounding(shifted * reciprocals[:, np.newaxis])
        codes = whole.clip(*map(whole.dtype.type, number_format.grid.bounds))
        yield scales, codes, codes != whole


def _nearest_codes(steps: Array, grid: Grid, saturate: bool) -> tuple[Array, Array]:
    """Return the codes of the nearest levels, and which steps were clipped."""
    if not isinstance(grid, FloatGrid):
        return grid.encode(steps), grid.clips(steps)
    codes, clipped = grid.encode(steps, saturate=saturate), grid.clips(steps)
    if math.isinf(grid.overflow):  # infinity has a code of its own, so it needs no clamp
        infinite = np.isinf(steps)
        codes[infinite], clipped[infinite] = steps[infinite], False
    return codes, clipped


def _params(
    number_format: NumberFormat, stored: StoredScales, blocks: Blocks, shape: tuple[int, ...]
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
