"""Translating Resize and Upsample, whose many modes are ways of placing the new pixels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qlab import Array, current_limits
from qlab_onnx.names import EIGHT_BIT
from qlab_onnx.read.translation import NotYetKnownError, Translation, Translator, UnsupportedError

# qlab's name for each pair of ONNX's coordinates and its rounding to the nearest pixel.
_NEAREST = {
    ("asymmetric", "floor"): "asymmetric",
    ("half_pixel", "round_prefer_ceil"): "half_pixel",
    ("tf_half_pixel_for_nn", "floor"): "half_pixel",
    ("align_corners", "round_prefer_ceil"): "align_corners",
}
# Where the new pixel i lies among the old ones, from (i, zoom, old length, new length).
_PLACES: dict[str, Callable[..., Any]] = {
    "half_pixel": lambda i, zoom, old, new: (i + 0.5) / zoom - 0.5,
    "pytorch_half_pixel": lambda i, zoom, old, new: ((i + 0.5) / zoom - 0.5) * (new > 1),
    "align_corners": lambda i, zoom, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, zoom, old, new: i / zoom,
    "tf_half_pixel_for_nn": lambda i, zoom, old, new: (i + 0.5) / zoom,
}
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _resize(t: Translation) -> None:
    mode = t.require("mode", "nearest", "linear", "cubic")
    is_linear = mode == "linear"
    t.require("keep_aspect_ratio_policy", "stretch")
    is_smoothed = t.require("antialias", 0, *([] if mode == "nearest" else [1]))
    changes = _changes(t)
    places = None if mode == "cubic" or is_smoothed else _standard_places(t, is_linear, changes)
    if places is None:
        return _pick_nearest(t, changes) if mode == "nearest" else _interpolate(t, changes)
    t.is_qlinear = is_linear and t.tensors[t.inputs[0]].type_name in EIGHT_BIT
    return t.result(
        "resize_bilinear" if is_linear else "resize_nearest",
        t.inputs[0],
        t.constant([changes[axis][0] if axis in changes else t.size(axis) for axis in (2, 3)]),
        align_corners=places == "align_corners",
        half_pixel_centers=places == "half_pixel",
        layout="NCHW",
    )


def _changes(t: Translation) -> dict[int, tuple[int, Any]]:
    """Give each axis that may change, with its new length, and its zoom if the file states that."""
    rank = len(t.shape())
    axes = [range(rank)[axis] for axis in t.attr("axes", range(rank))]
    if t.name(3) and (sizes := t.partly_known(3)).size:
        old = t.tensors[t.inputs[0]].symbolic_shape or ()
        pairs = [(a, new) for a, new in zip(axes, sizes.tolist(), strict=True) if new != old[a]]
        if not all(isinstance(new, int) for _, new in pairs):
            raise NotYetKnownError
        # Exporters write the batch size and the channels of their example as constants.
        return {a: (new, None) for a, new in pairs if a > 1 or isinstance(old[a], int)}
    place = 1 if t.opset < 11 or t.kind == "Upsample" else 2
    zooms = t.required_value(place, "scales").astype(np.float32)
    pairs = [(axis, zoom) for axis, zoom in zip(axes, zooms, strict=True) if zoom != 1]
    return {axis: (int(zoom * np.float32(t.size(axis))), zoom) for axis, zoom in pairs}


def _modes(t: Translation, shrinks: bool) -> tuple[str, str]:
    """Give ONNX's names for the coordinates, and for the rounding to the nearest pixel."""
    if t.opset < 11 or t.kind == "Upsample":  # the documents are silent, so as in ONNX Runtime
        return "asymmetric", "ceil" if shrinks else "floor"
    return (
        t.require("coordinate_transformation_mode", *_PLACES),
        t.require("nearest_mode", *_ROUNDINGS),
    )


def _standard_places(
    t: Translation, is_linear: bool, changes: dict[int, tuple[int, Any]]
) -> str | None:
    """Say how qlab's resize ops would place the new pixels, if they can do as the node does."""
    zooms = [(axis, new, zoom) for axis, (new, zoom) in changes.items() if zoom is not None]
    places, rounding = _modes(t, shrinks=any(zoom < 1 for *_, zoom in zooms))
    is_whole = all(np.float32(new / t.size(axis)) == zoom for axis, new, zoom in zooms)
    if not (len(t.shape()) == 4 and changes.keys() <= {2, 3} and is_whole):
        return None
    lengths = [new for new, _ in changes.values()]
    if places == "pytorch_half_pixel" and 1 not in lengths:  # it differs only for a single pixel
        places = "half_pixel"
    if is_linear:
        return places if places in _NEAREST.values() else None
    # If each pixel becomes a whole number of pixels, none lies midway between two.
    if (places, rounding) == ("half_pixel", "round_prefer_floor") and not any(
        new % t.size(axis) for axis, (new, _) in changes.items()
    ):
        rounding = "round_prefer_ceil"
    return _NEAREST.get((places, rounding))


def _pick_nearest(t: Translation, changes: dict[int, tuple[int, Any]]) -> None:
    """Any nearest resize is a gather along each axis, at places that are known in advance."""
    x = t.inputs[0]
    for axis, (new, stated_zoom) in changes.items():
        exact, zoom = _new_places(t, axis, new, stated_zoom)
        _, rounding = _modes(t, shrinks=zoom < 1)
        nearest = np.clip(_ROUNDINGS[rounding](exact), 0, t.size(axis) - 1)
        x = t.step("gather", x, t.constant(nearest), axis=axis)
    t.result("identity", x)


def _new_places(t: Translation, axis: int, new: int, stated_zoom: Any) -> tuple[Array, Any]:
    """Give the place of each new pixel among the old ones along an axis, and the zoom."""
    current_limits().check_array([new], 8, "its table of source pixels")
    old = t.size(axis)
    zoom = np.divide(new, old, dtype=np.float32) if stated_zoom is None else stated_zoom
    places, _ = _modes(t, shrinks=zoom < 1)
    return _PLACES[places](np.arange(new, dtype=np.float32), zoom, old, new), zoom


def _interpolate(t: Translation, changes: dict[int, tuple[int, Any]]) -> None:
    """Along each axis, gather the old pixels around each new one, weigh them and add them up."""
    x, dtype = t.inputs[0], t.tensors[t.inputs[0]].dtype
    if dtype is None or dtype.kind != "f":
        raise UnsupportedError("on integers, only a linear resize to a whole image is implemented")
    for axis, (new, stated_zoom) in changes.items():
        exact, zoom = _new_places(t, axis, new, stated_zoom)
        is_whole = np.float32(new / t.size(axis)) == zoom
        if not is_whole and _modes(t, shrinks=False)[0] == "align_corners":
            raise UnsupportedError("runtimes disagree on align_corners where a length is not whole")
        sources, weights = _taps(t, exact, zoom, t.size(axis))
        weights = weights.reshape(*weights.shape, *[1] * (len(t.shape()) - 1 - axis))
        around = t.step("gather", x, t.constant(sources), axis=axis)
        weighted = t.step("mul", around, t.constant(weights, dtype))
        x = t.step("reduce_sum", weighted, t.constant([axis + 1]), keep_dims=False)
    t.result("identity", x)


def _taps(t: Translation, places: Array, zoom: Any, old: int) -> tuple[Array, Array]:
    """Give, for each new pixel, a row of old pixels and a row of weights that add up to 1.

    A weight falls off with distance: in a straight line to 0 at one pixel, or along Keys' cubic to
    0 at two. With `antialias`, that curve is widened by as much as the image shrinks.
    """
    is_cubic, a = t.attr("mode") == "cubic", t.attr("cubic_coeff_a", -0.75)
    narrowing = min(float(zoom), 1) if t.attr("antialias") else 1
    reach = math.ceil((2 if is_cubic else 1) / narrowing)
    current_limits().check_array([len(places), 2 * reach], 8, "its table of source pixels")
    sources = np.floor(places)[:, None] + np.arange(1 - reach, 1 + reach)
    d = np.abs(sources - places[:, None]) * narrowing
    if is_cubic:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weights = np.select([d < 1, d < 2], [near, far])
    else:
        weights = np.maximum(1 - d, 0)
    if t.attr("exclude_outside"):  # else the pixels at the edge stand for those beyond it
        weights = weights * ((sources >= 0) & (sources < old))
    return np.clip(sources, 0, old - 1), weights / weights.sum(1, keepdims=True)


TRANSLATORS: dict[str, Translator] = dict.fromkeys(("Resize", "Upsample"), _resize)
