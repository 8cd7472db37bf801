"""One gradient for all ops that only move values: each dy goes back to where its y came from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qlab import Array, Gradient


def moved(dy: Any, *inputs: Any, forward: Callable[..., Any]) -> Any:
    """y = some of the inputs' values, in another order.

    To learn which, number the values from 1, and let the op move the numbers. Padding gives 0.
    A value that was copied to several places gets the sum of their gradients.
    """
    numbers, count = {}, 0
    for position, x in enumerate(inputs):
        if x is not None and x.dtype.kind == "f":  # the others steer
            numbers[position] = np.arange(count + 1, count + 1 + x.size).reshape(x.shape)
            count += x.size
    sources = forward(
        *(numbers[i].astype(float) if i in numbers else x for i, x in enumerate(inputs))
    )
    totals = np.bincount(_flat(sources).astype(np.intp), _flat(dy), minlength=count + 1)
    return tuple(totals[numbers[i]] if i in numbers else None for i in range(len(inputs)))


def _flat(outputs: Any) -> Array:
    several = outputs if isinstance(outputs, tuple | list) else [outputs]
    return np.concatenate([np.ravel(each) for each in several])


def reshaped(dy: Array, x: Array, *settings: Any) -> Any:
    """y = the values of x in the same order, perhaps in another shape."""
    return dy.reshape(x.shape)


_RESHAPES = ("expand_dims", "identity", "reshape", "squeeze")
_MOVES = (
    *("batch_to_space", "broadcast_to", "concat", "depth_to_space", "fill"),
    *("gather", "gather_elements", "gather_nd"),
    *("mirror_pad", "pack", "pad", "padv2", "resize_nearest", "reverse", "select", "select_v1"),
    *("slice", "space_to_batch", "space_to_depth", "split", "split_v", "strided_slice", "tile"),
    *("transpose", "unpack"),
)
GRADIENTS = (*(Gradient(op, reshaped) for op in _RESHAPES), *(Gradient(op, moved) for op in _MOVES))
