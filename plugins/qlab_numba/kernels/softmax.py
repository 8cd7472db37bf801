"""The softmax of 8-bit codes in fixed point. The codes are exactly those of the NumPy kernel."""

import math

import numpy as np

from qlab import Declined, Method, Operand, Plan, Site
from qlab_numba.guards import numpy_plan, require_codes, require_method, scale_and_zero_point
from qlab_numba.loading import compiled_code
from qlab_numba.plans import centering_of, clamping_plan
from qlab_numba.records import Sink
from qlab_numba.routines import Routine, Stored


def prepare_softmax(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(256 * e / sum(e))), where e comes from the NumPy plan's table."""
    require_codes(x, "input")
    require_codes(site.output, "output")
    require_method(site, Method.REFERENCE)
    plain, code = numpy_plan(site, x), compiled_code()
    if plain.table is None:
        raise Declined("the NumPy kernel does not show its table of exponentials")
    exponentials = plain.table.astype(np.int64)

    def routine_into(sink: Sink | None) -> Routine:
        bound = code.bind(
            code.softmax,
            rows=math.prod(x.shape[:-1]),
            length=x.shape[-1],
            flip=centering_of(x, 0).flip,
            exponentials=exponentials,
            sink=sink,
        )
        return Routine(bound, (Stored.of(x),), Stored.of(site.output))

    return clamping_plan(plain, site, routine_into, scale_and_zero_point(site.output)[1])
