"""Quantization parameters: the code q stands for the real value scale * (q - zero_point)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qlab.quant.rounding import round_to_whole
from qlab.quant.types import code_range
from qlab.support.errors import Error, check_numbers, check_type
from qlab.support.frozen import Array, frozen_array, same_value
from qlab.support.text import number, quoted


@dataclass(frozen=True, init=False, eq=False)
class QuantParams:
    """One scale and zero point for a tensor, or one of each per channel along `axis`.

    The scale is kept as given, in float64, which is how a converter holds it. Files and runtimes
    hold a float32, so kernels read it through `scales()`.

    Unusable values, such as a scale of 0, are accepted here, so that a broken model can still be
    opened and examined. `fault()` names them, and no kernel runs on them.
    """

    scale: float | Array
    zero_point: int | Array
    axis: int | None

    def __init__(
        self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> None:
        scales, zero_points = _as_arrays(scale, zero_point)
        fields: dict[str, Any]
        if scales.size == 1:
            fields = {"scale": scales.item(), "zero_point": zero_points.item(), "axis": None}
        elif isinstance(axis, int | np.integer):
            fields = {"scale": scales, "zero_point": zero_points, "axis": int(axis)}
        else:
            raise Error(f"There are {scales.size} scales. Say which axis they run along: axis=...")
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def per_channel(self) -> bool:
        """Whether each channel has parameters of its own."""
        return self.axis is not None

    def scales(self, rank: int = 1) -> Array:
        """Give the float32 scales that a runtime sees, shaped to broadcast over `rank` axes."""
        with np.errstate(over="ignore"):
            return self._along_axis(np.asarray(self.scale, np.float32), rank)

    def zero_points(self, rank: int = 1) -> Array:
        """Give the int64 zero points, shaped to broadcast over `rank` axes."""
        return self._along_axis(np.asarray(self.zero_point, np.int64), rank)

    def _along_axis(self, values: Array, rank: int) -> Array:
        if self.axis is None or rank == 1:
            return values
        return values.reshape([-1 if axis == self.axis % rank else 1 for axis in range(rank)])

    def fault(self, dtype: DTypeLike, shape: tuple[int | None, ...] | None = None) -> str | None:
        """Say why the parameters cannot describe a tensor of this type and shape, or give None."""
        scales, zero_points = np.ravel(self.scales()), np.ravel(self.zero_point)
        if (bad := np.flatnonzero(~(np.isfinite(scales) & (scales > 0)))).size:
            scale = np.ravel(self.scale)[bad[0]]
            return f"the scale {number(scale)} is not a positive, finite float32"
        low, high = code_range(dtype)
        if (bad := np.flatnonzero((zero_points < low) | (zero_points > high))).size:
            return f"the zero point {zero_points[bad[0]]} is outside the codes {low} to {high}"
        if self.axis is None or shape is None:
            return None
        if not -len(shape) <= self.axis < len(shape) or shape[self.axis] not in (None, scales.size):
            return f"{scales.size} scales along axis {self.axis} do not fit the shape {shape}"
        return None

    def to_dict(self) -> dict[str, Any]:
        """Give the parameters as plain Python values."""
        return {
            "scale": np.asarray(self.scale).tolist(),
            "zero_point": np.asarray(self.zero_point).tolist(),
            "axis": self.axis,
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QuantParams):
            return NotImplemented
        return all(same_value(value, vars(other)[name]) for name, value in vars(self).items())

    def __hash__(self) -> int:
        return hash((self.axis, np.asarray(self.zero_point).tobytes()))

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantParams, (self.scale, self.zero_point, self.axis)  # freezes the arrays again

    def __str__(self) -> str:
        if self.axis is None:
            return f"s={number(float(self.scale))} z={self.zero_point}"
        return f"{np.size(self.scale)} scales on axis {self.axis}"

    def __repr__(self) -> str:
        if self.axis is None:
            return f"QuantParams(scale={self.scale!r}, zero_point={self.zero_point})"
        return f"QuantParams({self})"


def check_params(params: QuantParams, shape: tuple[int, ...] = ()) -> None:
    """Raise unless `params` is a `QuantParams` that broadcasts over values of this shape."""
    check_type("params", params, QuantParams, "qlab.QuantParams(scale, zero_point)")
    if params.axis is None or not shape:
        return
    if shape[params.axis % len(shape)] not in (1, np.size(params.scale)):
        raise Error(f"{params} do not fit values of the shape {shape}.")


def _as_arrays(scale: ArrayLike, zero_point: ArrayLike) -> tuple[Array, Array]:
    """Check a scale and a zero point, and give them as float64 and int64 arrays of one shape."""
    try:
        scales, zero_points = np.broadcast_arrays(np.asarray(scale, np.float64), zero_point)
        with np.errstate(invalid="ignore"):
            whole = zero_points.astype(np.int64)
    except (TypeError, ValueError, OverflowError):
        raise Error(
            "A scale and a zero point must be numbers, or lists of numbers of one length, "
            f"not {quoted(scale)} and {quoted(zero_point)}."
        ) from None
    if scales.ndim > 1 or scales.size == 0:
        raise Error(f"Give one scale, or a flat list of them, not the shape {scales.shape}.")
    if not np.array_equal(whole, zero_points):
        raise Error(f"A zero point is a code, so it must be a whole number, not {zero_point!r}.")
    return frozen_array(scales.copy()), frozen_array(whole)


def bias_scale(x: QuantParams, weights: QuantParams, dtype: DTypeLike = np.float32) -> Array:
    """Give the scale of a layer's bias, s_x * s_w: one for each scale of the weights.

    The bias is added to a sum of products of codes, and one step of that sum is worth s_x * s_w.
    Kernels take it to have this scale, whatever a file declares. `dtype` is that of the product.
    """
    return np.asarray(np.multiply(x.scales(), weights.scales(), dtype=dtype))


def bias_params(x: QuantParams, weights: QuantParams, axis: int = 0) -> QuantParams:
    """Give the parameters of a layer's bias: `bias_scale`, and the zero point 0.

    >>> bias_params(QuantParams(0.5, -128), QuantParams(0.25))
    QuantParams(scale=0.125, zero_point=0)
    """
    return QuantParams(bias_scale(x, weights), 0, axis)


def choose_params(
    low: float, high: float, dtype: DTypeLike, *, symmetric: bool = False, narrow: bool = False
) -> QuantParams:
    """Choose parameters for the real range [low, high], as TensorFlow Lite's converter does.

    The zero point is rounded to a code, so that 0.0 is exact and the range shifts by up to half a
    step. `narrow` gives up the lowest code. `symmetric` puts 0.0 on the middle code and gives it
    equally many steps on both sides.

    >>> choose_params(-1.0, 3.0, "uint8").zero_point
    64
    """
    check_numbers(low=low, high=high)
    if not (math.isfinite(high - low) and low <= 0 <= high and low < high):
        raise Error(
            f"The range [{number(low)}, {number(high)}] must be finite, not empty, and hold 0, "
            "because padding and ReLU need a code for exactly 0."
        )
    lowest, highest = code_range(dtype)
    if symmetric:
        middle = (lowest + highest + 1) // 2
        return QuantParams(max(-low, high) / (highest - middle), middle)
    lowest += narrow
    scale = (high - low) / (highest - lowest)
    # Either end gives the zero point. The one with the smaller terms has the smaller float error.
    if abs(lowest) + abs(low / scale) < abs(highest) + abs(high / scale):
        ideal = lowest - low / scale
    else:
        ideal = highest - high / scale
    return QuantParams(scale, np.clip(round_to_whole(ideal, "half-away"), lowest, highest))
