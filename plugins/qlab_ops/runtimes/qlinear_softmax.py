"""ONNX Runtime's QLinearSoftmax. Unlike LiteRT's softmax, its output may have any scale."""

import math

import numpy as np

from qlab import Array, Kernel, Method, Operand, Plan, Site, Watch
from qlab_ops.runtimes.qlinear import require_fused
from qlab_ops.shared.guards import leading_rows, output_clamp, scale_and_zero_point
from qlab_ops.shared.requantize import rounded, shifted

_SPARE_EXPONENT = 5  # a row's sum stays e^5 times below the largest float32


def prepare_qlinear_softmax(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(e * floor(1 / s_y) / sum(e))), with e = exp(c - s_x * (max q - q)).

    The e and their sum are float32, and the quotient is float64. The constant c cancels over the
    reals, but decides how each e is rounded. Matches ONNX Runtime exactly.
    """
    require_fused(site, x)
    (s_x, _), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    largest_term = np.finfo(np.float32).max / np.float32(x.shape[-1])
    c = float(np.float32(math.log(largest_term))) - _SPARE_EXPONENT
    table = np.exp((c / s_x - np.arange(256)) * s_x).astype(np.float32)
    codes_in_one = np.floor(1 / np.float32(s_y))

    def unclamped(watch: Watch, x: Array) -> Array:
        codes = watch("input", x).astype(np.int64)
        largest = watch("the largest of its row", codes.max(-1, keepdims=True))
        exps = watch(f"exp({c:.4g} - gap * scale)", table[watch("the gap", largest - codes)])
        total = watch("the row's sum of those", exps.cumsum(-1)[..., -1:])  # strictly in order
        steps = exps.astype(np.float64) * watch("1 / output scale, rounded down", codes_in_one)
        return shifted(watch, rounded(watch, "its share of that", steps / total, site), z_y)

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=leading_rows(x))


OPS = ()
KERNELS = (Kernel("softmax", prepare_qlinear_softmax, methods=(Method.QLINEAR,)),)
