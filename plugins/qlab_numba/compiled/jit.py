"""The two decorators: `kernel` for what Python calls, and `helper` for what kernels call."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import numba
import numpy as np

from qlab_numba import disk_cache

Function = TypeVar("Function", bound=Callable[..., Any])

_numba: Any = numba  # its own annotations cover too little
# No divisor is ever zero, and Python's check for that would keep loops from being vectorized.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_dispatchers: list[Any] = []  # they own the compiled code


def helper(function: Function) -> Function:
    """Compile a function as part of the kernels that call it."""
    return cast(Function, _numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Compile a function now, for the types in its annotations and no others. It frees the GIL.

    Numba would check the types on every call, which takes longer than a small layer does. So it
    gets to do that only under NUMBA_BOUNDSCHECK=1.
    """
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    signature = tuple(map(_numba_type, hints))
    _dispatchers.append(checked := _compile(function, signature))
    return cast(Function, checked if _numba.config.BOUNDSCHECK else checked.get_overload(signature))


def _compile(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    if folder := disk_cache.writable_folder():
        usual_folder, _numba.config.CACHE_DIR = _numba.config.CACHE_DIR, str(folder)
        try:
            return _numba.njit(signature, nogil=True, cache=True, **_OPTIONS)(function)
        except Exception:  # a damaged file or a full disk; any other fault shows again below
            _forget(function, folder)
        finally:
            _numba.config.CACHE_DIR = usual_folder
    return _numba.njit(signature, nogil=True, **_OPTIONS)(function)


def _forget(function: Callable[..., Any], folder: Path) -> None:
    for file in folder.rglob(f"*.{function.__name__}-*"):
        with contextlib.suppress(OSError):
            file.unlink()


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return _numba_type(get_args(hint)[0]).copy(readonly=True)
    if get_origin(hint) is np.ndarray:
        (element,) = get_args(get_args(hint)[1])
        return _numba.from_dtype(np.dtype(element))[::1]
    if issubclass(hint, tuple):
        fields = [_numba_type(field) for field in hint.__annotations__.values()]
        return _numba.types.BaseTuple.from_types(fields, hint)
    return _numba.typeof(hint())
