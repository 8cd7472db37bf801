"""Blocks: which values of a tensor share a scale.

A tensor is seen as a matrix. For a layer's weights, a row is all that one output channel reads.
A block shape is the (height, width) of a tile of that matrix, in which None means "all":

    (None, None)  per tensor      (1, None)  per channel      (1, 4)  blocks of four
       a a a a a a a a               a a a a a a a a             a a a a b b b b
       a a a a a a a a               b b b b b b b b             c c c c d d d d
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from qlab.support.errors import Error
from qlab.support.frozen import Array

BlockShape: TypeAlias = tuple[int | None, int | None]
_Shape: TypeAlias = tuple[int, ...]

PER_TENSOR: BlockShape = (None, None)
PER_CHANNEL: BlockShape = (1, None)


@dataclass(frozen=True)
class Blocks:
    """A block `shape`, laid over tensors whose rows run `along` some axes, read in that order.

    Where the blocks do not divide the matrix, the last one is short. In a format with two levels
    of scales, a `group` of neighbouring blocks forms a super-block, and a row has whole groups.
    """

    shape: BlockShape
    along: tuple[int, ...] = (-1,)
    group: int = 1

    def __post_init__(self) -> None:
        is_pair = isinstance(self.shape, tuple) and len(self.shape) == 2
        if not is_pair or not all(n is None or (isinstance(n, int) and n > 0) for n in self.shape):
            raise Error(
                "A block shape is (rows, values in a row), each 1 or more, or None for all: "
                f"such as (1, 32), and not {self.shape!r}."
            )

    def axis_order(self, rank: int) -> list[int]:
        """Return a tensor's axes in the order of its matrix: first those that count the rows."""
        along = [axis % rank for axis in self.along if -rank <= axis < rank]
        if len(set(along)) != len(self.along):
            raise Error(f"Blocks cannot run along the axes {self.along} of a {rank}-D tensor.")
        return [*(axis for axis in range(rank) if axis not in along), *along]

    def matrix_shape(self, shape: _Shape) -> tuple[int, int]:
        """Return the rows and the columns of a tensor's matrix."""
        sizes = [shape[axis] for axis in self.axis_order(len(shape))]
        first = len(sizes) - len(self.along)
        return math.prod(sizes[:first]), math.prod(sizes[first:])

    def as_matrix(self, values: Array) -> Array:
        """Return a tensor as its matrix."""
        ordered = values.transpose(self.axis_order(values.ndim))
        return ordered.reshape(self.matrix_shape(values.shape))

    def from_matrix(self, matrix: Array, shape: _Shape) -> Array:
        """Undo `as_matrix`."""
        order = self.axis_order(len(shape))
        return matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def tile(self, shape: _Shape) -> tuple[int, int]:
        """Return the height and the width of a block in a tensor of this shape."""
        rows, columns = (max(size, 1) for size in self.matrix_shape(shape))
        height, width = self.shape[0] or rows, self.shape[1] or columns
        return min(height, rows), min(width, columns) if self.group == 1 else width

    def counts(self, shape: _Shape) -> tuple[int, int]:
        """Return how many blocks there are, down and across."""
        (rows, columns), (height, width) = self.matrix_shape(shape), self.tile(shape)
        return math.ceil(rows / height), math.ceil(columns / (width * self.group)) * self.group

    def divide(self, shape: _Shape) -> bool:
        """Tell whether a row of a tensor of this shape holds whole blocks, and whole groups."""
        return self.matrix_shape(shape)[1] % ((self.shape[1] or 1) * self.group) == 0

    def split(self, values: Array) -> Array:
        """Return a row of values for each block. Short blocks are filled up with zeros."""
        (down, across), (height, width) = self.counts(values.shape), self.tile(values.shape)
        matrix = padded(self.as_matrix(values), (down * height, across * width))
        tiles = matrix.reshape(down, height, across, width).swapaxes(1, 2)
        return tiles.reshape(down * across, height * width)

    def join(self, blocks: Array, shape: _Shape) -> Array:
        """Undo `split`."""
        (down, across), (height, width) = self.counts(shape), self.tile(shape)
        tiles = blocks.reshape(down, across, height, width).swapaxes(1, 2)
        rows, columns = self.matrix_shape(shape)
        matrix = tiles.reshape(down * height, across * width)[:rows, :columns]
        return self.from_matrix(matrix, shape)

    def spread(self, per_block: Array, shape: _Shape) -> Array:
        """Give each value of a tensor the entry of its block, such as its scale.

        >>> Blocks((1, 2)).spread(np.array([[7, 8]]), (3,))
        array([7, 7, 8])
        """
        return self.join(np.repeat(per_block, math.prod(self.tile(shape))), shape)


def padded(matrix: Array, shape: tuple[int, int]) -> Array:
    """Return a matrix filled up with zeros to a shape. One that has the shape is not copied."""
    if matrix.shape == shape:
        return matrix
    larger = np.zeros(shape, matrix.dtype)
    larger[: matrix.shape[0], : matrix.shape[1]] = matrix
    return larger
