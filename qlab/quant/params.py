"""Quantization parameters: the code q stands for the real value scale * (q - zero_point)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qlab.quant.blocks import Blocks
from qlab.quant.grid import Grid, TableGrid, grid_of
from qlab.quant.number_format import NumberFormat
from qlab.quant.rounding import round_to_whole
from qlab.quant.scales import StoredScales
from qlab.quant.types import code_range
from qlab.support.errors import Error, check_numbers, check_type
from qlab.support.frozen import Array, FrozenMap, frozen_array, same_value
from qlab.support.text import counted, number, quoted


@dataclass(frozen=True, init=False, eq=False)
class QuantParams:
    """A scale and a zero point for a tensor, for each channel along `axis`, or for each block.

    The scale is kept as given, in float64, which is how a converter holds it. Files and runtimes
    hold a float32, so kernels read it through `scales()`.

    With `blocks`, the scales are a matrix with an entry for each block, and `axis` is the last axis
    that the blocks run along. Such a scale may be negative or 0, and may have an `offset`, which is
    added to the real value. Codes that `qlab.encode` made also know their `format`, which has their
    table if they need one, and how their scales are `stored`.

    Unusable values, such as a scale of 0, are accepted here, so that a broken model can still be
    opened and examined. `fault()` names them, and no kernel runs on them.
    """

    scale: float | Array
    zero_point: int | Array
    axis: int | None
    blocks: Blocks | None
    offset: Array | None
    format: NumberFormat | None
    stored: StoredScales

    def __init__(
        self,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        axis: int | None = None,
        *,
        blocks: Blocks | None = None,
        offset: ArrayLike | None = None,
        format: NumberFormat | None = None,
        stored: StoredScales | None = None,
    ) -> None:
        scales, zero_points = _as_arrays(scale, zero_point, blocks)
        fields: dict[str, Any]
        if blocks is not None:
            fields = {"scale": scales, "zero_point": zero_points, "axis": (0, *blocks.along)[-1]}
        elif scales.size == 1:
            fields = {"scale": scales.item(), "zero_point": zero_points.item(), "axis": None}
        elif isinstance(axis, int | np.integer):
            fields = {"scale": scales, "zero_point": zero_points, "axis": int(axis)}
        else:
            raise Error(f"There are {scales.size} scales. Say which axis they run along: axis=...")
        if offset is not None and (blocks is None or np.shape(offset) != scales.shape):
            raise Error("An offset needs blocks=, and a value for each scale.")
        fields |= {"blocks": blocks, "format": format}
        fields["offset"] = None if offset is None else frozen_array(offset, np.float32)
        fields["stored"] = FrozenMap({name: frozen_array(a) for name, a in (stored or {}).items()})
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def per_channel(self) -> bool:
        """Whether each channel, or each block, has parameters of its own."""
        return self.axis is not None

    @property
    def table(self) -> TableGrid | None:
        """The table in which the codes are looked up, if they are not their own levels."""
        return self.format.grid if self.format and isinstance(self.format.grid, TableGrid) else None

    def grid(self, dtype: DTypeLike) -> Grid:
        """Return the grid of codes of this type under these parameters."""
        return self.table or grid_of(dtype)

    def scales(self, rank: int = 1) -> Array:
        """Give the float32 scales that a runtime sees, shaped to broadcast over `rank` axes."""
        with np.errstate(over="ignore"):
            return self._along_axis(np.asarray(self.scale, np.float32), rank)

    def zero_points(self, rank: int = 1) -> Array:
        """Give the int64 zero points, shaped to broadcast over `rank` axes."""
        return self._along_axis(np.asarray(self.zero_point, np.int64), rank)

    def spread(self, entries: Array, shape: tuple[int, ...]) -> Array:
        """Return entries such as `scales()`, one for each scale, to broadcast over a tensor."""
        if self.blocks is None:
            return self._along_axis(entries, len(shape))
        return self.blocks.spread(entries, shape) if entries.any() else np.zeros((), entries.dtype)

    def _along_axis(self, values: Array, rank: int) -> Array:
        if self.axis is None or rank == 1:
            return values
        if self.blocks is not None:
            raise Error(f"{self} do not broadcast by themselves. Pass them through spread().")
        return values.reshape([-1 if axis == self.axis % rank else 1 for axis in range(rank)])

    def fault(self, dtype: DTypeLike, shape: tuple[int | None, ...] | None = None) -> str | None:
        """Say why the parameters cannot describe a tensor of this type and shape, or give None."""
        scales, zero_points = np.ravel(self.scales()), np.ravel(self.zero_point)
        any_sign = self.blocks is not None
        if (bad := np.flatnonzero(~(np.isfinite(scales) & (any_sign | (scales > 0))))).size:
            scale = np.ravel(self.scale)[bad[0]]
            kind = "finite" if any_sign else "positive, finite"
            return f"the scale {number(scale)} is not a {kind} float32"
        if self.offset is not None and not np.isfinite(self.offset).all():
            return "an offset is not a finite float32"
        low, high = code_range(self.table.type_name) if self.table else grid_of(dtype).bounds
        if (bad := np.flatnonzero((zero_points < low) | (zero_points > high))).size:
            return f"the zero point {zero_points[bad[0]]} is outside the codes {low} to {high}"
        if self.axis is None or shape is None:
            return None
        if self.blocks is not None:
            return (
                None
                if self._fit_blocks(self.blocks, shape)
                else f"{self} do not fit the shape {shape}"
            )
        if not -len(shape) <= self.axis < len(shape) or shape[self.axis] not in (None, scales.size):
            return f"{scales.size} scales along axis {self.axis} do not fit the shape {shape}"
        return None

    def _fit_blocks(self, blocks: Blocks, shape: tuple[int | None, ...]) -> bool:
        if not all(-len(shape) <= axis < len(shape) for axis in blocks.along):
            return False
        sizes = tuple(size for size in shape if size is not None)
        return sizes != shape or blocks.counts(sizes) == np.shape(self.scale)

    def to_dict(self) -> dict[str, Any]:
        """Give the parameters as plain Python values. Of `blocks`, only their shape is given."""
        named = {"format": self.format.name} if self.format else {}
        if self.blocks is not None:  # a model may have millions of them
            blocks = {"shape": list(self.blocks.shape), "along": list(self.blocks.along)}
            return {"scale": None, "zero_point": None, "axis": self.axis, "blocks": blocks, **named}
        return {
            "scale": np.asarray(self.scale).tolist(),
            "zero_point": np.asarray(self.zero_point).tolist(),
            "axis": self.axis,
            **named,
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QuantParams):
            return NotImplemented
        # Parameters are equal if codes mean the same under them, however they were made.
        compared = ("scale", "zero_point", "axis", "blocks", "offset", "table")
        return all(same_value(getattr(self, name), getattr(other, name)) for name in compared)

    def __hash__(self) -> int:
        return hash((self.axis, np.asarray(self.zero_point).tobytes()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (vars(self),)

    def __str__(self) -> str:
        if self.blocks is not None:
            height, width = self.blocks.shape
            size = width or "a row" if height == 1 else f"{height or 'all'} x {width or 'all'}"
            return f"{counted(np.size(self.scale), 'scale')} for blocks of {size}"
        if self.axis is None:
            return f"s={number(float(self.scale))} z={self.zero_point}"
        return f"{np.size(self.scale)} scales on axis {self.axis}"

    def __repr__(self) -> str:
        if self.axis is None:
            return f"QuantParams(scale={self.scale!r}, zero_point={self.zero_point})"
        return f"QuantParams({self})"


def _rebuilt(fields: dict[str, Any]) -> QuantParams:
    """Unpickle parameters through their constructor, which freezes the arrays again."""
    return QuantParams(**fields)


def check_params(params: QuantParams, shape: tuple[int, ...] = ()) -> None:
    """Raise unless `params` is a `QuantParams` that broadcasts over values of this shape."""
    check_type("params", params, QuantParams, "qlab.QuantParams(scale, zero_point)")
    if params.axis is None or not shape:
        return
    if params.blocks is not None:
        fits = params.blocks.counts(shape) == np.shape(params.scale)
    else:
        fits = shape[params.axis % len(shape)] in (1, np.size(params.scale))
    if not fits:
        raise Error(f"{params} do not fit values of the shape {shape}.")


def _as_arrays(
    scale: ArrayLike, zero_point: ArrayLike, blocks: Blocks | None
) -> tuple[Array, Array]:
    """Check a scale and a zero point, and give them as float64 and int64 arrays of one shape."""
    try:
        with np.errstate(invalid="ignore"):
            scales, zero_points = np.asarray(scale, np.float64), np.asarray(zero_point)
            whole = frozen_array(zero_points.astype(np.int64))
        shape = np.broadcast_shapes(scales.shape, whole.shape)
    except (TypeError, ValueError, OverflowError):
        raise Error(
            "A scale and a zero point must be numbers, or lists of numbers of one length, "
            f"not {quoted(scale)} and {quoted(zero_point)}."
        ) from None
    if blocks is not None and len(shape) != 2:
        raise Error(f"Blocks need a matrix of scales, not the shape {shape}.")
    if (blocks is None and len(shape) > 1) or 0 in shape:
        raise Error(f"Give one scale, or a flat list of them, not the shape {shape}.")
    if not np.array_equal(whole, zero_points):
        raise Error(f"A zero point is a code, so it must be a whole number, not {zero_point!r}.")
    if blocks is not None:  # there may be millions, so one zero point for all is held once
        return np.broadcast_to(frozen_array(scales), shape), np.broadcast_to(whole, shape)
    return frozen_array(np.full(shape, scales)), frozen_array(np.full(shape, whole))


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
