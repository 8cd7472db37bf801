"""Element-wise ops on 8-bit codes, by table.

One input has 256 codes, and two have 65,536 pairs. The NumPy kernel works them all out once. So a
table holds exactly its integers, however the runtime rounds, and costs one read for each value.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from qlab import Array, Declined, Operand, Plan, Site, Watch
from qlab_numba.arrays import centering_of, flat_bytes, in_memory_order
from qlab_numba.guards import built_in_rule, numpy_plan, require_codes
from qlab_numba.loading import compiled_code
from qlab_numba.records import FAR_OUTSIDE
from qlab_numba.sinks import NewOutput, clamp_of, compiled_plan

_EVERY_BYTE = np.arange(256, dtype=np.uint8)
_NO_BYTES = np.zeros(0, np.uint8)


def prepare_table(site: Site, *inputs: Operand) -> Plan:
    """q_y = clamp(table[q_x]), or clamp(table[q_a, q_b])."""
    for operand in inputs:
        require_codes(operand, "input")
    require_codes(site.output, "output")
    built_in_rule(site)  # a plugin's rule might not be element-wise, as a table needs
    plain = numpy_plan(site, *inputs)
    look_up = compiled_code().look_up
    codes = np.ix_(*(_EVERY_BYTE.view(operand.dtype) for operand in inputs))
    table = _tabulated(plain, codes)

    def look_all_up(new_output: NewOutput, first: Array, second: Array | None = None) -> Array:
        output, sink = new_output(first.shape)
        columns = _NO_BYTES if second is None else flat_bytes(second, inputs[1])
        look_up(flat_bytes(first, inputs[0]), columns, table, sink)
        return output

    def compute(new_output: NewOutput, *arrays: Array) -> Array:
        if arrays[0].shape != arrays[-1].shape:
            arrays = np.broadcast_arrays(*arrays)
        return in_memory_order(partial(look_all_up, new_output), arrays)

    plan = compiled_plan(plain, site, compute, zero_point=0)
    if inputs[0].dtype == site.output.dtype and np.array_equal(table, codes[0]):
        return replace(plan, run=_clamping(plain, inputs[0]))  # as most ReLUs do
    return plan


def prepare_minmax_relu(site: Site, codes: Operand, low: Operand, high: Operand) -> Plan:
    """q_y = max(q, code of 0), and for ReLU6 at most the code of 6."""
    require_codes(codes, "input")
    plain = numpy_plan(site, codes, low, high, settings=[low, high])
    clamped = _clamping(plain, codes)
    return replace(plain, run=lambda codes, low, high: (clamped(codes), low, high), footprint=1)


def _tabulated(plain: Plan, codes: tuple[Array, ...]) -> Array:
    """Run the NumPy kernel on every code, and return its results before the clamp, flat."""
    if plain.unclamped is None:
        raise Declined("the NumPy kernel does not show its values before the clamp")
    with np.errstate(all="ignore"):
        values = np.asarray(plain.unclamped(Watch(), *codes), np.int64)
    if values.shape != (256,) * len(codes):
        raise Declined("the NumPy kernel does not take each value on its own")
    return np.asarray(np.clip(values, -FAR_OUTSIDE, FAR_OUTSIDE), np.int32).ravel()


def _clamping(plain: Plan, x: Operand) -> Callable[[Array], Array]:
    """Return a function that only clamps codes, which is faster than a table."""
    clamp, flip = clamp_of(plain), centering_of(x, 0).flip
    low, high = (np.uint8(bound + int(flip)) for bound in (clamp.low, clamp.high))
    clamp_bytes = compiled_code().clamp

    def clamp_all(codes: Array) -> Array:
        output = np.empty(codes.shape, x.dtype)
        clamp_bytes(flat_bytes(codes, x), flip, low, high, flat_bytes(output, x))
        return output

    return lambda codes: in_memory_order(clamp_all, [codes])
