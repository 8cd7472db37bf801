"""Loading the compiled code, which nothing does until a kernel takes a node."""

import math
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from qlab import Declined
from qlab_numba import disk_cache

# Rough times on one core of a recent processor.
_SECONDS_TO_LOAD, _SECONDS_TO_COMPILE = 0.8, 8.0

_outcome: list[ModuleType | str] = []  # once tried: the code, or why there is none


def startup() -> float:
    """Guess the seconds that `compiled_code` would still take. All kernels load together."""
    if _outcome:
        return math.inf if isinstance(_outcome[0], str) else 0.0
    return _first_guess()


@cache
def _first_guess() -> float:
    if find_spec("numba") is None:
        return math.inf
    return _SECONDS_TO_LOAD if disk_cache.is_warm() else _SECONDS_TO_COMPILE


def compiled_code() -> ModuleType:
    """Return the package `compiled`, or decline if Numba cannot run here."""
    if not _outcome:
        _outcome.append(_load())
    if isinstance(_outcome[0], str):
        raise Declined(_outcome[0])
    return _outcome[0]


def _load() -> ModuleType | str:
    try:
        numba = import_module("numba")
    except ImportError as problem:
        return f"Numba cannot be imported ({problem}); run pip install numba"
    if numba.config.DISABLE_JIT:
        return "NUMBA_DISABLE_JIT is set"
    try:
        code = import_module("qlab_numba.compiled")
    except Exception as problem:  # such as a change in Numba; the NumPy kernels still work
        reason = f"Numba {numba.__version__} cannot compile the kernels: {problem}"
        warnings.warn(reason, stacklevel=1)
        return reason
    disk_cache.mark_warm()
    return code
