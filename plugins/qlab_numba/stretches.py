"""Running neighbouring nodes in one call, over buffers that were planned once.

The tensors between the nodes lie in an *arena*, where each takes the place of one that is no longer
needed. A batch goes through all the nodes a few samples at a time, so the arena stays in the cache.
A node that runs alone is a stretch of one.
"""

import ctypes
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from qlab import Array
from qlab_numba.loading import compiled_code
from qlab_numba.memory import CACHE_LINE, aligned_bytes, rounded_up
from qlab_numba.records import SLACK
from qlab_numba.routines import Routine, Stored, in_their_orders, lies_turned

_GROUP_BYTES = 1 << 17  # the largest tensor of the samples that go through together
_LARGEST_ARENA_KEPT = 64 << 20
_ARENA = 0  # the regions of the inputs and the outputs are numbered after it
_of_this_thread = threading.local()


@dataclass(frozen=True)
class _Script:
    """The calls of a stretch, as `run_calls` reads them, and the tensors at its ends."""

    calls: Array
    start: Callable[[Any, int], int]  # (the addresses of the regions, samples) -> whether it failed
    inputs: Sequence[Stored]
    outputs: Sequence[Stored]
    group: int  # how many samples go through together
    arena_bytes: int
    routines: Sequence[Routine]  # which own the tables that the calls point to


def join(
    parts: Sequence[Sequence[Routine]], inputs: Sequence[Hashable], outputs: Sequence[Hashable]
) -> Callable[..., list[Array] | None]:
    """Give a function from the stacks of `inputs` to those of `outputs`, as `Joinable` asks.

    Each part has the routines of one node.
    """
    routines = [routine for part in parts for routine in part]
    tensors: dict[Hashable, Stored] = {}
    for each in (stored for r in routines for stored in (*r.inputs, r.output)):
        first = tensors.setdefault(each.name, each)
        if (first.dtype, first.shape) != (each.dtype, each.shape):
            return lambda *_: None  # the nodes were planned for inputs of different shapes
    wanted = [(tensors[name].dtype, tensors[name].shape) for name in inputs]

    @cache
    def script_for(*turned: bool) -> _Script:
        given = [replace(tensors[n], turned=t) for n, t in zip(inputs, turned, strict=True)]
        return _write_script(in_their_orders(routines, given), given, outputs)

    def run(*stacks: Array) -> list[Array] | None:
        if [(stack.dtype, stack.shape[1:]) for stack in stacks] != wanted:
            return None
        return _run(script_for(*map(lies_turned, stacks)), stacks)

    return run


def _write_script(
    routines: list[Routine], given: list[Stored], wanted: Sequence[Hashable]
) -> _Script:
    first_form = {routine.output.name: routine.output for routine in reversed(routines)}
    outputs = [first_form[name] for name in wanted]
    regions = {stored: region for region, stored in enumerate([*given, *outputs], _ARENA + 1)}
    inner = [routine.output.bytes for routine in routines if routine.output not in regions]
    group = max(_GROUP_BYTES // max(inner), 1) if inner else 2**62
    scratch_bytes = rounded_up(max(routine.scratch_bytes for routine in routines), CACHE_LINE)
    offsets, arena_bytes = _lay_out_arena(routines, regions, group, scratch_bytes)

    def buffer(stored: Stored, slack: int = 0) -> list[int]:
        return [regions.get(stored, _ARENA), offsets.get(stored, 0), stored.bytes, slack]

    rows = []
    for routine in routines:
        x, second, y = routine.inputs[0], routine.inputs[-1], routine.output
        row = [*routine.code.span, *buffer(x), *buffer(second), *buffer(y, SLACK)]
        rows.append([*row, _ARENA, 0, 0, routine.scratch_bytes])
    calls = np.array(rows, np.int64)
    run_calls = compiled_code().RUN_CALLS.with_first(calls, len(calls))
    return _Script(calls, run_calls, given, outputs, group, arena_bytes, routines)


def _lay_out_arena(
    routines: list[Routine], outside: dict[Stored, int], group: int, start: int
) -> tuple[dict[Stored, int], int]:
    """Give the offset of each tensor that is not `outside` the arena, and the arena's size."""
    last_use = {s: at for at, r in enumerate(routines) for s in (*r.inputs, r.output)}
    slots: dict[Stored, int] = {}
    sizes: list[int] = []
    free: list[int] = []
    for at, routine in enumerate(routines):
        if (output := routine.output) not in outside:
            if not free:
                free.append(len(sizes))
                sizes.append(0)
            slot = slots[output] = free.pop()  # the one that was freed last is still in the cache
            sizes[slot] = max(sizes[slot], rounded_up(group * output.bytes + SLACK, CACHE_LINE))
        used = dict.fromkeys((*routine.inputs, output))
        free += [slots[each] for each in used if each in slots and last_use[each] == at]
    starts = np.cumsum([start, *sizes]).tolist()
    return {stored: starts[slot] for stored, slot in slots.items()}, starts[-1]


def _run(script: _Script, stacks: Sequence[Array]) -> list[Array] | None:
    count = max(map(len, stacks))
    given = [s.in_memory(stack, count) for s, stack in zip(script.inputs, stacks, strict=True)]
    results = [np.empty(count * stored.bytes + SLACK, np.uint8) for stored in script.outputs]
    arena, arena_address = _arena(script.arena_bytes)
    addresses = [arena_address, *[array.ctypes.data for array in (*given, *results)]]
    regions = (ctypes.c_int64 * len(addresses))(*addresses)
    for first in range(0, count, script.group):
        if first:
            for region, stored in enumerate((*script.inputs, *script.outputs), _ARENA + 1):
                regions[region] += script.group * stored.bytes
        if script.start(regions, min(script.group, count - first)):
            return None
    del arena
    return [s.as_stack(memory, count) for s, memory in zip(script.outputs, results, strict=True)]


def _arena(size: int) -> tuple[Array, int]:
    """Give this thread's arena, and its address. A fresh one would be paged in each time."""
    kept: tuple[Array, int] | None = getattr(_of_this_thread, "arena", None)
    if kept is None or len(kept[0]) < size:
        memory = aligned_bytes(size)
        kept = memory, memory.ctypes.data
        if size <= _LARGEST_ARENA_KEPT:
            _of_this_thread.arena = kept
    return kept
