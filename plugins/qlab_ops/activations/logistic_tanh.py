"""logistic and tanh on codes, where a runtime uses integers alone to compute them.

Both ignore the output's parameters, which converters always set so that the codes span (0, 1)
for logistic and (-1, 1) for tanh.
"""

import math
from functools import cache

import numpy as np

from qlab import Array, Kernel, Method, Operand, Plan, Site, Watch
from qlab.quant import Multiplier, shift_half_away, shift_half_up
from qlab_ops.shared import fixed_math
from qlab_ops.shared.guards import (
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, rescaled, shifted

_SAMPLES_PER_UNIT = 24


def prepare_fixed_point(site: Site, x: Operand) -> Plan:
    """The function in 32-bit fixed point, with no table. Matches TFLite Micro exactly."""
    require_type(x, "input", ["int8"])
    require_one_type(x, site.output)
    (s_x, z_x), op = scale_and_zero_point(x), site.node.op
    function, y_bits, z_y = (
        (fixed_math.tanh, 7, 0) if op == "tanh" else (fixed_math.logistic, 8, -128)
    )
    multiplier = Multiplier.from_real(s_x * 2**27)  # to Q4
    radius = math.floor(15 * 2.0 ** (27 - int(multiplier.exponent)))  # beyond it, Q4 may overflow

    def unclamped(watch: Watch, x: Array) -> Array:
        steps = centered(watch, "input", x, z_x)
        inside = np.abs(steps) < radius
        argument = rescaled(watch, steps * inside, site.rounding.rescale, multiplier)
        value = watch(f"{op} of that, times 2^31", function(argument, 4, 31))
        codes = shifted(watch, shift_half_away(value, 31 - y_bits), z_y)
        ends = np.where(steps <= -radius, -128, 127)
        return watch("saturated if far from 0", np.where(inside, codes, ends))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, x))


@cache
def _logistic_table() -> Array:
    """Give 256 samples of the logistic from 0 on, times 2^16.

    Straight pieces between them would lie below the curve, so each is raised by half of that gap.
    """
    before, at, after = (
        2**16 / (1 + np.exp(-(np.arange(255) + shift) / _SAMPLES_PER_UNIT))
        for shift in (-0.5, 0, 0.5)
    )
    return np.append(np.rint(at + (at - (before + after) / 2) / 2), 2**16 - 1).astype(np.int64)


def prepare_int16(site: Site, x: Operand) -> Plan:
    """Interpolate in a table, with tanh(x) = 2 * logistic(2x) - 1. Matches LiteRT exactly."""
    require_type(x, "input", ["int16"])
    require_one_type(x, site.output)
    is_tanh, table = site.node.op == "tanh", _logistic_table()
    # The input moves to steps of 1 / (24 * 512), with a multiplier cut to 15 bits.
    scale = scale_and_zero_point(x)[0]
    for power in (-12, -11) if is_tanh else (-12,):
        if abs(math.log2(scale) - power) < 1e-3:  # LiteRT takes a scale this near for the power
            scale = 2.0**power
    factor, shift = scale * _SAMPLES_PER_UNIT * 512, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    bits = 8 if is_tanh else 9  # between two samples
    whole, drop = 1 << (16 + bits), 8 if is_tanh else 10

    def unclamped(watch: Watch, x: Array) -> Array:
        place = shift_half_up(watch("input", x).astype(np.int64) * int(min(factor, 2**31)), shift)
        entry, offset = np.divmod(np.abs(watch("its real value, times 12288", place)), 1 << bits)
        low = np.minimum(watch("the table's entry", entry), 254)
        value = (table[low] << bits) + offset * (table[low + 1] - table[low])
        value = watch("interpolated", np.where(entry > 254, whole - (1 << drop), value))
        mirrored = np.where(place < 0, whole - value - 1, value) - is_tanh * whole // 2
        return watch("mirrored below 0, and shifted to 15 bits", shift_half_up(mirrored, drop))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, x))


OPS = ()
KERNELS = (
    *(Kernel(op, prepare_int16) for op in ("logistic", "tanh")),
    *(
        Kernel(op, prepare_fixed_point, methods=(Method.FIXED_POINT,))
        for op in ("logistic", "tanh")
    ),
)
