"""Sizes that a model leaves open, such as its batch size or the length of a sentence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

_NAMELESS = "?"


@dataclass(frozen=True, repr=False)
class OpenSize:
    """A size that only the data settles: `factor` times the product of some named sizes.

    A name that starts with "?" is qlab's own, for a size that has none in the model. It still
    tells which sizes are the same.

    >>> OpenSize(("batch", "tokens"), 12)
    12*batch*tokens
    """

    names: tuple[str, ...]
    factor: int = 1

    @classmethod
    def nameless(cls, place: str) -> "OpenSize":
        """Make an unknown size. `place` tells it from others, such as "x:0" for axis 0 of x."""
        return cls((_NAMELESS + place,))

    @property
    def is_named(self) -> bool:
        """Whether the model has names for all that this size follows from."""
        return not any(name.startswith(_NAMELESS) for name in self.names)

    def at(self, numbers: Mapping[str, int]) -> int:
        """Give the size that this comes to, with a number for each name."""
        return self.factor * math.prod(numbers[name] for name in self.names)

    def __repr__(self) -> str:
        if not self.is_named:
            return _NAMELESS
        return "*".join(self.names if self.factor == 1 else (str(self.factor), *self.names))


Size: TypeAlias = int | OpenSize
