"""From float32 to 8-bit codes, and back. The results are exactly those of the NumPy kernels."""

import math

import numpy as np

from qlab import Method, Operand, Plan, Site
from qlab_numba.guards import (
    built_in_mode,
    numpy_plan,
    require_codes,
    require_type,
    scale_and_zero_point,
)
from qlab_numba.loading import compiled_code
from qlab_numba.plans import centering_of, clamping_plan, routine_plan
from qlab_numba.records import Sink
from qlab_numba.routines import Routine, Stored


def prepare_quantize(site: Site, x: Operand) -> Plan:
    """q = clamp(z + round(x / s)) in float32, or x * (1 / s) where the runtime does that."""
    require_type(x, "input", ["float32"])
    require_codes(site.output, "output")
    plain, mode, code = numpy_plan(site, x), built_in_mode(site), compiled_code()
    scale, zero_point = scale_and_zero_point(site.output)
    divides = site.rounding.method != Method.RECIPROCAL
    with np.errstate(over="ignore"):
        factor = np.float32(scale) if divides else 1 / np.float32(scale)

    def routine_into(sink: Sink | None) -> Routine:
        size = math.prod(x.shape)
        bound = code.bind(
            code.quantize, size=size, factor=factor, divides=divides, mode=mode, sink=sink
        )
        return Routine(bound, (Stored.of(x),), Stored.of(site.output), elementwise=True)

    return clamping_plan(plain, site, routine_into, zero_point)


def prepare_dequantize(site: Site, x: Operand) -> Plan:
    """y = s * (q - z), rounded once to float32."""
    require_codes(x, "input")
    require_type(site.output, "output", ["float32"])
    plain, code = numpy_plan(site, x), compiled_code()
    scale, zero_point = scale_and_zero_point(x)
    size, centering = math.prod(x.shape), centering_of(x, zero_point)
    bound = code.bind(code.dequantize, size=size, centering=centering, scale=np.float32(scale))
    routine = Routine(bound, (Stored.of(x),), Stored.of(site.output), elementwise=True)
    return routine_plan(plain, routine)
