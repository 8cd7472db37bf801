"""Rounding floats to whole numbers. Runtimes differ on ties, such as 2.5, and ties do occur."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.support.frozen import Array, FrozenMap, array_of_numbers


def _half_away(values: Array) -> Any:
    # Adding a full half would carry the float just below 0.5 up to 1.
    half = values.dtype.type(0.5)
    return np.trunc(values + np.copysign(np.nextafter(half, 0), values))


def _half_up(values: Array) -> Any:
    below = np.floor(values)
    return below + (values >= below + values.dtype.type(0.5)) * (below != values)


ROUNDING_MODES: Mapping[str, Callable[[Array], Any]] = FrozenMap(
    {
        "half-away": _half_away,  # C's round(): -2.5 gives -3
        "half-even": np.rint,  # the processor's own: 2.5 gives 2
        "half-up": _half_up,  # add a half, then shift: -2.5 gives -2
        "floor": np.floor,  # a bare shift
        "toward-zero": np.trunc,  # a cast in C
    },
    kind="rounding mode",
)


def round_to_whole(values: ArrayLike, mode: str = "half-away") -> Array:
    """Round to whole numbers. They stay floats, of the same width, so nothing can overflow.

    >>> round_to_whole([-2.5, 2.5], "half-even")
    array([-2.,  2.])
    """
    floats = array_of_numbers(values, "values")
    if floats.dtype.kind != "f":
        floats = floats.astype(np.float64)
    return np.asarray(ROUNDING_MODES[mode](floats))
