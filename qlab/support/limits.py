"""How large a model may be. A few damaged bytes must not ask for all memory, or for hours."""

import math
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, fields, replace
from numbers import Real

from qlab.support.errors import Error, check_choice


@dataclass(frozen=True)
class Limits:
    """The largest sizes that qlab accepts. Anything larger raises an `Error`.

    `tensor_bytes` limits each array that is computed or unpacked, for one sample. `file_bytes`
    limits a model's file together with its external data, and so also its stored constants.
    """

    file_bytes: int = 4 << 30
    nodes: int = 200_000
    rank: int = 16
    tensor_bytes: int = 512 << 20

    def check(self, limit: str, amount: int, what: str) -> None:
        """Raise if `amount` is above the named limit. `what` says what is counted."""
        if amount > (most := getattr(self, limit)):
            raise Error(
                f"{what} is {amount:,}, above the limit of {most:,}. If the file is not damaged, "
                f"raise it with qlab.set_limits({limit}=...) or QLAB_LIMITS={limit}=..."
            )

    def check_array(self, shape: Iterable[int | None], itemsize: int, what: str) -> None:
        """Raise unless an array of this shape may be made.

        An unknown size counts as 1. So does 0, since an empty array's other axes still take time.
        """
        sizes = [abs(int(size or 1)) for size in shape]
        self.check("rank", len(sizes), f"The number of axes of {what}")
        self.check("tensor_bytes", math.prod(sizes) * itemsize, f"The size in bytes of {what}")


_in_force: list[Limits] = []  # a `with` block adds one, and the last one applies


def current_limits() -> Limits:
    """Give the limits in force. They start from QLAB_LIMITS, as in "nodes=1e6,rank=20"."""
    if not _in_force:
        settings = (part.partition("=") for part in os.environ.get("QLAB_LIMITS", "").split(","))
        changes = {name.strip(): _number(value) for name, _, value in settings if name.strip()}
        _in_force.append(_changed(Limits(), changes))
    return _in_force[-1]


def set_limits(**changes: float) -> AbstractContextManager[object]:
    """Change some of the `Limits`, for good or for the length of a `with` block."""
    _in_force.append(_changed(current_limits(), changes))
    undo = ExitStack()
    undo.callback(_in_force.__delitem__, slice(len(_in_force) - 1, None))
    return undo


def _number(text: str) -> object:
    try:
        return float(text)
    except ValueError:
        return text


def _changed(limits: Limits, changes: dict[str, object] | dict[str, float]) -> Limits:
    """Give a copy of `limits` with some fields changed, after checking names and values."""
    for name, value in changes.items():
        check_choice("limit", name, [field.name for field in fields(Limits)])
        if not (isinstance(value, Real) and 1 <= float(value) < math.inf):
            raise Error(f"The limit {name} must be a finite number of at least 1, not {value!r}.")
        limits = replace(limits, **{name: int(float(value))})
    return limits
