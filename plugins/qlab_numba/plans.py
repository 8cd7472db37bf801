"""Turning a routine into a plan.

The plan's `run` gives the codes, alone or joined with its neighbours. Its `tallied` also counts the
values from before the clamp.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from qlab import Array, Declined, Error, Joinable, Operand, Plan, Site
from qlab.quant import Clamp
from qlab_numba.loading import compiled_code
from qlab_numba.records import FAR_OUTSIDE, TALLY_COPIES, Centering, Sink
from qlab_numba.routines import Routine, Stored
from qlab_numba.stretches import join


def centering_of(operand: Operand, zero_point: int) -> Centering:
    """Return the numbers that turn an operand's raw bytes into q - zero_point."""
    flip = 128 if operand.dtype.kind == "i" else 0
    return Centering(np.uint8(flip), np.int16(zero_point + flip))


def clamp_of(plain: Plan) -> Clamp:
    """Return the clamp of a NumPy plan. A plugin's own kernel may have none."""
    if plain.clamp is None or plain.unclamped is None:
        raise Declined("the NumPy kernel does not show its values before the clamp")
    return plain.clamp


def routine_plan(plain: Plan, routine: Routine) -> Plan:
    """Return a NumPy plan that runs a routine instead. That reads the node's first inputs."""
    run = joinable(routine, range(len(routine.inputs)), plain.run)
    # The loops work on pieces of a fixed size, so only the output grows with the batch.
    return replace(plain, run=run, footprint=routine.output.dtype.itemsize)


def clamping_plan(
    plain: Plan, site: Site, routine_into: Callable[[Sink | None], Routine], zero_point: int
) -> Plan:
    """Do the same for a routine that ends in a clamp. With no sink, that gives int32 values."""
    clamp = clamp_of(plain)
    sink = Sink(*map(np.int16, (zero_point, clamp.low - zero_point, clamp.high - zero_point)))

    @cache
    def unclamped() -> Callable[..., Array]:
        routine = routine_into(None)
        wide = replace(routine.output, dtype=np.dtype(np.int32))
        return routine_plan(plain, replace(routine, output=wide)).run

    @cache
    def counting() -> Any:
        code = compiled_code()
        return code.bind(code.count_and_clamp, sink=sink)

    def tallied(counts: Array, first: int, *inputs: Array | None) -> Array:
        if abs(first) + len(counts) > FAR_OUTSIDE // 4:
            raise Error(f"Values that are counted must lie within {FAR_OUTSIDE // 4} of zero.")
        values = unclamped()(*inputs)
        flat, bins = values.ravel("K"), np.zeros((len(counts), TALLY_COPIES), np.int64)
        codes = np.empty(flat.size, site.output.dtype)
        lowest = first - zero_point
        counting().with_first(flat, flat.size, codes, bins, lowest, lowest + len(counts) - 1)()
        counts += sum(bins.T)
        strides = [stride // values.itemsize for stride in values.strides]
        return np.ndarray(values.shape, codes.dtype, codes, strides=strides)

    return replace(routine_plan(plain, routine_into(sink)), tallied=tallied)


def joinable(
    routine: Routine, positions: Sequence[int], instead: Callable[..., Any] | None = None
) -> Joinable:
    """Return a routine as a plan's `run`. It reads the node's inputs at these positions.

    If the routine may meet a value that it cannot take, such as NaN, `instead` runs in its place.
    """

    @cache
    def stretch() -> Callable[..., list[Array] | None]:
        # Names of their own, since a node may read one tensor twice.
        inputs = tuple(replace(each, name=at) for at, each in enumerate(routine.inputs))
        renamed = replace(routine, inputs=inputs, output=replace(routine.output, name="y"))
        return join([[renamed]], range(len(inputs)), ["y"])

    def alone(*arrays: Array) -> Any:
        read = [arrays[at] for at in positions]
        outputs = stretch()(*map(_as_stack, routine.inputs, read))
        if outputs is None:
            assert instead
            return instead(*arrays)
        shape = routine.output.shape
        return outputs[0].reshape((-1, *shape[1:]) if shape else ())

    reads = tuple(str(stored.name) for stored in routine.inputs)
    return Joinable(alone, join, reads, (routine,))


def _as_stack(stored: Stored, array: Array) -> Array:
    """Take apart the samples that are joined along axis 0."""
    if array.dtype != stored.dtype or array.size % math.prod(stored.shape):
        due, found = f"{stored.dtype} {stored.shape}", f"{array.dtype} {array.shape}"
        raise Error(f"The plan is for inputs of {due}, but got {found}.")
    return array.reshape(-1, *stored.shape)
