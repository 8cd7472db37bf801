"""Where compiled code is kept between runs.

Each state of this package's source gets a folder of its own, in the user's cache. That leaves the
install folder alone, which may be read-only. A cache that cannot be used only costs time.
"""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

_FOLDERS_KEPT, _SECONDS_KEPT = 4, 30 * 24 * 3600
_DIGEST_BYTES = 32


@cache
def _folder() -> Path | None:
    root = (
        os.environ.get("NUMBA_CACHE_DIR")
        or os.environ.get("XDG_CACHE_HOME")
        or os.environ.get("LOCALAPPDATA")
        or os.path.expanduser("~/.cache")  # noqa: PTH111  (Path's raises if there is no home)
    )
    sources = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
    return None if root.startswith("~") else Path(root, "qlab-numba", _short_hash(sources))


def is_warm() -> bool:
    """Tell whether an earlier process has left code there."""
    folder = _folder()
    return folder is not None and os.access(folder, os.R_OK)


def read(name: str) -> bytes | None:
    """Give the code that was stored under a name, unless it is missing or damaged."""
    with suppress(OSError):
        if folder := _folder():
            stored = (folder / _short_hash(name.encode())).read_bytes()
            digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            return code if digest == hashlib.sha256(code).digest() else None
    return None


def write(name: str, code: bytes) -> None:
    """Store code under a name. Its digest shows a reader whether all of it has arrived."""
    with suppress(OSError):
        if folder := _folder():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _short_hash(name.encode())).write_bytes(hashlib.sha256(code).digest() + code)


def prune() -> None:
    """Delete the folders of other versions, but for a few that were used within a month."""
    if (own := _folder()) is None:
        return
    with suppress(OSError):
        os.utime(own)  # a folder's time says when it was last used
    with suppress(OSError):
        folders = own.parent.glob("[0-9a-f]" * len(own.name))
        others = sorted(((f.stat().st_mtime, f) for f in folders if f != own), reverse=True)
        for rank, (last_used, folder) in enumerate(others, start=2):
            if rank > _FOLDERS_KEPT or last_used < time.time() - _SECONDS_KEPT:
                shutil.rmtree(folder, ignore_errors=True)


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
