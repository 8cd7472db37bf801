"""Numbers and vectors in the code that is being written.

They have NumPy's types, and integers wrap around. No type is converted unasked, but a Python number
takes the type of the value that it meets, and a single number is repeated to fill a vector.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

BUILDER: ContextVar[Any] = ContextVar("builder")  # which takes each new instruction


def llvm_type(dtype: DTypeLike, lanes: int = 1) -> Any:
    """Give LLVM's type for a number, or for a vector of several."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        number = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        number = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return number if lanes == 1 else ir.VectorType(number, lanes)


def _operator(**instructions: str) -> Callable[[Value, Number], Value]:
    """Make an operator from LLVM's instruction for each of NumPy's kinds: i, u, f and b."""

    def operate(self: Value, other: Number) -> Value:
        first, second = alike(self, other)
        write = getattr(BUILDER.get(), instructions[first.dtype.kind])
        return Value(write(first.llvm, second.llvm), first.dtype)

    return operate


def _reflected(name: str) -> Callable[[Value, Number], Value]:
    return lambda self, other: getattr(alike(self, other)[1], name)(self)


def _comparison(relation: str) -> Callable[[Value, Number], Value]:
    """Make a comparison. As in NumPy, it is false where either side is NaN."""

    def compare(self: Value, other: Number) -> Value:
        first, second = alike(self, other)
        name = {"i": "icmp_signed", "u": "icmp_unsigned", "f": "fcmp_ordered"}[first.dtype.kind]
        llvm = getattr(BUILDER.get(), name)(relation, first.llvm, second.llvm)
        return Value(llvm, np.dtype(bool))

    return compare


@dataclass(frozen=True, eq=False)
class Value:
    """A number, or a vector of them. `//` and `%` are only for values that are not negative."""

    llvm: Any
    dtype: np.dtype[Any]

    __add__ = __radd__ = _operator(i="add", u="add", f="fadd")
    __mul__ = __rmul__ = _operator(i="mul", u="mul", f="fmul")
    __sub__, __rsub__ = _operator(i="sub", u="sub", f="fsub"), _reflected("__sub__")
    __truediv__, __rtruediv__ = _operator(f="fdiv"), _reflected("__truediv__")
    __lshift__, __rlshift__ = _operator(i="shl", u="shl"), _reflected("__lshift__")
    __rshift__ = _operator(i="ashr", u="lshr")
    __floordiv__ = _operator(i="udiv")
    __mod__ = _operator(i="urem")
    __and__ = _operator(i="and_", u="and_", b="and_")
    __or__ = _operator(i="or_", u="or_", b="or_")
    __xor__ = _operator(i="xor", u="xor")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals = _comparison("==")

    def __invert__(self) -> Value:
        return Value(BUILDER.get().not_(self.llvm), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("This value is not known until the code runs. Use `when` or `where`.")

    @property
    def lanes(self) -> int:
        """How many numbers it holds."""
        return int(getattr(self.llvm.type, "count", 1))

    def to(self, dtype: DTypeLike) -> Value:
        """Convert as `astype` does. A float must be within the range of the new type."""
        old, new = self.dtype, np.dtype(dtype)
        if old.kind == "f":
            name = "fptosi" if new.kind != "f" else "fpext" if new > old else "fptrunc"
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif new.itemsize < old.itemsize:
            name = "trunc"
        else:
            name = "sext" if old.kind == "i" else "zext"
        return Value(getattr(BUILDER.get(), name)(self.llvm, llvm_type(new, self.lanes)), new)

    def view(self, dtype: DTypeLike) -> Value:
        """Take the same bits as another type."""
        new = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // new.itemsize
        return Value(BUILDER.get().bitcast(self.llvm, llvm_type(new, lanes)), new)

    def repeated(self, lanes: int) -> Value:
        """Fill a vector with a single number. A vector stays as it is."""
        if self.lanes > 1 or lanes == 1:
            return self
        vector = llvm_type(self.dtype, lanes)(None)
        first_only = BUILDER.get().insert_element(vector, self.llvm, ir.IntType(32)(0))
        return Value(first_only, self.dtype).pick([0] * lanes)

    def pick(self, lanes: Iterable[int], other: Value | None = None) -> Value:
        """Make a vector of some of these lanes. Those of `other` are numbered after them."""
        chosen = list(lanes)
        second = self if other is None else other
        mask = llvm_type(np.int32, len(chosen))(chosen)
        return Value(BUILDER.get().shuffle_vector(self.llvm, second.llvm, mask), self.dtype)

    def lane(self, at: int) -> Value:
        """Give one number of a vector."""
        if self.lanes == 1:
            return self
        return Value(BUILDER.get().extract_element(self.llvm, ir.IntType(32)(at)), self.dtype)

    def reduced(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the two halves of a vector, again and again, until one number is left."""
        if self.lanes == 2:
            return combine(self.lane(0), self.lane(1))
        half = self.lanes // 2
        return combine(self.pick(range(half)), self.pick(range(half, self.lanes))).reduced(combine)

    def any(self) -> Value:
        """Tell whether a condition holds in some lane."""
        bits = BUILDER.get().bitcast(self.llvm, ir.IntType(self.lanes))
        return Value(BUILDER.get().icmp_unsigned("!=", bits, bits.type(0)), self.dtype)

    def clip(self, low: Number, high: Number) -> Value:
        """Give min(max(value, low), high). NaN gives `low`."""
        return minimum(maximum(self, low), high)


Number: TypeAlias = Value | int | float


def constant(number: Number, dtype: DTypeLike = np.int64, lanes: int = 1) -> Value:
    """Give a Python number as a value. One that is a value already keeps its type."""
    if isinstance(number, Value):
        return number.repeated(lanes)
    exact = np.array(number, dtype).item()
    return Value(llvm_type(dtype, lanes)(exact if lanes == 1 else [exact] * lanes), np.dtype(dtype))


def alike(*numbers: Number) -> list[Value]:
    """Give numbers as values of one type and length. Without a value among them, that is int64."""
    values = [each for each in numbers if isinstance(each, Value)]
    if len(dtypes := {value.dtype for value in values} or {np.dtype(np.int64)}) > 1:
        raise TypeError(f"Values of the types {dtypes} meet. Convert one with `to`.")
    dtype, lanes = dtypes.pop(), max((value.lanes for value in values), default=1)
    return [constant(each, dtype, lanes) for each in numbers]


def where(condition: Value, if_true: Number, if_false: Number) -> Value:
    """Choose lane by lane."""
    first, second = (each.repeated(condition.lanes) for each in alike(if_true, if_false))
    return Value(BUILDER.get().select(condition.llvm, first.llvm, second.llvm), first.dtype)


def minimum(first: Number, second: Number) -> Value:
    """Give the smaller one, or `second` where either is NaN."""
    first, second = alike(first, second)
    return where(first < second, first, second)


def maximum(first: Number, second: Number) -> Value:
    """Give the larger one, or `second` where either is NaN."""
    first, second = alike(first, second)
    return where(first > second, first, second)


def intrinsic(name: str, first: Value, *others: Value) -> Value:
    """Call one of LLVM's built-in functions, whose result is of the type of `first`.

    "{}" in the name stands for that type.
    """
    builder, arguments = BUILDER.get(), [each.llvm for each in (first, *others)]
    number = f"{'f' if first.dtype.kind == 'f' else 'i'}{8 * first.dtype.itemsize}"
    name = name.format(number if first.lanes == 1 else f"v{first.lanes}{number}")
    if (function := builder.module.globals.get(name)) is None:
        signature = ir.FunctionType(first.llvm.type, [each.type for each in arguments])
        function = ir.Function(builder.module, signature, name)
    return Value(builder.call(function, arguments), first.dtype)
