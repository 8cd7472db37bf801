"""Resizing an image. On integers it works on raw codes and, like LiteRT, never rescales."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from qlab import (
    Array,
    Declined,
    Error,
    Kernel,
    Method,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Tensor,
    Watch,
    current_limits,
)
from qlab.quant import DType, round_to_whole, shift_half_away
from qlab_ops.shared.guards import CODES, FLOATS, output_clamp, require_movable, require_type
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG, LAYOUT, check_rank, steered_by

_FRACTION_BITS = 10

Taps = tuple[tuple[Array, Array], tuple[Array, Array]]
"""Along one axis: the nearest source pixel on each side of each new one, with its weight."""


def _shape(node: Node, x: Operand, size: Operand) -> Shape:
    check_rank(x, "input", "batch", "height", "width", "channels")
    if len(sizes := size.integers()) != 2 or min(*sizes, *x.shape[1:3]) < 1:
        raise Error(f"It cannot resize {x.shape} to the height and width {sizes}.")
    return (x.shape[0], *sizes, x.shape[3])


def _bilinear_type(
    node: Node, inputs: Sequence[DType | None], outputs: Sequence[Tensor]
) -> DType | None:
    # TOCO resized floats only. Today's files resize codes too, and say so with parameters.
    return inputs[0] if outputs[0].quant else np.dtype(np.float32)


def _spans(old: int, new: int, attrs: Mapping[str, Any]) -> tuple[int, int]:
    """Give two lengths whose ratio is the distance between new pixels, in old ones."""
    return (old - 1, new - 1) if attrs["align_corners"] and new > 1 else (old, new)


def check_tables(site: Site) -> None:
    """Each new row and column gets an entry in some tables, however few channels there are."""
    current_limits().check_array([max(site.output.shape[1:3])], 32, "its tables of source pixels")


def _centres(old: int, new: int, attrs: Mapping[str, Any]) -> Array:
    step = np.divide(*_spans(old, new, attrs), dtype=np.float32)
    return np.asarray((np.arange(new, dtype=np.float32) + 0.5 * attrs["half_pixel_centers"]) * step)


def _float_taps(old: int, new: int, attrs: Mapping[str, Any]) -> Taps:
    places = _centres(old, new, attrs) - 0.5 * attrs["half_pixel_centers"]
    low, high = (np.clip(f(places), 0, old - 1) for f in (np.floor, np.ceil))
    return (low.astype(np.intp), 1 - (places - low)), (high.astype(np.intp), places - low)


def _fixed_point_taps(old: int, new: int, attrs: Mapping[str, Any]) -> Taps:
    one, (above, below) = 1 << _FRACTION_BITS, _spans(old, new, attrs)
    step = (one * above + below // 2) // below
    places = np.arange(new) * step + (step // 2 - one // 2) * attrs["half_pixel_centers"]
    low, high = (np.clip(p // one, 0, old - 1) for p in (places, places + one - 1))
    return (low, one - (places - low * one)), (high, places - low * one)


def _blend(site: Site, x: Operand, make_taps: Callable[..., Taps]) -> Callable[..., Array]:
    require_movable(site, x)
    check_tables(site)
    rows, columns = (make_taps(x.shape[a], site.output.shape[a], site.attrs) for a in (1, 2))

    def blend(watch: Watch, x: Array) -> Array:
        total: Any = 0
        for across, (xs, x_weights) in zip(("left", "right"), columns, strict=True):
            for down, (ys, y_weights) in zip(("upper", "lower"), rows, strict=True):
                corner = watch(f"{down} {across} pixel", x[:, ys[:, np.newaxis], xs])
                y_weight = watch("its row's weight", y_weights[:, np.newaxis, np.newaxis])
                total = total + corner * y_weight * watch(
                    "its column's weight", x_weights[:, np.newaxis]
                )
        return np.asarray(total)

    return blend


def prepare_float_bilinear(site: Site, x: Operand, size: Operand) -> Plan:
    """Weigh the four nearest pixels. Matches LiteRT to rounding error."""
    require_type(x, "input", FLOATS)
    blend = _blend(site, x, _float_taps)
    return Plan(lambda x, _: blend(Watch(), x), (0,))


def prepare_integer_bilinear(site: Site, x: Operand, size: Operand) -> Plan:
    """Weigh the four nearest codes, in float32 or with 10-bit weights. Matches LiteRT exactly."""
    require_type(x, "input", CODES)
    in_float = site.rounding.method == Method.FLOAT32
    blend = _blend(site, x, _float_taps if in_float else _fixed_point_taps)

    def unclamped(watch: Watch, x: Array, size: Array) -> Array:
        if in_float:
            total = watch("their weighted sum", blend(watch, x))
            return watch("plus a half, cut off", (total + 0.5).astype(np.int64))
        total = watch("accumulator", blend(watch, x))
        return watch("divided by 2^20, ties away", shift_half_away(total, 2 * _FRACTION_BITS))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=(0,))


def prepare_nearest(site: Site, x: Operand, size: Operand) -> Plan:
    """Copy the nearest pixel. Matches LiteRT exactly."""
    require_movable(site, x)
    if x.dtype.kind not in "iuf":
        raise Declined(f"the input is {x.type_name}, not real numbers")
    check_tables(site)
    mode = "half-away" if site.attrs["align_corners"] else "floor"
    rows, columns = (
        np.minimum(round_to_whole(_centres(old, new, site.attrs), mode), old - 1).astype(np.intp)
        for old, new in zip(x.shape[1:3], site.output.shape[1:3], strict=True)
    )

    def unclamped(watch: Watch, x: Array, size: Array) -> Array:
        watch("the nearest row", rows[:, np.newaxis, np.newaxis])
        watch("the nearest column", columns[:, np.newaxis])
        return watch("copied", x[:, rows[:, np.newaxis], columns])

    if x.dtype.kind == "f":
        return Plan(lambda x, size: unclamped(Watch(), x, size), (0,))
    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=(0,))


def _resize(op: str, summary: str, **traits: Any) -> OpDef:
    attrs = {"align_corners": FLAG, "half_pixel_centers": FLAG, "layout": LAYOUT}
    return OpDef(
        op,
        summary,
        steered_by("size"),
        attrs=attrs,
        shapes=_shape,
        keeps_quantization=True,
        **traits,
    )


OPS = (
    _resize("resize_bilinear", "Resizes an image by linear interpolation.", types=_bilinear_type),
    _resize("resize_nearest", "Resizes an image by copying pixels.", types=FIRST_TYPE),
)
KERNELS = (
    Kernel("resize_bilinear", prepare_integer_bilinear),
    Kernel("resize_bilinear", prepare_float_bilinear),
    Kernel("resize_nearest", prepare_nearest),
)
