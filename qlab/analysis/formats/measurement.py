"""Putting a matrix into a number format, and measuring what that costs and what it loses."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qlab.analysis.formats.block import Block, block_numbers
from qlab.analysis.formats.sampling import MOST_VALUES, Sample
from qlab.quant import PER_TENSOR, Encoded, NumberFormat, RecordLayout
from qlab.quant.encoding import encode_as
from qlab.support.errors import Error
from qlab.support.frozen import Array

Place = tuple[int, int]  # a row and a column

_PIECE_WIDTH = 512
_NEIGHBOURS = 128  # it divides the width of a piece, so that they all lie in one


@dataclass(frozen=True, eq=False)
class Measurement:
    """A matrix in a number format. Of a large one, only a `sample` is `encoded`.

    `bits_per_value` is exact either way, and so is all that is said of the chosen `place`.
    """

    format: NumberFormat
    shape: tuple[int, int]
    place: Place
    sample: Sample
    encoded: Encoded
    errors: Array  # what each of the sample's values comes back as, less that value

    @property
    def is_estimate(self) -> bool:
        """Whether some of the matrix was left out."""
        return bool(self.sample.counts.max() > 1)

    @property
    def bits_per_value(self) -> float:
        """The true cost of a value, with its share of the scales and of any padding."""
        return 8 * self.format.size(self.shape) / math.prod(self.shape)

    @property
    def is_padded(self) -> bool:
        """Whether the bits count zeros that fill up each row, as the format has no short block."""
        layout = self.format.layout
        return isinstance(layout, RecordLayout) and self.shape[1] % layout.length != 0

    @cached_property
    def error(self) -> float:
        """The root mean square of the errors, as a share of that of the values."""
        signal = self._sum_of_squares(self.sample.values)
        return math.sqrt(self._sum_of_squares(self.errors) / (signal or 1))

    @property
    def sqnr(self) -> float:
        """The `error` in decibels."""
        return -20 * math.log10(self.error) if self.error else math.inf

    @property
    def clipped(self) -> int:
        """How many values are clipped."""
        return round(float(self.sample.counts[self.encoded.clipped].sum()))

    @property
    def clipping_share(self) -> float:
        """The share of the squared error that the clipped values make."""
        whole = self._sum_of_squares(self.errors)
        return self._sum_of_squares(self.errors * self.encoded.clipped) / (whole or 1)

    def worst_place(self) -> Place:
        """Return the place of the largest error that was measured."""
        errors = np.where(self.sample.counts > 0, np.abs(self.errors), -1)
        piece, offset = np.unravel_index(errors.argmax(), errors.shape)
        return self.sample.place_of((int(piece), int(offset)))

    def block(self, place: Place) -> Block:
        """Return the block of a measured place. Of a block larger than a piece, it has a sample."""
        index = self.sample.index_of(place)
        return Block.at(self.sample.values, self.encoded, index, among=self.sample.counts > 0)

    def neighbours(self) -> tuple[Array, Array, Array]:
        """Return some columns around `place`, their errors, and whether each is in its block."""
        piece, offset = self.sample.index_of(self.place)
        first = self.place[1] - self.place[1] % _NEIGHBOURS
        columns = np.arange(first, min(first + _NEIGHBOURS, self.shape[1]))
        offsets = columns - self.place[1] + offset
        return columns, self.errors[piece, offsets], self._in_block[piece, offsets]

    @cached_property
    def error_of_others(self) -> float:
        """The root mean square of the errors of all values but the one at `place`."""
        return self._error_without_place(self.sample.counts)

    @cached_property
    def error_of_others_in_block(self) -> float:
        """The same for those values that share its block."""
        return self._error_without_place(self.sample.counts * self._in_block)

    @cached_property
    def _in_block(self) -> Array:
        numbers = block_numbers(self.encoded)
        return np.asarray(numbers == numbers[self.sample.index_of(self.place)])

    def _error_without_place(self, counts: Array) -> float:
        others = counts.copy()
        others[self.sample.index_of(self.place)] = 0
        squares = np.square(self.errors, dtype=np.float64)
        return math.sqrt(np.sum(others * squares) / (others.sum() or 1))

    def _sum_of_squares(self, values: Array) -> float:
        return float(np.sum(self.sample.counts * np.square(values, dtype=np.float64)))


def measure(
    matrix: Array,
    number_format: NumberFormat,
    place: Place = (0, 0),
    replacement: float | None = None,
    *,
    exact: bool = False,
) -> Measurement:
    """Encode a float32 matrix, or unless `exact` a sample of a large one that has `place` in it.

    A `replacement` stands in for the value at that place. The sample is the same with and without.
    """
    width = None if exact or matrix.size <= MOST_VALUES else _piece_width(matrix, number_format)
    sample = Sample.whole(matrix) if width is None else Sample.of(matrix, width, place)
    values = _replaced(sample.values, sample.index_of(place), replacement)
    for_sample = number_format
    if width is not None and _has_one_scale(matrix, number_format):
        for_sample = _with_scale_of(_replaced(matrix, place, replacement), number_format)
    encoded = encode_as(values, for_sample, pad=True)
    sample, errors = replace(sample, values=values), encoded.decode() - values
    return Measurement(number_format, matrix.shape, place, sample, encoded, errors)


def _piece_width(matrix: Array, number_format: NumberFormat) -> int | None:
    """Return a width of pieces that keep their scales when they are cut out, if there is one."""
    blocks = number_format.blocks()
    height, width = blocks.shape
    if _has_one_scale(matrix, number_format):
        return _PIECE_WIDTH
    if height != 1:  # a piece of one row would hold only a part of a block
        return None
    return math.lcm(width * blocks.group, _PIECE_WIDTH) if width else int(matrix.shape[1])


def _has_one_scale(matrix: Array, number_format: NumberFormat) -> bool:
    """Tell whether the format's rule alone settles a single scale for the whole matrix."""
    return number_format.blocks().counts(matrix.shape) == (1, 1) and not number_format.searches


def _with_scale_of(matrix: Array, number_format: NumberFormat) -> NumberFormat:
    """Return a format that gives any values the one scale that this one gives to a matrix."""
    if number_format.scale_rule is None:
        return number_format
    scales = number_format.scales_by_rule(number_format.blocks().split(matrix))
    return replace(number_format, block=PER_TENSOR, scale_rule=lambda *_: scales)


def _replaced(matrix: Array, place: Place, value: float | None) -> Array:
    if value is None:
        return matrix
    if abs(value) > float(np.finfo(np.float32).max):
        raise Error(f"The value {value:.3g} is too large for float32.")
    changed = matrix.copy()
    changed[place] = value
    return changed
