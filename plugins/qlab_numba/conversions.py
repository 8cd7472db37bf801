"""From float32 to 8-bit codes, and back. The results are exactly those of the NumPy kernels."""

from dataclasses import replace

import numpy as np

from qlab import Array, Method, Operand, Plan, Site
from qlab_numba.arrays import centering_of, flat_bytes, in_memory_order
from qlab_numba.guards import (
    mode_number,
    numpy_plan,
    require_codes,
    require_type,
    scale_and_zero_point,
)
from qlab_numba.loading import compiled_code
from qlab_numba.sinks import NewOutput, compiled_plan


def prepare_quantize(site: Site, x: Operand) -> Plan:
    """q = clamp(z + round(x / s)) in float32, or x * (1 / s) where the runtime does that."""
    require_type(x, "input", ["float32"])
    require_codes(site.output, "output")
    plain, mode = numpy_plan(site, x), mode_number(site)
    scale, zero_point = scale_and_zero_point(site.output)
    divides = site.rounding.method != Method.RECIPROCAL
    with np.errstate(over="ignore"):
        factor = np.float32(scale) if divides else 1 / np.float32(scale)
    quantize = compiled_code().quantize

    def compute(new_output: NewOutput, reals: Array) -> Array:
        def quantize_all(ordered: Array) -> Array:
            output, sink = new_output(ordered.shape)
            if quantize(np.require(ordered.ravel(), np.float32, "A"), factor, divides, mode, sink):
                plain.run(reals)  # which raises, and says where the NaN is
            return output

        return in_memory_order(quantize_all, [reals])

    return compiled_plan(plain, site, compute, zero_point=zero_point)


def prepare_dequantize(site: Site, x: Operand) -> Plan:
    """y = s * (q - z), rounded once to float32."""
    require_codes(x, "input")
    plain = numpy_plan(site, x)
    scale, zero_point = scale_and_zero_point(x)
    centering, dequantize = centering_of(x, zero_point), compiled_code().dequantize

    def dequantize_all(codes: Array) -> Array:
        output = np.empty(codes.shape, np.float32)
        dequantize(flat_bytes(codes, x), centering, np.float32(scale), output.ravel())
        return output

    return replace(plain, run=lambda codes: in_memory_order(dequantize_all, [codes]), footprint=4)
