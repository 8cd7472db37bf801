"""Loading the compiler, which nothing does until a kernel takes a node."""

import math
import os
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from qlab import Declined, Error
from qlab_numba import disk_cache

# Rough times for a model's kernels, on one core of a recent processor.
_SECONDS_TO_LOAD, _SECONDS_TO_COMPILE = 0.3, 0.8

_outcome: list[ModuleType | str] = []  # once tried: the code, or why there is none


def startup() -> float:
    """Guess the seconds that the compiled kernels would still need to start."""
    if _outcome:
        return math.inf if isinstance(_outcome[0], str) else 0.0
    return _first_guess()


@cache
def _first_guess() -> float:
    if find_spec("llvmlite") is None:
        return math.inf
    return _SECONDS_TO_LOAD if disk_cache.is_warm() else _SECONDS_TO_COMPILE


def compiled_code() -> ModuleType:
    """Return the package `compiled`, or decline if nothing can be compiled here."""
    if not _outcome:
        _outcome.append(_load())
    if isinstance(_outcome[0], str):
        raise Declined(_outcome[0])
    return _outcome[0]


def _load() -> ModuleType | str:
    if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
        return "NUMBA_DISABLE_JIT is set"
    try:
        llvmlite = import_module("llvmlite")
    except ImportError as problem:
        return f"Numba's compiler cannot be imported ({problem}); run pip install numba"
    try:
        code = import_module("qlab_numba.compiled")
    except Error:
        raise
    except Exception as problem:  # such as a change in llvmlite; the NumPy kernels still work
        reason = f"llvmlite {llvmlite.__version__} cannot compile the kernels: {problem}"
        warnings.warn(reason, stacklevel=1)
        return reason
    disk_cache.prune()
    return code
