"""Flat arrays in the code that is being written."""

import os
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from qlab_numba.compiler.values import BUILDER, Number, Value, constant, llvm_type


def checks_bounds() -> bool:
    """Tell whether an access outside an array is to stop the process. Tests ask for that."""
    return os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0"


@dataclass(frozen=True, eq=False)
class Buffer:
    """The memory from the address `start` up to `end`, as numbers of one type.

    `buffer[i]` reads one number, `buffer[i] = v` writes a number or a whole vector from there on,
    and `buffer[i:]` is the rest.
    """

    start: Value
    end: Value
    dtype: np.dtype[Any]

    @classmethod
    def at(cls, address: Value, dtype: DTypeLike) -> "Buffer":
        """Give the memory from an address on, whose end is not known."""
        return cls(address, constant(np.iinfo(np.int64).max), np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> "Buffer":
        """Take the same memory as numbers of another type."""
        return replace(self, dtype=np.dtype(dtype))

    def load(self, at: Number, lanes: int) -> Value:
        """Read a vector of neighbours."""
        return Value(BUILDER.get().load(self._pointer(at, lanes), align=1), self.dtype)

    def gather_pairs(self, indices: Value) -> tuple[Value, Value]:
        """Give buffer[2 * indices] and buffer[2 * indices + 1], with one read for each pair."""
        pieces = [self.load(2 * indices.lane(at), 2) for at in range(indices.lanes)]
        while len(pieces) > 1:
            halves = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [first.pick(range(2 * first.lanes), second) for first, second in halves]
        (pairs,) = pieces
        if indices.lanes == 1:
            return pairs.lane(0), pairs.lane(1)
        return pairs.pick(range(0, pairs.lanes, 2)), pairs.pick(range(1, pairs.lanes, 2))

    @overload
    def __getitem__(self, at: Number) -> Value: ...
    @overload
    def __getitem__(self, at: slice) -> "Buffer": ...
    def __getitem__(self, at: Any) -> "Value | Buffer":
        if isinstance(at, slice):
            return replace(self, start=self.start + _index(at.start) * self.dtype.itemsize)
        return self.load(at, 1)

    def __setitem__(self, at: Number, value: Value) -> None:
        if value.dtype != self.dtype:
            raise TypeError(f"An array of {self.dtype} cannot take {value.dtype}.")
        BUILDER.get().store(value.llvm, self._pointer(at, value.lanes), align=1)

    def _pointer(self, at: Number, lanes: int) -> Any:
        builder = BUILDER.get()
        if checks_bounds():
            first, size = self[at:].start, lanes * self.dtype.itemsize
            is_outside = (first < self.start) | (first + size > self.end)
            with builder.if_then(is_outside.llvm):
                stop = ir.FunctionType(ir.VoidType(), [])
                builder.call(builder.module.declare_intrinsic("llvm.trap", fnty=stop), [])
        numbers = builder.inttoptr(self.start.llvm, llvm_type(self.dtype).as_pointer())
        pointer = builder.gep(numbers, [_index(at).llvm])
        return builder.bitcast(pointer, llvm_type(self.dtype, lanes).as_pointer())


def _index(at: Number) -> Value:
    return constant(at).to(np.int64)
