"""hard_swish on 8-bit codes, which the runtimes compute in 16-bit fixed point."""

import numpy as np

from qlab import Array, Declined, Kernel, Operand, Plan, Site, Watch
from qlab.quant import RESCALES, shift_half_away
from qlab_ops.shared.fixed_math import saturate, times
from qlab_ops.shared.guards import (
    EIGHT_BIT,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, shifted

_FINER_BITS = 7  # 9 bits of q - z, shifted by this, fill an int16


def prepare_integer(site: Site, x: Operand) -> Plan:
    """y = x * gate, where the gate rises from 0 at x = -3 to 1 at x = 3. Matches LiteRT exactly."""
    require_type(x, "input", EIGHT_BIT)
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    to_output, to_gate = (
        RESCALES["float32"].multiplier(s_x / 2**_FINER_BITS, over=scale)
        for scale in (s_y, 3 / 2**15)
    )
    if to_output.exponent > 0:
        raise Declined("the output's scale must be more than 1/128 of the input's")
    left, right = (min(max(sign * int(to_gate.exponent), 0), 31) for sign in (1, -1))

    def unclamped(watch: Watch, x: Array) -> Array:
        fine = centered(watch, "input", x, z_x) << _FINER_BITS
        # The last bit of a left shift comes after the product, so saturating early loses nothing.
        thirds = times(saturate(fine << max(left - 1, 0), 15), to_gate.short_mantissa, 15)
        thirds = shift_half_away(saturate(thirds << min(left, 1), 15), right)
        watch("x / 3, stopped at -1 and 1, times 2^15", thirds)
        gate = watch("the gate, times 2^15", (thirds + 2**15) >> 1)
        scaled = watch("x times the output's mantissa", times(fine, to_output.short_mantissa, 15))
        product = watch("accumulator", np.sign(scaled) * (np.abs(scaled) * gate >> 15))
        steps = shift_half_away(product, -to_output.exponent)
        return shifted(watch, watch("shifted right, ties away from zero", steps), z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": to_output, "gate": to_gate},
        batch_inputs=rows_of(site, x),
    )


OPS = ()
KERNELS = (Kernel("hard_swish", prepare_integer),)
