"""Finding the text of a function, and of the functions that it calls."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from qlab.support.errors import Error

_NO_FILE = "a notebook cell"


@dataclass(frozen=True)
class Excerpt:
    """A piece of source code, and the file that it is from."""

    path: str
    code: str


def functions_behind(called: Any) -> list[FunctionType]:
    """Return the Python functions that make up a callable, the main one first.

    This looks through decorators, `functools.partial` and bound methods. A function that was given
    to a generic one, as an argument of `partial` or as its object's `function`, follows it.
    NumPy's own functions, and those written in C, are left out.
    """
    if hasattr(called, "__wrapped__"):
        parts = [called.__wrapped__]
    elif isinstance(called, partial):
        parts = [called.func]
    elif inspect.ismethod(called):
        parts = [called.__func__, getattr(called.__self__, "function", None)]
    elif isinstance(called, FunctionType):
        return [] if _package_of(called) == "numpy" else [called]
    else:  # perhaps an object with a __call__ method
        method = inspect.getattr_static(type(called), "__call__", None)
        parts = [method] if isinstance(method, FunctionType) else []
    if isinstance(called, partial):
        parts += [*called.args, *called.keywords.values()]
    return list(dict.fromkeys(function for part in parts for function in functions_behind(part)))


def with_helpers(functions: list[FunctionType], *, same_file: bool) -> list[FunctionType]:
    """Return the functions, and then all that they call, however indirectly, in file order.

    With `same_file` a call is followed only within a file. Otherwise it is followed within the
    caller's package and into qlab, and the methods of a class that is used count too.
    """
    found = list(dict.fromkeys(functions))
    for caller in found:  # it grows as we go
        for helper in functions_used_by(caller, methods=not same_file):
            if same_file:
                is_near = helper.__code__.co_filename == caller.__code__.co_filename
            else:
                is_near = _package_of(helper) in (_package_of(caller), "qlab")
            if is_near and helper not in found:
                found.append(helper)
    given = len(set(functions))
    return found[:given] + sorted(found[given:], key=_place)


def excerpt_of(function: FunctionType) -> Excerpt:
    """Return a function's source, with its decorators. Raise if Python has not kept it."""
    try:
        code = inspect.getsource(function)
    except OSError:
        raise Error(
            f"Python has not kept the source of {function.__name__}. "
            "Define it in a file or in a notebook cell."
        ) from None
    return Excerpt(path_of(function), textwrap.dedent(code).rstrip())


def assignments_of(value: object, neighbour: FunctionType) -> list[Excerpt]:
    """Return the statement that defines a constant, after those of the constants that it names.

    They are looked for at the top level of the file that has the function `neighbour`.
    """
    text = Path(neighbour.__code__.co_filename).read_text(encoding="utf-8")
    wanted = {name for name, each in neighbour.__globals__.items() if each is value}
    excerpts: list[Excerpt] = []
    for statement in reversed(ast.parse(text).body):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if ast.unparse(target) in wanted and statement.value:
                wanted |= {n.id for n in ast.walk(statement.value) if isinstance(n, ast.Name)}
                code = ast.get_source_segment(text, statement) or ""
                excerpts.insert(0, Excerpt(path_of(neighbour), code))
    return excerpts


def file_defining(record: object, package: str) -> Excerpt | None:
    """Return the whole file of a package that defines a record, alone or in a list, if one does."""
    for name in sorted(sys.modules, reverse=True):  # a package may import it from its files
        module = sys.modules[name]
        if name.partition(".")[0] == package and module.__file__:
            values = (v if isinstance(v, list) else [v] for v in vars(module).values())
            if any(each is record for value in values for each in value):
                file = Path(module.__file__)
                path = "/".join(file.parts[-name.count(".") - 1 - (file.stem == "__init__") :])
                return Excerpt(path, file.read_text(encoding="utf-8").rstrip())
    return None


def path_of(function: FunctionType) -> str:
    """Return a function's file from its top package on, which is the same on every machine."""
    file = Path(function.__code__.co_filename)
    if not file.is_file():
        return _NO_FILE
    depth = function.__globals__.get("__name__", "").count(".") + 1 + (file.stem == "__init__")
    return "/".join(file.parts[-depth:])


def _place(function: FunctionType) -> tuple[str, int]:
    return path_of(function), function.__code__.co_firstlineno


def _package_of(function: FunctionType) -> str:
    return (function.__module__ or "").partition(".")[0]


def functions_used_by(function: FunctionType, *, methods: bool = False) -> Iterator[FunctionType]:
    """Yield the global functions that a function names, and perhaps the methods of such classes."""
    for name in _names_in(function.__code__):
        value = function.__globals__.get(name)
        for member in vars(value).values() if methods and isinstance(value, type) else [value]:
            if inspect.isroutine(member):
                yield from functions_behind(member)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # a function inside the function
            yield from _names_in(constant)
