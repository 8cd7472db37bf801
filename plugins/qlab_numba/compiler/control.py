"""Variables, loops, conditions and calls in the code that is being written."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import ir

from qlab_numba.compiler.memory import Buffer
from qlab_numba.compiler.values import BUILDER, Number, Value, constant, llvm_type, minimum

WORD = llvm_type(np.int64)


class Variable:
    """A `value` that a loop may change. Python's own variables cannot follow a loop around."""

    def __init__(self, initial: Number) -> None:
        builder, initial = BUILDER.get(), constant(initial)
        with builder.goto_entry_block():  # only from there does LLVM move it into a register
            self._slot = builder.alloca(initial.llvm.type)
        self._dtype, self.value = initial.dtype, initial

    @property
    def value(self) -> Value:
        """What it holds at this place in the code."""
        return Value(BUILDER.get().load(self._slot), self._dtype)

    @value.setter
    def value(self, new: Value) -> None:
        BUILDER.get().store(new.llvm, self._slot)


def loop(stop: Number, step: Number = 1) -> Iterator[Value]:
    """Write a loop over range(0, stop, step). The body of the `for` becomes its body."""
    builder, counter = BUILDER.get(), Variable(0)
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = counter.value
    builder.cbranch((index < stop).llvm, body, after)
    builder.position_at_end(body)
    yield index
    counter.value = index + step
    builder.branch(test)
    builder.position_at_end(after)


def when(condition: Value) -> AbstractContextManager[Any]:
    """Write the body of a `with` block as code that runs only on a condition."""
    block: AbstractContextManager[Any] = BUILDER.get().if_then(condition.llvm)
    return block


def in_vectors(count: Number, lanes: int) -> Iterator[tuple[Value, int]]:
    """Go through `count` places. Give where each vector starts, and its lanes.

    The last vector overlaps the one before rather than stick out, so the body must not mind seeing
    a place twice. Too few places for one vector are taken singly.
    """
    count = constant(count)
    with when(count >= lanes):
        for at in loop(count, lanes):
            yield minimum(at, count - lanes), lanes
    with when(count < lanes):
        for at in loop(count):
            yield at, 1


def in_separate_vectors(count: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """Do the same for a body that must see each place once. The first few are taken singly."""
    rest = count % lanes
    for at in loop(rest):
        yield at, 1
    for step in loop(count - rest, lanes):
        yield rest + step, lanes


def call(table: Buffer, *arguments: Buffer | Number) -> Value:
    """Call another compiled function, of which `table` is the `Bound.table`. Give its result."""
    builder, words = BUILDER.get(), [table.start]
    for each in arguments:
        words += (each.start, each.end) if isinstance(each, Buffer) else (constant(each),)
    signature = ir.FunctionType(WORD, [WORD] * len(words))
    function = builder.inttoptr(table[0].llvm, signature.as_pointer())
    return Value(builder.call(function, [word.llvm for word in words]), np.dtype(np.int64))
