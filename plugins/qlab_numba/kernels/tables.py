"""Element-wise ops on 8-bit codes, by table.

One input has 256 codes, and two have 65,536 pairs. The NumPy kernel works them all out once. So a
table holds exactly its integers, however the runtime rounds, and costs one read for each value.
"""

import math
from dataclasses import replace

import numpy as np

from qlab import Array, Declined, Operand, Plan, Site, Watch
from qlab.quant import Clamp
from qlab_numba.guards import built_in_rule, numpy_plan, require_codes
from qlab_numba.loading import compiled_code
from qlab_numba.plans import centering_of, clamp_of, clamping_plan, joinable
from qlab_numba.records import FAR_OUTSIDE, Sink
from qlab_numba.routines import Routine, Stored

_EVERY_BYTE = np.arange(256, dtype=np.uint8)


def prepare_table(site: Site, *inputs: Operand) -> Plan:
    """q_y = clamp(table[q_x]), or clamp(table[q_a, q_b])."""
    for operand in inputs:
        require_codes(operand, "input")
    require_codes(site.output, "output")
    built_in_rule(site)  # a plugin's rule might not be element-wise, as a table needs
    plain, code, shape = numpy_plan(site, *inputs), compiled_code(), site.output.shape
    codes = np.ix_(*(_EVERY_BYTE.view(operand.dtype) for operand in inputs))

    def routine_into(sink: Sink | None) -> Routine:
        values, clamp = _tabulated(plain, codes), clamp_of(plain)
        only_clamps = inputs[0].dtype == site.output.dtype and np.array_equal(values, codes[0])
        if sink and only_clamps:  # as most ReLUs do
            return _clamping(inputs[0], site.output, clamp)
        table = values.clip(clamp.low, clamp.high).astype(np.uint8) if sink else values
        size, has_second = math.prod(shape), len(inputs) == 2
        bound = code.bind(code.look_up, size=size, table=table, has_second=has_second)
        read = tuple(replace(Stored.of(operand), shape=shape) for operand in inputs)
        return Routine(bound, read, Stored.of(site.output), elementwise=True)

    plan = clamping_plan(plain, site, routine_into, zero_point=0)
    if all(operand.shape == shape for operand in inputs):
        return plan
    run, tallied = plan.run, plan.tallied
    assert tallied
    return replace(  # NumPy has to broadcast the inputs first
        plan,
        run=lambda *both: run(*np.broadcast_arrays(*both)),
        tallied=lambda counts, first, *both: tallied(counts, first, *np.broadcast_arrays(*both)),
    )


def prepare_minmax_relu(site: Site, codes: Operand, low: Operand, high: Operand) -> Plan:
    """q_y = max(q, code of 0), and for ReLU6 at most the code of 6."""
    require_codes(codes, "input")
    plain = numpy_plan(site, codes, low, high, settings=[low, high])
    clamped = joinable(_clamping(codes, site.output, clamp_of(plain)), [0])
    return replace(plain, run=lambda codes, low, high: (clamped(codes), low, high), footprint=1)


def prepare_reshape(site: Site, x: Operand, shape: Operand | None) -> Plan:
    """The same codes in another shape. They are copied only within a stretch, which so goes on."""
    require_codes(x, "input")
    plain = numpy_plan(site, x, shape, settings=[shape] if shape else [])
    everything = replace(clamp_of(plain), low=np.iinfo(x.dtype).min, high=np.iinfo(x.dtype).max)
    copying = replace(_clamping(x, site.output, everything), elementwise=False)
    return replace(plain, run=replace(joinable(copying, [0]), alone=plain.run), footprint=1)


def _tabulated(plain: Plan, codes: tuple[Array, ...]) -> Array:
    """Run the NumPy kernel on every code, and return its results before the clamp, flat."""
    if plain.unclamped is None:
        raise Declined("the NumPy kernel does not show its values before the clamp")
    with np.errstate(all="ignore"):
        values = np.asarray(plain.unclamped(Watch(), *codes), np.int64)
    if values.shape != (256,) * len(codes):
        raise Declined("the NumPy kernel does not take each value on its own")
    return np.asarray(np.clip(values, -FAR_OUTSIDE, FAR_OUTSIDE), np.int32).ravel()


def _clamping(x: Operand, output: Operand, clamp: Clamp) -> Routine:
    """Return a routine that only clamps codes, which is faster than a table."""
    flip, code = centering_of(x, 0).flip, compiled_code()
    low, high = (np.uint8(bound + int(flip)) for bound in (clamp.low, clamp.high))
    bound = code.bind(code.clamp, size=math.prod(x.shape), flip=flip, low=low, high=high)
    return Routine(bound, (Stored.of(x),), Stored.of(output), elementwise=True)
