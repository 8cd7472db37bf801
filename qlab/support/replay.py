"""Going through an iterator more than once, without holding its items in memory."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from qlab.support.errors import Error
from qlab.support.frozen import array_of_numbers


def replayable(data: Any) -> Any:
    """Make data that can be read only once, such as a generator, readable many times.

    An iterator's items are copied to a temporary file. Anything else is given back as it is.
    """
    return _Replay(data) if isinstance(data, Iterator) else data


class _Replay:
    """Items in a temporary file, which has no name, and goes when this object does."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for item in items:
            try:
                _Pickler(self._file, pickle.HIGHEST_PROTOCOL).dump(item)
                self._file.flush()
            except (OSError, pickle.PicklingError, TypeError, AttributeError) as problem:
                raise Error(
                    f"The data is needed twice, and cannot be kept in a temporary file: {problem}. "
                    "In place of the iterator, pass a function that makes it."
                ) from None
        self._end = self._file.tell()

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self._end:
            self._file.seek(position)
            item = pickle.load(self._file)  # nobody else can have written to this file
            position = self._file.tell()
            yield item


class _Pickler(pickle.Pickler):
    """Pickles a PyTorch tensor as a NumPy array of just its own values."""

    def reducer_override(self, value: Any) -> Any:
        # A PyTorch tensor that is a slice would take all of its data set along.
        if hasattr(type(value), "detach"):
            return np.asarray, (array_of_numbers(value, "The data"),)
        return NotImplemented
