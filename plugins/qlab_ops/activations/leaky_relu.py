"""ReLUs that scale negative values down: by a fixed `alpha`, or by learnt ones."""

import numpy as np

from qlab import Array, Input, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab.quant import Multiplier
from qlab_ops.shared.guards import (
    CODES,
    EIGHT_BIT,
    FLOATS,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, coarse_caveat, rescaled, shifted
from qlab_ops.shared.signatures import real_number


def prepare_float(site: Site, x: Operand, *alpha: Operand) -> Plan:
    """y = x, or alpha * x below 0. Matches LiteRT exactly."""
    require_type(x, "input", FLOATS)
    require_one_type(x, *alpha, site.output)

    def run(x: Array, alpha: Array | None = None) -> Array:
        return np.where(x >= 0, x, x * (site.attrs["alpha"] if alpha is None else alpha))

    return Plan(run, rows_of(site, x, *alpha))


def prepare_integer(site: Site, x: Operand, *alpha: Operand) -> Plan:
    """q_y = clamp(z_y + round(v * s_x / s_y)), v = q_x - z_x. Matches LiteRT exactly.

    Below 0, the multiplier takes in alpha. A learnt alpha is s_a * (q_a - z_a): its scale goes
    into the multiplier, and its code multiplies v. The sign of a fixed alpha is applied after the
    rounding, which shows in ties.
    """
    require_type(x, "input", EIGHT_BIT if alpha else CODES)
    require_one_type(x, *alpha, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    slope, alpha_zero = scale_and_zero_point(alpha[0]) if alpha else (site.attrs["alpha"], 0)
    rule = site.rounding.rescale
    sign = -1 if slope < 0 and rule.name != "coarse" else 1  # XNNPACK's multiplier has the sign
    above, below = (rule.multiplier(s_x, factor, over=s_y) for factor in (1, sign * slope))

    def unclamped(watch: Watch, x: Array, alpha: Array | None = None) -> Array:
        steps = centered(watch, "input", x, z_x)
        negative = steps < 0
        if alpha is not None:
            steps = np.where(negative, steps * centered(watch, "alpha", alpha, alpha_zero), steps)
        fields = zip(vars(below).values(), vars(above).values(), strict=True)
        multiplier = Multiplier(*(np.where(negative, *pair) for pair in fields))
        steps = rescaled(watch, watch("accumulator", steps), rule, multiplier)
        if sign < 0:
            steps = watch("with the sign of alpha", np.where(negative, -steps, steps))
        return shifted(watch, steps, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": above, "below zero": below},
        batch_inputs=rows_of(site, x, *alpha),
        caveat=coarse_caveat(rule, above, below),
    )


OPS = (
    OpDef("leaky_relu", "x, or alpha * x below 0.", attrs={"alpha": real_number(0.2)}),
    OpDef(
        "prelu", "x, or alpha * x below 0, with a tensor of alphas.", (Input("x"), Input("alpha"))
    ),
)
KERNELS = tuple(Kernel(op.name, each) for op in OPS for each in (prepare_integer, prepare_float))
