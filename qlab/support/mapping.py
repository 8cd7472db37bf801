"""Large files are mapped into memory, so that only the parts in use are ever read."""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakSet

from qlab.support.errors import Error
from qlab.support.frozen import owner_of
from qlab.support.limits import current_limits
from qlab.support.storage import PathLike, as_path, read_file

FileContent: TypeAlias = bytes | mmap.mmap

# A smaller file is read: that costs little, and the graph then no longer depends on it.
_SMALLEST_MAPPED = 32 << 20


class _MappedFile(mmap.mmap):
    """A read-only map, with the state that its file was in when it was made."""

    path: Path
    status: os.stat_result

    def is_overwritten(self) -> bool:
        """Tell whether the file was written in place. A removed or replaced one lives on here."""
        try:
            now, then = self.path.stat(), self.status
        except OSError:
            return False
        is_changed = (now.st_mtime_ns, now.st_size) != (then.st_mtime_ns, then.st_size)
        return is_changed and os.path.samestat(now, then)

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self[:],)  # another process may not have the file


_in_use: WeakSet[_MappedFile] = WeakSet()


def map_file(path: PathLike) -> FileContent:
    """Give a file's content for `np.frombuffer`: a read-only map, or the bytes of a small file.

    A `Tensor` takes such an array without a copy. On Windows all files are read, because a mapped
    one could not be saved over.
    """
    file = as_path(path)
    try:
        if os.name != "nt" and file.is_file() and file.stat().st_size >= _SMALLEST_MAPPED:
            current_limits().check(
                "file_bytes", file.stat().st_size, f"The size in bytes of {path}"
            )
            with file.open("rb") as stream:
                mapped = _MappedFile(stream.fileno(), 0, access=mmap.ACCESS_READ)
                mapped.path, mapped.status = file.resolve(), os.fstat(stream.fileno())
            _in_use.add(mapped)
            return mapped
    except (OSError, ValueError):
        pass  # some file systems cannot map, and `read_file` has words for any other fault
    return read_file(path)


def check_not_overwritten(arrays: Iterable[object]) -> None:
    """Raise if any of the arrays lies in a mapped file that has changed under it."""
    if not _in_use:
        return
    if overwritten := {id(each): each.path for each in list(_in_use) if each.is_overwritten()}:
        for array in arrays:
            if path := overwritten.get(id(owner_of(array))):
                raise Error(
                    f"The model's weights are mapped from {path}, which another program has "
                    "written to since it was loaded. Load it again."
                )
