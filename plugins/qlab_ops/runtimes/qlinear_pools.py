"""ONNX Runtime's average pools on codes. Unlike LiteRT's, they rescale."""

import math

import numpy as np

from qlab import Array, Kernel, Method, Operand, Plan, Site, Watch
from qlab.quant import Multiplier, QuantParams, dequantize
from qlab_ops.runtimes.qlinear import require_fused, rounded_with_zero_point
from qlab_ops.shared.guards import output_clamp, scale_and_zero_point
from qlab_ops.shared.requantize import requantized
from qlab_ops.shared.windows import Windows, fold


def prepare_qlinear_average(site: Site, x: Operand) -> Plan:
    """q_y = clamp(round(sum(s_x * (q_x - z_x)) / n / s_y + z_y)), in float32, row after row.

    A window that is the whole image takes the rule of the global pool.
    Matches ONNX Runtime's QLinearAveragePool exactly.
    """
    require_fused(site, x)
    windows = Windows.within_limits(x, site.attrs["window"], site.attrs)
    is_padded = any(windows.rows.padding + windows.columns.padding)
    if site.attrs["window"] == x.shape[1:3] and not is_padded:
        return _global_average(site, x, (1, 2))
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    params = QuantParams(s_x, z_x)
    image = np.ones((1, *x.shape[1:3], 1), np.float32)
    # With padding, every cell counts: also those by which a last window hangs over.
    counts = windows.of(image, fill=site.attrs["counts_padding"]).sum((3, 4))

    def unclamped(watch: Watch, x: Array) -> Array:
        if watch.index is not None:
            window = windows.of(x, fill=z_x)[watch.index[:3]]
            watch.note("input window", window[..., watch.index[3]])
        sums = fold(np.add, windows.of(dequantize(x, params)))
        means = watch("the sum of its real values", sums) / watch("cells that count", counts)
        steps = watch("their quotient", means) / np.float32(s_y)
        return rounded_with_zero_point(watch, watch("over the output's scale", steps), z_y, site)

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=(0,))


def prepare_qlinear_global_average(site: Site, x: Operand, axes: Operand) -> Plan:
    """q_y = clamp(z_y + round(sum(q_x - z_x) * m)), with m = s_x / (s_y * n) in float32.

    Matches ONNX Runtime's QLinearGlobalAveragePool exactly.
    """
    require_fused(site, x, axes)
    return _global_average(site, x, tuple(axis % x.rank for axis in axes.integers()))


def _global_average(site: Site, x: Operand, axes: tuple[int, ...]) -> Plan:
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    count = math.prod(x.shape[axis] for axis in axes)
    multiplier = Multiplier.from_real(np.float32(s_x) / (np.float32(s_y) * count))

    def unclamped(watch: Watch, x: Array, *_: Array) -> Array:
        if watch.index is not None:
            at = (slice(None) if axis in axes else i for axis, i in enumerate(watch.index))
            watch.note("input window", x[*at])
        total = watch("their sum", x.sum(axes, np.int64, keepdims=True))
        total = total - watch(f"{count} times the zero point {z_x}", count * z_x)
        watch("accumulator", total)
        return requantized(watch, total, site.rounding.rescale, multiplier, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=(0,),
    )


OPS = ()
KERNELS = (
    Kernel("average_pool2d", prepare_qlinear_average, methods=(Method.QLINEAR,)),
    Kernel("mean", prepare_qlinear_global_average, methods=(Method.QLINEAR,)),
)
