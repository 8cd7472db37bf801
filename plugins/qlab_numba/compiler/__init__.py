"""A small compiler: Python functions on `Value`s in, machine code out.

A loop in `qlab_numba.compiled` is an ordinary Python function, which is called just once. Its
arguments are stand-ins, and each operation on them writes an instruction for LLVM instead of
computing. So `a + b` writes an addition, `for i in loop(n)` writes a loop, and Python's own `for`
and `if` unroll and choose while the code is written.

This uses Numba's binding to LLVM, llvmlite, and skips its front end. That would take seconds to
infer the types, and has no vectors.
"""

from qlab_numba.compiler.binding import Bound, bind
from qlab_numba.compiler.control import Variable, call, in_separate_vectors, in_vectors, loop, when
from qlab_numba.compiler.memory import Buffer
from qlab_numba.compiler.values import Value, constant, intrinsic, maximum, minimum, where

__all__ = [
    "Bound",
    "Buffer",
    "Value",
    "Variable",
    "bind",
    "call",
    "constant",
    "in_separate_vectors",
    "in_vectors",
    "intrinsic",
    "loop",
    "maximum",
    "minimum",
    "when",
    "where",
]
