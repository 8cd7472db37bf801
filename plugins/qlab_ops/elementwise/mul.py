"""The product of two tensors, value by value, with broadcasting."""

from functools import partial

import numpy as np

from qlab import Array, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab_ops.elementwise.raw_values import prepare_on_raw_values
from qlab_ops.shared.guards import (
    CODES,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, requantized
from qlab_ops.shared.signatures import ACTIVATION, TWO_INPUTS


def prepare_product(site: Site, a: Operand, b: Operand) -> Plan:
    """A product on codes. Matches LiteRT exactly.

    accumulator = (q_a - z_a) * (q_b - z_b)
    q_y = clamp(z_y + round(m * accumulator)),  where m = s_a * s_b / s_y
    """
    require_type(a, "input", CODES)
    require_one_type(a, b, site.output)
    (s_a, z_a), (s_b, z_b), (s_y, z_y) = map(scale_and_zero_point, (a, b, site.output))
    rule = site.rounding.rescale
    m = rule.multiplier(s_a, s_b, over=s_y)

    def unclamped(watch: Watch, q_a: Array, q_b: Array) -> Array:
        product = centered(watch, "a", q_a, z_a) * centered(watch, "b", q_b, z_b)
        return requantized(watch, watch("accumulator", product), rule, m, z_y)

    clamp, batch_inputs = output_clamp(site), rows_of(site, a, b)
    return Plan.clamped(
        unclamped, clamp, site.output, multipliers={"output": m}, batch_inputs=batch_inputs
    )


OPS = (OpDef("mul", "a * b.", TWO_INPUTS, attrs={"activation": ACTIVATION}),)
KERNELS = (
    Kernel("mul", prepare_product),
    Kernel("mul", partial(prepare_on_raw_values, np.multiply)),
)
