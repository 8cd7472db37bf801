"""Ops that pick some of a tensor's values."""

import math
from typing import Any

import numpy as np

from qlab import Array, Input
from qlab_ops.movement.moves import Move, is_shape_only
from qlab_ops.shared.signatures import FLAG, steered_by, whole_number


def _slice(x: Array, begin: Array, size: Array) -> Any:
    """Cuts out a block. A size of -1 reaches to the end."""
    slices = []
    for start, count, length in zip(begin.tolist(), size.tolist(), x.shape, strict=True):
        stop = length if count == -1 else start + count
        if not 0 <= start <= stop <= length:
            raise ValueError(f"{start} to {stop} is not within an axis of size {length}")
        slices.append(slice(start, stop))
    return x[tuple(slices)]


def _strided_slice(
    x: Array, begin: Array, end: Array, strides: Array, *, offset: bool, **masks: int
) -> Any:
    """Indexes as Python does. Bit i of a mask changes the meaning of entry i."""
    entries: list[Any] = []
    lengths: list[Any] = []  # with `offset`, an end counts from its start, so it is cut afterwards
    for i, (start, stop, step) in enumerate(
        zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)
    ):
        flags = {name for name, mask in masks.items() if mask >> i & 1}
        first = None if "begin_mask" in flags else start
        if "ellipsis_mask" in flags:
            entries.append(...)
            lengths.append(...)
        elif "new_axis_mask" in flags:
            entries.append(np.newaxis)
            lengths.append(slice(None))
        elif "shrink_axis_mask" in flags:
            entries.append(first or 0)
        elif offset:  # LiteRT ignores `end_mask` here
            entries.append(slice(first, None, step))
            lengths.append(slice(len(range(0, stop, step))))
        else:
            entries.append(slice(first, None if "end_mask" in flags else stop, step))
    return x[tuple(entries)][tuple(lengths)] if offset else x[tuple(entries)]


def _split(axis: Array, x: Array, *, parts: int) -> list[Array]:
    """Cuts a tensor into equal parts."""
    return np.split(x, parts, axis.item())


def _split_v(x: Array, sizes: Array, axis: Array, *, parts: int) -> list[Array]:
    """Cuts a tensor into parts of given sizes, of which one may be -1."""
    length = x.shape[axis.item()]
    given = sizes.tolist()
    filled = [length - sum(given) - 1 if size == -1 else size for size in given]
    if len(given) != parts:
        raise ValueError(f"there are {len(given)} sizes for {parts} outputs")
    if sum(filled) != length or min(filled) < 0:
        raise ValueError(f"the sizes {given} do not add up to {length}")
    return np.split(x, np.cumsum(filled)[:-1], axis.item())


def _unpack(x: Array, *, axis: int, parts: int) -> list[Array]:
    """Gives each slice along an axis as an output of its own."""
    if x.shape[axis] != parts:
        raise ValueError(f"there are {x.shape[axis]} slices for {parts} outputs")
    return list(np.moveaxis(x, axis, 0))


def _not_negative(indices: Array) -> Array:
    # NumPy would count from the end. LiteRT refuses.
    if indices.min(initial=0) < 0:
        raise ValueError(f"the index {indices.min()} is negative")
    return indices


def _gather(x: Array, indices: Array, *, axis: int, batch_dims: int, from_end: bool = False) -> Any:
    """Picks slices along an axis by index. The first `batch_dims` axes of both run together."""
    axis = range(x.ndim)[axis]
    batch_dims += indices.ndim if batch_dims < 0 else 0
    if not 0 <= batch_dims <= axis:
        raise ValueError(f"it cannot have {batch_dims} batch axes in front of axis {axis}")
    batch = x.shape[:batch_dims]
    if indices.shape[:batch_dims] != batch:
        raise ValueError("their batch axes differ")
    if is_shape_only(x):
        shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
        return np.empty(shape, x.dtype)
    if batch_dims == 0:
        return np.take(x, indices if from_end else _not_negative(indices), axis)
    # The batch axes and the picked axis become one, on which each sample has its own start.
    count, length, inner = math.prod(batch), x.shape[axis], indices.shape[batch_dims:]
    if _not_negative(indices).max(initial=-1) >= length:
        raise ValueError(f"the index {indices.max()} is not within an axis of size {length}")
    before, after = x.shape[batch_dims:axis], x.shape[axis + 1 :]
    rows = np.moveaxis(x, axis, batch_dims).reshape(count * length, *before, *after)
    starts = (np.arange(count) * length).reshape(*batch, *[1] * len(inner))
    picked = np.take(rows, starts + indices, 0)
    places = np.arange(batch_dims, indices.ndim)
    return np.moveaxis(picked, places.tolist(), (places + len(before)).tolist())


def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0, from_end: bool = False) -> Any:
    """Picks slices by coordinates, which run along the last axis of `indices`."""
    if not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"their first {batch_dims} axes are not batch axes of both")
    if not 0 < (count := indices.shape[-1]) <= x.ndim - batch_dims:
        raise ValueError(f"each index must have from 1 to {x.ndim - batch_dims} coordinates")
    if is_shape_only(x):
        return np.empty((*indices.shape[:-1], *x.shape[batch_dims + count :]), x.dtype)
    samples = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[*samples, *np.moveaxis(indices if from_end else _not_negative(indices), -1, 0)]


def places_along(indices: Array, axis: int) -> tuple[Array, ...]:
    """Give the coordinates that each index stands for: its own, but for the one along `axis`."""
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return tuple(coordinates)


def _gather_elements(x: Array, indices: Array, *, axis: int) -> Any:
    """Picks one value for each index. Along axis 1, y[i, j] = x[i, indices[i, j]]."""
    if indices.ndim != x.ndim or not -x.ndim <= axis < x.ndim:
        raise ValueError(f"they must have equally many axes, of which one is {axis}")
    return np.empty(indices.shape, x.dtype) if is_shape_only(x) else x[places_along(indices, axis)]


_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_PARTS, _INDEXED = {"parts": whole_number(2)}, (Input("x"), Input("indices", "index"))


def _one_per_part(attrs: Any) -> int:
    return int(attrs["parts"])


_MOVES = (
    Move("slice", _slice, steered_by("begin", "size")),
    Move(
        "strided_slice",
        _strided_slice,
        steered_by("begin", "end", "strides"),
        {"offset": FLAG, **dict.fromkeys(_MASKS, whole_number(0))},
    ),
    Move("split", _split, (Input("axis", "setting"), Input("x")), _PARTS, _one_per_part),
    Move("split_v", _split_v, steered_by("sizes", "axis"), _PARTS, _one_per_part),
    Move("unpack", _unpack, attrs={"axis": whole_number(0), **_PARTS}, outputs=_one_per_part),
    Move(
        "gather",
        _gather,
        _INDEXED,
        {"axis": whole_number(0), "batch_dims": whole_number(0), "from_end": FLAG},
    ),
    Move("gather_nd", _gather_nd, _INDEXED, {"batch_dims": whole_number(0), "from_end": FLAG}),
    Move("gather_elements", _gather_elements, _INDEXED, {"axis": whole_number(0)}),
)
OPS = tuple(move.definition for move in _MOVES)
KERNELS = tuple(move.kernel for move in _MOVES)
