"""Choosing pieces of a large matrix's rows, so that its error can be estimated quickly.

The error is mostly where the large values are, and those are few. So the pieces are sorted by their
largest magnitude and cut into groups, and one piece stands for each group. Large pieces get small
groups. This is called stratified sampling.
"""

from dataclasses import dataclass

import numpy as np

from qlab.support.frozen import Array

MOST_VALUES = 1 << 17  # a matrix up to this size is measured whole
_FEWEST_PIECES = 32


@dataclass(frozen=True, eq=False)
class Sample:
    """Some pieces of the rows of a matrix.

    Attributes:
        values: A row for each piece. One that ends with the matrix's row is filled up with zeros.
        counts: How many of the matrix's values each one stands for. It is 0 for that filling.
        rows: Which row of the matrix each piece is from.
        starts: The column at which each piece starts.
    """

    values: Array
    counts: Array
    rows: Array
    starts: Array

    @classmethod
    def whole(cls, matrix: Array) -> "Sample":
        """Take all of a matrix."""
        rows = np.arange(len(matrix))
        return cls(matrix, np.broadcast_to(1, matrix.shape), rows, np.zeros_like(rows))

    @classmethod
    def of(cls, matrix: Array, width: int, wanted: tuple[int, int]) -> "Sample":
        """Take pieces of this width, with the largest and that of a wanted place among them."""
        starts = np.arange(0, matrix.shape[1], width)
        highs, lows = (each.reduceat(matrix, starts, axis=1) for each in (np.maximum, np.minimum))
        peaks = np.maximum(highs, -lows).ravel().astype(np.float64)
        pieces = max(MOST_VALUES // min(width, matrix.shape[1]), _FEWEST_PIECES)
        if len(peaks) <= pieces:
            return cls.whole(matrix)
        sizes = np.tile(np.diff(starts, append=matrix.shape[1]), len(matrix))
        # A scale for all needs the largest piece, and the next if the wanted value is made smaller.
        largest = np.argpartition(peaks, -2)[-2:]
        own = np.union1d(largest, [wanted[0] * len(starts) + wanted[1] // width])
        chosen, stands_for = _one_of_each_group(peaks, sizes, own, pieces)

        rows, first = chosen // len(starts), starts[chosen % len(starts)]
        columns = first[:, np.newaxis] + np.arange(min(width, matrix.shape[1]))
        is_real = columns < matrix.shape[1]
        values = matrix[rows[:, np.newaxis], columns * is_real] * is_real
        return cls(values, is_real * (stands_for / sizes[chosen])[:, np.newaxis], rows, first)

    def index_of(self, place: tuple[int, int]) -> tuple[int, int]:
        """Return where in `values` the wanted (row, column) of the matrix is."""
        offsets = place[1] - self.starts
        holds = (self.rows == place[0]) & (offsets >= 0) & (offsets < self.values.shape[1])
        piece = int(np.flatnonzero(holds)[0])
        return piece, int(offsets[piece])

    def place_of(self, index: tuple[int, int]) -> tuple[int, int]:
        """Undo `index_of`."""
        return int(self.rows[index[0]]), int(self.starts[index[0]]) + index[1]


def _one_of_each_group(peaks: Array, sizes: Array, own: Array, groups: int) -> tuple[Array, Array]:
    """Return the chosen pieces, and the values in each one's group. Those in `own` stand alone."""
    order = np.argsort(peaks, kind="stable")
    order = order[~np.isin(order, own)]
    # Half of the groups go by the number of pieces, and half by the squared error to expect.
    squares = peaks[order] ** 2
    shares = (1 / len(order) + squares / (squares.sum() or 1)) / 2
    firsts = np.flatnonzero(np.diff((np.cumsum(shares) * groups).astype(int), prepend=-1))
    middles = (firsts + np.append(firsts[1:], len(order))) // 2
    return (
        np.concatenate([own, order[middles]]),
        np.concatenate([sizes[own], np.add.reduceat(sizes[order], firsts)]),
    )
