"""ONNX Runtime's bilinear resize, where a QOperator file feeds it codes with no conversion."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab import Array, Declined, Kernel, Method, Operand, Plan, Site, Watch
from qlab_ops.movement.resize import Taps, check_tables
from qlab_ops.shared.guards import EIGHT_BIT, output_clamp, require_movable, require_type


def _taps(old: int, new: int, attrs: Mapping[str, Any]) -> Taps:
    """Unlike LiteRT, it divides by the zoom, and gives a pixel at the edge two half weights."""
    index, half = np.arange(new, dtype=np.float32), 0.5 * attrs["half_pixel_centers"]
    places = (index + half) / np.divide(new, old, dtype=np.float32) - half
    if attrs["align_corners"]:
        places = index * (old - 1) / max(new - 1, 1)
    places = np.clip(places, 0, old - 1)
    low = np.floor(places)
    high = np.minimum(low + 1, old - 1)
    low_weight, high_weight = np.where(low == high, 0.5, [high - places, places - low])
    return (low.astype(np.intp), low_weight), (high.astype(np.intp), high_weight)


def prepare_raw_bilinear(site: Site, x: Operand, size: Operand) -> Plan:
    """q_y = the weighted sum of the four nearest codes in float32, cut off toward 0.

    Matches ONNX Runtime's Resize on integers exactly, as long as that keeps the channels first.
    """
    if not site.node.stored_on_codes:
        raise Declined("the runtime does not resize these codes as they are")
    require_type(x, "input", EIGHT_BIT)
    require_movable(site, x)
    check_tables(site)
    rows, columns = (_taps(x.shape[axis], site.output.shape[axis], site.attrs) for axis in (1, 2))

    def unclamped(watch: Watch, x: Array, size: Array) -> Array:
        total: Any = np.float32(0)
        for down, (ys, y_weights) in zip(("upper", "lower"), rows, strict=True):
            for across, (xs, x_weights) in zip(("left", "right"), columns, strict=True):
                corner = watch(f"{down} {across} pixel", x[:, ys[:, np.newaxis], xs])
                weights = np.outer(y_weights, x_weights)[..., np.newaxis]
                total = total + corner * watch("its weight", weights)
        return watch("cut off toward 0", watch("their weighted sum", total).astype(np.int64))

    caveat = "where ONNX Runtime moves the channels last, it may give one code more or less"
    return Plan.clamped(
        unclamped, output_clamp(site), site.output, batch_inputs=(0,), caveat=caveat
    )


OPS = ()
KERNELS = (Kernel("resize_bilinear", prepare_raw_bilinear, methods=(Method.QLINEAR,)),)
