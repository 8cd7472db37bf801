"""One block of an encoded array: its values, the levels that they can become, and its clamp."""

from dataclasses import dataclass

import numpy as np

from qlab.quant import Encoded
from qlab.support.frozen import Array


@dataclass(frozen=True, eq=False)
class Block:
    """The values that share one scale.

    Attributes:
        values: The real values.
        decoded: What each of them comes back as.
        clipped: Whether each lay past the clamp by more than rounding.
        levels: All the real values that the block can hold, from the lowest to the highest.
    """

    values: Array
    decoded: Array
    clipped: Array
    levels: Array

    @classmethod
    def at(
        cls, values: Array, encoded: Encoded, index: tuple[int, ...], *, among: Array | bool = True
    ) -> "Block":
        """Return the block that holds `values[index]`. `encoded` is what `qlab.encode` gave.

        `among` is False for values to leave out, such as zeros that only fill up a row.
        """
        numbers = block_numbers(encoded)
        number, number_format = int(numbers[index]), encoded.format
        scales = number_format.load(encoded.params.stored).part(slice(number, number + 1))
        with np.errstate(over="ignore"):
            levels = np.unique(scales.real(number_format.grid.levels[np.newaxis]))
        inside = (numbers == number) & among
        return cls(values[inside], encoded.decode()[inside], encoded.clipped[inside], levels)

    @property
    def clamp(self) -> tuple[float, float]:
        """The lowest and the highest level."""
        return float(self.levels[0]), float(self.levels[-1])

    @property
    def zeroed(self) -> Array:
        """Whether each value comes back as 0, though it was not."""
        return np.asarray((self.decoded == 0) & (self.values != 0))


def block_numbers(encoded: Encoded) -> Array:
    """Return the number of each value's block."""
    return encoded.blocks.spread(np.arange(encoded.scales.size), encoded.codes.shape)
