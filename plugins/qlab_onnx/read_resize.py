"""Translating Resize, whose many modes come down to a few ways of placing the new pixels."""

import numpy as np

from qlab_onnx.names import EIGHT_BIT
from qlab_onnx.translation import NotYetKnownError, Translation, Translator, UnsupportedError

# qlab's name for each pair of ONNX's coordinates and its rounding to the nearest pixel.
_NEAREST = {
    ("asymmetric", "floor"): "asymmetric",
    ("half_pixel", "round_prefer_ceil"): "half_pixel",
    ("tf_half_pixel_for_nn", "floor"): "half_pixel",
    ("align_corners", "round_prefer_ceil"): "align_corners",
}


def _resize(t: Translation) -> None:
    mode = t.attrs.get("mode", "nearest")
    is_plain = t.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch" and not (
        t.attrs.get("antialias") or t.attrs.get("axes")
    )
    if not (is_plain and mode in ("nearest", "linear") and len(t.shape()) == 4):
        raise UnsupportedError
    sides = _new_sides(t)
    places = _places(t, mode, sides)
    t.is_qlinear = mode == "linear" and t.tensors[t.inputs[0]].type_name in EIGHT_BIT
    t.result(
        "resize_bilinear" if mode == "linear" else "resize_nearest",
        t.inputs[0],
        t.constant(sides),
        align_corners=places == "align_corners",
        half_pixel_centers=places == "half_pixel",
        layout="NCHW",
    )


def _old_sides(t: Translation) -> list[int]:
    if None in (sides := list(t.shape()[2:])):
        raise NotYetKnownError
    return sides


def _new_sides(t: Translation) -> list[int]:
    """Give the new height and width. The samples and the channels must stay as many."""
    sizes = t.value(3)
    if sizes is not None and sizes.size:
        stays = all(old in (None, new) for old, new in zip(t.shape()[:2], sizes, strict=False))
        sides = sizes[2:]
    else:
        scales = t.value(1 if t.opset < 11 else 2)
        stays = all(scales[:2] == 1)
        sides = scales[2:] * np.array(_old_sides(t))
    if not stays or np.any(sides % 1):
        raise UnsupportedError
    return [int(side) for side in sides]


def _places(t: Translation, mode: str, sides: list[int]) -> str:
    """Say where the new pixels lie among the old ones."""
    if t.opset < 11:
        return "asymmetric"
    places = t.attrs.get("coordinate_transformation_mode", "half_pixel")
    if places == "pytorch_half_pixel" and min(sides) > 1:  # it differs only for a single pixel
        places = "half_pixel"
    if mode == "nearest":
        rounding = t.attrs.get("nearest_mode", "round_prefer_floor")
        # If each pixel becomes a whole number of pixels, none lies midway between two.
        if (places, rounding) == ("half_pixel", "round_prefer_floor") and not any(
            new % old for old, new in zip(_old_sides(t), sides, strict=True)
        ):
            rounding = "round_prefer_ceil"
        places = _NEAREST.get((places, rounding))
    if places not in _NEAREST.values():
        raise UnsupportedError
    return str(places)


TRANSLATORS: dict[str, Translator] = {"Resize": _resize}
