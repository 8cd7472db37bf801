"""What the kernels of ONNX Runtime's QLinear ops share.

A file names such an op outright, or the runtime fuses it from a dequantize, an op and a quantize.
"""

import numpy as np
from numpy.typing import ArrayLike

from qlab import Array, Declined, Method, Operand, Site, Watch
from qlab_ops.shared.guards import EIGHT_BIT
from qlab_ops.shared.requantize import rounded

_INT8_TO_UINT8 = 128


def is_fused(site: Site, *inputs: Operand | None) -> bool:
    """Tell whether the runtime runs the node on its codes. If not, it computes it in float."""
    x, *others = (operand for operand in inputs if operand)
    if site.rounding.method != Method.QLINEAR or not x.is_quantized:
        return False
    match site.node.op:
        case "matmul":
            return others[0].type_name in EIGHT_BIT
        case "add" | "mul":
            return others[0].type_name == x.type_name
        case "average_pool2d":
            return bool(site.attrs["dilation"] == (1, 1))
        case "max_pool2d" | "resize_nearest":  # the runtime just drops the two conversions
            return x.quant == site.output.quant
        case "resize_bilinear":
            return site.node.stored_on_codes
        case "softmax":
            return bool(site.attrs["beta"] == 1)
        case "mean":
            axes = sorted(axis % max(x.rank, 1) for axis in others[0].integers())
            is_global_pool = x.rank > 2 and axes == list(range(2, x.rank))
            return site.node.stored_on_codes or (is_global_pool and site.attrs["keep_dims"])
        case _:
            return False


def require_fused(site: Site, *inputs: Operand) -> None:
    """Decline unless the runtime runs the node on its codes."""
    if not is_fused(site, *inputs):
        raise Declined("the runtime does not run it as a QLinear op")


def lift_of(site: Site) -> int:
    """Give what the runtime adds to every code and zero point before it computes.

    On x86-64 it fuses int8 ops as uint8 ones. That shows wherever a zero point enters a float32
    sum, because a larger sum keeps fewer bits of its fraction.
    """
    return (
        _INT8_TO_UINT8 if site.output.type_name == "int8" and not site.node.stored_on_codes else 0
    )


def rounded_with_zero_point(watch: Watch, steps: Array, zero_point: int, site: Site) -> Array:
    """Give round(steps + zero_point), adding in float32. So a tie goes to the even code."""
    lift = lift_of(site)
    label = f"plus the output's zero point {zero_point + lift}, in float32"
    return lowered(watch, rounded(watch, label, steps + np.float32(zero_point + lift), site), lift)


def lowered(watch: Watch, codes: Array, lift: int) -> Array:
    """Subtract what `lift_of` added, to give int8 codes again."""
    return watch(f"minus {lift}, from uint8 back to int8", codes - lift) if lift else codes


def multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """Give a * b + c in float32, with the product left unrounded, as the processor's FMA does."""
    return np.asarray(np.multiply(a, b, dtype=np.float64) + c, np.float32)
