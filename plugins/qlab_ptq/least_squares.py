"""What GPTQ needs to know of a layer's inputs X and of the errors R in its sums: X'X and X'R."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from qlab import Array

# X'X has the square of this many entries. A wider layer is fitted one slice of inputs after
# another, and each slice makes up for the errors of those before it.
_WIDEST_SLICE = 8192


class Moments(NamedTuple):
    """X'X and X'R for each group of channels, and how many rows X has."""

    gram: Array
    cross: Array
    rows: int

    def damped(self, amount: Array) -> Array:
        """Return X'X with each group's `amount` added to its diagonal, so that it can be inverted.

        With fewer rows for each weight, X'X can be trusted less, and more is added.
        """
        size = self.gram.shape[-1]
        # Inputs that are always 0 leave X'X empty. Any diagonal then gives the nearest codes.
        added = np.where(amount > 0, amount, 1) * (1 + size / self.rows) ** 2
        gram = self.gram.copy()
        gram[:, range(size), range(size)] += added[:, np.newaxis]
        return gram

    @property
    def powers(self) -> Array:
        """The diagonal of X'X: each input's sum of squares."""
        return np.diagonal(self.gram, axis1=1, axis2=2)

    def correction(self, gram: Array) -> Array:
        """Return the change of the float weights that makes up best for R. `gram` is `damped`."""
        return np.linalg.solve(gram, self.cross).swapaxes(1, 2)


def moments_of(batches: Iterable[tuple[Array, Array]], *, centre: bool = False) -> Moments:
    """Sum over batches of X and R: (group, position, input) and (group, position, channel).

    With `centre`, both have their means taken off, since a bias will take care of those.
    """
    sums: list[Array] = []
    rows = 0
    for x, errors in batches:
        columns = x.swapaxes(1, 2)
        parts = (columns @ x, columns @ errors, x.sum(axis=1), errors.sum(axis=1))
        sums = sums or [np.zeros(part.shape) for part in parts]
        for total, part in zip(sums, parts, strict=True):
            total += part  # noqa: PLW2901  (in place)
        rows += x.shape[1]
    gram, cross, x_sum, error_sum = sums
    if centre:
        gram -= x_sum[:, :, np.newaxis] * x_sum[:, np.newaxis] / rows
        cross -= x_sum[:, :, np.newaxis] * error_sum[:, np.newaxis] / rows
    return Moments(gram, cross, rows)


def input_slices(size: int) -> list[slice]:
    """Cut a layer's inputs into equal slices that can each be fitted at once. Most have one."""
    length = math.ceil(size / math.ceil(size / _WIDEST_SLICE))
    return [slice(start, start + length) for start in range(0, size, length)]
