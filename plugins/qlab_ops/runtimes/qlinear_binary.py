"""ONNX Runtime's QLinearAdd and QLinearMul, which compute in float32."""

from itertools import zip_longest

import numpy as np

from qlab import Array, Kernel, Method, Operand, Plan, Site, Watch
from qlab.quant import Multiplier
from qlab_ops.runtimes.qlinear import (
    lift_of,
    lowered,
    multiply_add,
    require_fused,
    rounded_with_zero_point,
)
from qlab_ops.shared.guards import output_clamp, rows_of, scale_and_zero_point
from qlab_ops.shared.requantize import centered, rounded


def prepare_qlinear_sum(site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(round(r_a * q_a + (r_b * q_b + z_y - (r_a * z_a + r_b * z_b)))), r = s / s_y.

    Each multiply-add rounds once, to float32. Where it is `a` that repeats, the two change places.
    Matches ONNX Runtime's QLinearAdd on x86-64 exactly.
    """
    require_fused(site, a, b)
    lift, (s_y, z_y) = lift_of(site), scale_and_zero_point(site.output)
    ratios, zeros = {}, {}
    for name, (scale, zero) in zip("ab", map(scale_and_zero_point, (a, b)), strict=True):
        ratios[name], zeros[name] = np.float32(scale) / np.float32(s_y), np.float32(zero + lift)
    first, last = ("a", "b") if _repeats(a, b) else ("b", "a")
    of_inputs = multiply_add(zeros[last], ratios[last], zeros[first] * ratios[first])
    offset = np.float32(z_y + lift) - of_inputs

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        codes = {"a": watch("a", a).astype(np.int64), "b": watch("b", b).astype(np.int64)}
        if lift:
            codes = {name: watch(f"{name} as uint8", q + lift) for name, q in codes.items()}
        total = watch("all zero points, on the output's scale", offset)
        total = multiply_add(codes[first], ratios[first], total)
        watch(f"plus {first} times its multiplier", total)
        total = multiply_add(codes[last], ratios[last], total)
        return lowered(
            watch, rounded(watch, f"plus {last} times its multiplier", total, site), lift
        )

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={name: Multiplier.from_real(ratio) for name, ratio in ratios.items()},
        batch_inputs=rows_of(site, a, b),
    )


def _repeats(a: Operand, b: Operand) -> bool:
    """Tell whether one value of `a` serves the whole of the runtime's innermost loop."""
    sizes = zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)
    return next((of_a == 1 for of_a, of_b in sizes if max(of_a, of_b) > 1), True)


def prepare_qlinear_product(site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(round((q_a - z_a) * (q_b - z_b) * m + z_y)), m = s_a * s_b / s_y, in float32.

    Matches ONNX Runtime's QLinearMul on x86-64 exactly.
    """
    require_fused(site, a, b)
    (s_a, z_a), (s_b, z_b), (s_y, z_y) = map(scale_and_zero_point, (a, b, site.output))
    multiplier = site.rounding.rescale.multiplier(s_a, s_b, over=s_y)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        product = centered(watch, "a", a, z_a) * centered(watch, "b", b, z_b)
        steps = np.multiply(
            watch("accumulator", product), watch("multiplier", multiplier.real), dtype=np.float32
        )
        watch("times the multiplier, in float32", steps)
        return rounded_with_zero_point(watch, steps, z_y, site)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=rows_of(site, a, b),
    )


OPS = ()
KERNELS = (
    Kernel("add", prepare_qlinear_sum, methods=(Method.QLINEAR,)),
    Kernel("mul", prepare_qlinear_product, methods=(Method.QLINEAR,)),
)
