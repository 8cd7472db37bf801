"""XNNPACK's add and sub, which round only once."""

from functools import partial

import numpy as np

from qlab import Array, Kernel, Method, Operand, Plan, Site, Watch
from qlab.quant import RESCALES, Multiplier, shift_half_up
from qlab_ops.shared.guards import (
    EIGHT_BIT,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, shifted


def prepare_one_shift_sum(sign: int, site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((M_a * (q_a - z_a) ± M_b * (q_b - z_b)) / 2**k)), with ties up.

    M = round(2**k * s / s_y), where k gives the larger one 21 bits. Matches XNNPACK exactly.
    """
    require_type(a, "input", EIGHT_BIT)
    require_one_type(a, b, site.output)
    (s_a, z_a), (s_b, z_b), (s_y, z_y) = map(scale_and_zero_point, (a, b, site.output))
    ratios = RESCALES["float32"].multiplier([s_a, s_b], over=s_y).real
    bits = max(21 - int(np.frexp(ratios.max())[1]), 0)
    a_factor, b_factor = np.rint(np.minimum(ratios * 2.0**bits, 2**31)).astype(np.int64)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        first = centered(watch, "a", a, z_a) * watch(f"a's multiplier, times 2^{bits}", a_factor)
        second = centered(watch, "b", b, z_b) * watch(f"b's multiplier, times 2^{bits}", b_factor)
        total = shift_half_up(watch("accumulator", first + sign * second), min(bits, 62))
        return shifted(watch, watch(f"divided by 2^{bits}, ties up", total), z_y)

    fits = ratios.min() >= 2**-10 and ratios.max() < 2**8
    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers=dict(zip("ab", map(Multiplier.from_real, ratios), strict=True)),
        batch_inputs=rows_of(site, a, b),
        caveat=None if fits else "XNNPACK leaves a sum with such scales to another kernel",
    )


OPS = ()
KERNELS = tuple(
    Kernel(op, partial(prepare_one_shift_sum, sign), methods=(Method.ONE_SHIFT,))
    for op, sign in (("add", 1), ("sub", -1))
)
