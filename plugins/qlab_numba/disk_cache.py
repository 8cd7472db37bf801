"""Where compiled code is kept between runs.

Numba notices a change to the file of a cached function, but not to the files of the functions that
it calls. So each state of this whole package gets a folder of its own, in the user's cache. That
also leaves the install folder alone, which may be read-only.
"""

import contextlib
import hashlib
import os
import platform
import sys
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_MARK = "complete"


@cache
def _folder() -> Path:
    root = (
        os.environ.get("NUMBA_CACHE_DIR")
        or os.environ.get("XDG_CACHE_HOME")
        or os.environ.get("LOCALAPPDATA")
        or os.path.expanduser("~/.cache")  # noqa: PTH111  (Path's raises if there is no home)
    )
    return Path(root, "qlab-numba", _fingerprint())


def _fingerprint() -> str:
    """Hash everything that the compiled code depends on. Numba itself tells processors apart."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    numba = find_spec("numba")
    if numba and numba.origin:
        sources.append(Path(numba.origin))
    files = [(str(path), path.stat().st_mtime_ns, path.read_bytes()) for path in sources]
    # Worker pools set a number of threads, which changes no code.
    names = [name for name in os.environ if name.startswith("NUMBA_") and "THREAD" not in name]
    settings = {name: os.environ[name] for name in sorted(names)}
    state = (files, settings, sys.version, platform.machine())
    return hashlib.sha256(repr(state).encode()).hexdigest()[:16]


def writable_folder() -> Path | None:
    """Return the folder, unless it cannot be written. Then every process compiles for itself."""
    if _folder().parts[0] == "~":  # there is no home
        return None
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_folder()).close()
    except OSError:
        return None
    return _folder()


def is_warm() -> bool:
    """Tell whether an earlier process has left all of the code there."""
    return os.access(_folder() / _MARK, os.F_OK) and os.access(_folder(), os.W_OK)


def mark_warm() -> None:
    """Note that all of the code is there now."""
    with contextlib.suppress(OSError):
        (_folder() / _MARK).touch()
