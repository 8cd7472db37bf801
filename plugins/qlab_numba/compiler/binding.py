"""Compiling a function, and handing it the constants of one node.

    def add(x: Buffer, count: Value, *, amount: Value, wraps: bool) -> None: ...
    bound = bind(add, amount=np.int8(3), wraps=True)

The positional parameters come with each call. The keywords are bound now, in one of two ways:

- Numbers, arrays and other bound functions go into a table, from which the code reads them. So
  layers of all sizes share one piece of code. Tuples are taken item by item.
- Anything else, such as a flag, a name or a tile's shape, is seen as it is by the Python function.
  Each such *variant* is compiled on its own, when a node first needs it.
"""

import ctypes
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir

from qlab import Array
from qlab_numba.compiler import machine_code
from qlab_numba.compiler.control import WORD
from qlab_numba.compiler.memory import Buffer, checks_bounds
from qlab_numba.compiler.values import BUILDER, Value, constant
from qlab_numba.processors import Processor

Function = Callable[..., Value | None]

_INT64, _BYTE = np.dtype(np.int64), np.dtype(np.uint8)
_addresses: dict[tuple[Function, Processor, str], int] = {}
_one_thread = threading.Lock()


@dataclass(frozen=True, eq=False)
class Bound:
    """Machine code with its constants. The table has the code's address, and then those."""

    function: Function
    constants: Mapping[str, Any]  # which also keeps the arrays alive that the table points to
    table: Array

    @property
    def span(self) -> list[int]:
        """The addresses at which the table starts and ends."""
        return _words(self.table)

    def with_first(self, *arguments: Array | int) -> Callable[..., int]:
        """Give a function that runs the code, without the GIL, on these and any further arguments.

        Further ones are numbers or C arrays. The caller keeps all arrays alive. Nothing is checked.
        """
        words = [ctypes.c_void_p] * (1 + _count_words(self.function))
        run = ctypes.CFUNCTYPE(ctypes.c_int64, *words)(int(self.table[0]))
        return partial(run, self.span[0], *_words(arguments))


def bind(function: Function, **constants: Any) -> Bound:
    """Give a function's code for this machine, from memory, the disk or the compiler."""
    processor, variant = machine_code.processor(), repr(_outline(tuple(constants.items())))
    with _one_thread:
        if (key := (function, processor, variant)) not in _addresses:
            name = f"{function.__module__}.{function.__name__}{variant}{processor}{checks_bounds()}"
            _addresses[key] = machine_code.load(name, lambda: write_ir(function, constants))
    words = [_addresses[key], *_words(tuple(constants.values()))]
    return Bound(function, constants, np.array(words, np.int64))


def write_ir(function: Function, constants: Mapping[str, Any]) -> str:
    """Call a function with stand-ins, and give the LLVM IR that this writes."""
    module, signature = ir.Module(), ir.FunctionType(WORD, [WORD] * (1 + _count_words(function)))
    target = ir.Function(module, signature, machine_code.ENTRY)
    entry, body = target.append_basic_block(), target.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    token = BUILDER.set(builder := ir.IRBuilder(body))
    try:
        address, *words = (Value(word, _INT64) for word in target.args)
        given = iter(words)
        arguments = [
            Buffer(next(given), next(given), _BYTE) if kind is Buffer else next(given)
            for kind in _positional_types(function)
        ]
        table = Buffer.at(address, _INT64)
        places = (table[at:] for at in count(1))
        result = function(*arguments, **{k: _stand_in(v, places) for k, v in constants.items()})
        builder.ret(constant(0 if result is None else result).to(_INT64).llvm)
    finally:
        BUILDER.reset(token)
    return str(module)


def _is_number(item: Any) -> bool:
    return isinstance(item, np.number | int) and not isinstance(item, bool)


def _outline(item: Any) -> Any:
    """Give all that the code depends on: the types of what is in the table, and the rest itself."""
    if isinstance(item, tuple):
        return [_outline(each) for each in item]
    if isinstance(item, Bound | np.ndarray):
        return f"{item.dtype.char}[]" if isinstance(item, np.ndarray) else "code"
    return type(item).__name__ if _is_number(item) else item


def _words(item: Any) -> list[int]:
    """Give what stands for an item in a table, or in a call."""
    if isinstance(item, tuple):
        return [word for each in item for word in _words(each)]
    if isinstance(item, Bound):
        return _words(item.table)
    if isinstance(item, np.ndarray):
        assert item.flags.c_contiguous
        return [start := item.ctypes.data, start + item.nbytes]
    if isinstance(item, np.floating):
        return [int(item.view(f"i{item.itemsize}"))]
    return [int(item)] if _is_number(item) else []


def _stand_in(item: Any, places: Iterator[Buffer]) -> Any:
    """Write the code that reads an item back from the next places in the table."""
    if isinstance(item, tuple):
        items = [_stand_in(each, places) for each in item]
        return type(item)(*items) if hasattr(item, "_fields") else tuple(items)
    if isinstance(item, Bound):
        return _stand_in(item.table, places)
    if isinstance(item, np.ndarray):
        return Buffer(next(places)[0], next(places)[0], item.dtype)
    return next(places).view(np.asarray(item).dtype)[0] if _is_number(item) else item


@cache
def _positional_types(function: Function) -> list[type]:
    parameters = inspect.signature(function).parameters.values()
    return [each.annotation for each in parameters if each.kind != each.KEYWORD_ONLY]


def _count_words(function: Function) -> int:
    return sum(2 if kind is Buffer else 1 for kind in _positional_types(function))
