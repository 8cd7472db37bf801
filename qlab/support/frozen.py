"""Read-only arrays and mappings, so that running a cell twice gives the same answer."""

import mmap
import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from qlab.support.errors import Error, unknown

Array: TypeAlias = NDArray[Any]
Value = TypeVar("Value")


def frozen_array(values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Give a read-only array, copying only if somebody else could still write to it."""
    array = np.asarray(values, dtype)
    if _can_change(array):
        array = array.copy()
        array.flags.writeable = False
    return array


def array_of_numbers(value: Any, what: str) -> Array:
    """Convert a number, a list, an array or a PyTorch tensor to a NumPy array.

    Text and ragged lists raise an `Error`, whose message calls the value `what`.
    """
    if isinstance(value, str | os.PathLike):
        raise Error(
            f"{what} must be numbers, not text. qlab.load_data(path, graph) reads a file, "
            "and qlab.stream_data a large folder."
        )
    try:
        if hasattr(value, "detach"):  # it may record gradients, lie on a GPU, or be bfloat16
            value = value.detach().cpu()
            value = value.float() if str(value.dtype).endswith("bfloat16") else value
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as problem:
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        hint = " If it is a pair of inputs and labels, leave the labels out." if is_pair else ""
        raise Error(f"{what} is no rectangular array: {problem}{hint}") from None
    if _is_small_float(array):
        return array.astype(np.float32)  # which holds each of them exactly
    name = array.dtype.type.__name__
    if name in ("int2", "int4", "uint2", "uint4"):  # ml_dtypes' types; qlab uses bytes
        return array.astype(f"{name[:-1]}8")
    if array.dtype.kind not in "biufc":
        raise Error(f"{what} must hold numbers, not {array.dtype}.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _is_small_float(array: Array) -> bool:
    return array.dtype.type.__module__ == "ml_dtypes" and "float" in array.dtype.name


def read_only_view(values: ArrayLike) -> Array:
    """Give a view that cannot be written through. The array behind it stays as it is."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


def _can_change(array: Array) -> bool:
    """Tell whether an array, or any array or buffer of which it is a view, can be written to."""
    view: object = array
    while isinstance(view, np.ndarray):
        if view.flags.writeable:
            return True
        view = view.base
    if isinstance(owner := owner_of(array), mmap.mmap):
        return not memoryview(owner).readonly
    return not isinstance(owner, np.ndarray | bytes)


def owner_of(array: object) -> object:
    """Give the array or the buffer whose memory an array is a view of. That may be itself."""
    while True:
        if isinstance(array, np.ndarray) and array.base is not None:
            array = array.base
        elif isinstance(array, memoryview):
            array = array.obj
        else:
            return array


def same_value(first: object, second: object) -> bool:
    """Compare as `==` does, but take arrays whole, and NaN as equal to itself."""
    if first is second:  # which spares reading a large model's weights
        return True
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(
            first, second, equal_nan=first.dtype.kind in "fc" or _is_small_float(first)
        )
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return False
    return bool(first == second or (first != first and second != second))


class FrozenMap(Mapping[str, Value]):
    """A mapping that cannot change, can be pickled, and helps with a misspelt key."""

    def __init__(self, items: Mapping[str, Value] | None = None, kind: str = "key") -> None:
        self._items = dict(items or {})
        self._kind = kind

    def __getitem__(self, key: str) -> Value:
        try:
            return self._items[key]
        except (KeyError, TypeError):  # a list cannot even be looked up
            raise unknown(self._kind, key, self._items) from None

    # Mapping's own `in` and `get` would build the error above only to throw it away.
    def __contains__(self, key: object) -> bool:
        return key in self._items

    def get(self, key: str, default: Any = None) -> Any:
        """Give the value for `key`, or `default`."""
        return self._items.get(key, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(same_value(self[k], other[k]) for k in self)

    def __hash__(self) -> int:
        return hash(frozenset(self._items))

    def __repr__(self) -> str:
        return repr(self._items)
