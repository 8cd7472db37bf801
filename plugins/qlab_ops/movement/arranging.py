"""Ops that reorder, repeat or pad a tensor's values."""

import math
import operator
from typing import Any

import numpy as np

from qlab import Array, Attr, Input, current_limits
from qlab_ops.movement.moves import Move, is_shape_only
from qlab_ops.shared.signatures import FLAG, integers, steered_by, whole_number


def _identity(x: Array) -> Array:
    """Gives its input. For `densify`, a sparse constant is already dense once it is loaded."""
    return x


def _squeeze(x: Array, *, axes: tuple[int, ...]) -> Array:
    """Drops the given axes of size 1, or all of them."""
    return np.squeeze(x, axes or None)


def _expand_dims(x: Array, axis: Array) -> Array:
    """Adds axes of size 1."""
    return np.expand_dims(x, tuple(axis.ravel().tolist()))


def _transpose(x: Array, order: Array) -> Array:
    """Reorders the axes."""
    return x.transpose(order.tolist())


def _reverse(x: Array, axes: Array) -> Array:
    """Reverses some axes."""
    return np.flip(x, axes.tolist())


def _pack(*parts: Array, axis: int) -> Array:
    """Stacks tensors along a new axis."""
    if is_shape_only(parts[0]) and len({part.shape for part in parts}) == 1:
        return np.moveaxis(np.empty((len(parts), *parts[0].shape), parts[0].dtype), 0, axis)
    return np.stack(parts, axis)


def _tile(x: Array, multiples: Array) -> Array:
    """Repeats a tensor along each axis."""
    if multiples.shape != (x.ndim,):
        raise ValueError("it needs one multiple for each axis")
    if is_shape_only(x):
        return np.empty([*map(operator.mul, x.shape, multiples.tolist())], x.dtype)
    return np.tile(x, multiples.tolist())


def _broadcast_to(x: Array, shape: Array, *, both_ways: bool) -> Array:
    """Repeats axes of size 1 to fill a shape. With `both_ways`, a 1 in it keeps a size of x."""
    sizes = shape.tolist()
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, sizes) if both_ways else sizes)


def _fill(shape: Array, value: Array) -> Array:
    """Gives a tensor that holds one value everywhere."""
    return np.broadcast_to(value.reshape(()), shape.tolist())


def _padded_shape(x: Array, paddings: Array) -> list[int]:
    if paddings.shape != (x.ndim, 2) or paddings.min(initial=0) < 0:
        raise ValueError("it needs two paddings of 0 or more for each axis")
    return [size + sum(ends) for size, ends in zip(x.shape, paddings.tolist(), strict=True)]


def _padv2(x: Array, paddings: Array, value: Any) -> Array:
    """Pads each axis, before and after, with a given value."""
    shape, value = _padded_shape(x, paddings), np.reshape(value, ())
    if is_shape_only(x):
        return np.empty(shape, x.dtype)
    padded = np.full(shape, value, x.dtype)
    padded[tuple(map(slice, paddings[:, 0], paddings[:, 0] + x.shape))] = x
    return padded


def _pad(x: Array, paddings: Array, *, zero: Any) -> Array:
    """Pads each axis, before and after, with real zero."""
    return _padv2(x, paddings, zero)


def _mirror_pad(x: Array, paddings: Array, *, mode: Any) -> Array:
    """Pads each axis with its own values, in one of the modes of `numpy.pad`."""
    shape = _padded_shape(x, paddings)
    if is_shape_only(x):
        return np.empty(shape, x.dtype)
    current_limits().check_array([max(shape, default=0)], 8, "the places that it reads")
    for axis, (size, widths) in enumerate(zip(x.shape, paddings.tolist(), strict=True)):
        x = np.take(x, np.pad(np.arange(size), widths, mode), axis)
    return x


def _depth_to_space(x: Array, *, block: int, order: str) -> Array:
    """Spreads each pixel's channels over a square of pixels. "DCR" and "CRD" are ONNX's orders."""
    if order != "NHWC":
        last = np.moveaxis(x, 1, -1)
        if order == "CRD":
            parts = last.reshape(*last.shape[:3], last.shape[3] // block**2, block**2)
            last = parts.swapaxes(3, 4).reshape(last.shape)
        return np.moveaxis(_depth_to_space(last, block=block, order="NHWC"), -1, 1)
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height, width, block, block, channels // block**2)
    return squares.swapaxes(2, 3).reshape(batch, height * block, width * block, squares.shape[-1])


def _space_to_depth(x: Array, *, block: int, order: str) -> Array:
    """Gathers each square of pixels into one pixel's channels. "DCR" is ONNX's order."""
    if order != "NHWC":
        return np.moveaxis(_space_to_depth(np.moveaxis(x, 1, -1), block=block, order="NHWC"), -1, 1)
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height // block, block, width // block, block, channels)
    return squares.swapaxes(2, 3).reshape(*squares.shape[:2], width // block, channels * block**2)


def _space_to_batch(x: Array, block: Array, paddings: Array, *, zero: Any) -> Array:
    """Pads an image, and gives each position within a block of pixels as a sample of its own."""
    steps = block.tolist()
    padded = _pad(x, np.pad(paddings, ((1, x.ndim - 1 - len(steps)), (0, 0))), zero=zero)
    if min(steps) < 1 or any(np.remainder(padded.shape[1 : 1 + len(steps)], steps)):
        raise ValueError(f"blocks of {steps} do not fill the padded shape {padded.shape}")
    # Each axis becomes two: which block, and where in it. The latter then go in front of the batch.
    sides, rest = padded.shape[1 : 1 + len(steps)], padded.shape[1 + len(steps) :]
    counts = [side // step for side, step in zip(sides, steps, strict=True)]
    blocks = padded.reshape(len(x), *_interleaved(counts, steps), *rest)
    by_place = np.moveaxis(blocks, range(2, 2 * len(steps) + 1, 2), range(len(steps)))
    return by_place.reshape(len(x) * math.prod(steps), *counts, *rest)


def _batch_to_space(x: Array, block: Array, crops: Array) -> Any:
    """Undoes `space_to_batch`."""
    steps = block.tolist()
    if min(steps) < 1 or len(x) % math.prod(steps):
        raise ValueError(f"its samples do not fill blocks of {steps}")
    batch = len(x) // math.prod(steps)
    counts, rest = x.shape[1 : 1 + len(steps)], x.shape[1 + len(steps) :]
    by_place = x.reshape(*steps, batch, *counts, *rest)
    blocks = np.moveaxis(by_place, range(len(steps)), range(2, 2 * len(steps) + 1, 2))
    image = blocks.reshape(batch, *map(operator.mul, counts, steps), *rest)
    if crops.shape != (len(steps), 2) or crops.min() < 0:
        raise ValueError("it needs two crops of 0 or more for each axis of the block")
    return image[:, *(slice(first, -last or None) for first, last in crops.tolist())]


def _interleaved(counts: list[int], steps: list[int]) -> list[int]:
    return [size for pair in zip(counts, steps, strict=True) for size in pair]


_BLOCK = {"block": whole_number(2)}
_MOVES = (
    Move("densify", _identity),
    Move("identity", _identity),
    Move("squeeze", _squeeze, attrs={"axes": Attr((), convert=integers)}),
    Move("expand_dims", _expand_dims, steered_by("axis")),
    Move("transpose", _transpose, steered_by("order")),
    Move("reverse", _reverse, steered_by("axes")),
    Move("pack", _pack, (Input("parts", repeats=True),), {"axis": whole_number(0)}),
    Move("tile", _tile, steered_by("multiples")),
    Move("broadcast_to", _broadcast_to, steered_by("shape"), {"both_ways": FLAG}),
    Move("fill", _fill, (Input("shape", "setting"), Input("value"))),
    Move("pad", _pad, steered_by("paddings"), pads=True),
    Move("padv2", _padv2, (*steered_by("paddings"), Input("value"))),
    Move(
        "mirror_pad",
        _mirror_pad,
        steered_by("paddings"),
        {"mode": Attr("reflect", ("reflect", "symmetric", "edge", "wrap"))},
    ),
    Move(
        "depth_to_space",
        _depth_to_space,
        attrs={**_BLOCK, "order": Attr("NHWC", ("NHWC", "DCR", "CRD"))},
    ),
    Move(
        "space_to_depth", _space_to_depth, attrs={**_BLOCK, "order": Attr("NHWC", ("NHWC", "DCR"))}
    ),
    Move("space_to_batch", _space_to_batch, steered_by("block", "paddings"), pads=True),
    Move("batch_to_space", _batch_to_space, steered_by("block", "crops")),
)
OPS = tuple(move.definition for move in _MOVES)
KERNELS = tuple(move.kernel for move in _MOVES)
