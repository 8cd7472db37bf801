"""Reading and writing whole files, with errors that say what is in the way."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias
from uuid import uuid4

from qlab.support.errors import Error
from qlab.support.limits import current_limits

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """Convert a user's string or path to a `Path`, with ~ expanded."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected the path of a file, but got a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path's own raises for an unknown user


def read_file(path: PathLike, most: int | None = None) -> bytes:
    """Give a file's bytes: all of them, or only the first `most`."""
    file, limits = as_path(path), current_limits()
    try:
        if file.is_dir():
            raise Error(f"{path} is a folder. Name a file inside it.")
        with file.open("rb") as stream:
            if most is not None:
                return stream.read(most)
            limits.check("file_bytes", file.stat().st_size, f"The size in bytes of {path}")
            if file.is_file():
                return stream.read()
            content = bytearray()  # a pipe or a device has no size, and perhaps no end
            while block := stream.read(1 << 20):
                content += block
                limits.check("file_bytes", len(content), f"The number of bytes from {path}")
            return bytes(content)
    except FileNotFoundError:
        raise Error(f"There is no file {path}. Check the name and the current folder.") from None
    except MemoryError:
        raise Error(f"There is not enough memory to read {path}.") from None
    except (OSError, ValueError) as problem:
        raise Error(f"Cannot read {path}: {getattr(problem, 'strerror', problem)}.") from None


def write_file(path: PathLike, content: bytes) -> None:
    """Write a file whole or not at all, so that a full disk or Ctrl-C loses nothing."""
    try:
        if (target := as_path(path)).exists() and not target.is_file():
            target.write_bytes(content)  # a device or a pipe must not be replaced by a file
        else:
            _replace(target.resolve(), content)
    except (OSError, ValueError, RuntimeError) as problem:
        raise Error(f"Cannot write {path}: {getattr(problem, 'strerror', problem)}.") from None


def _replace(target: Path, content: bytes) -> None:
    """Write to a temporary file beside `target`, and then rename it to `target`."""
    _check_writable(target)
    draft = target.parent / f".{uuid4().hex}.part"
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())  # some disks report that they are full only now
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def drafted(path: PathLike) -> Iterator[Path]:
    """Give a path of the same name in an empty folder, for a file too large for `write_file`.

    If the block ends well, all files in that folder are moved beside `path`, and that one last.
    Otherwise nothing is left, and no older file is touched.
    """
    try:
        target = as_path(path).resolve()
        if target.exists() and not target.is_file():
            raise Error(f"Cannot write {path}: it is a folder, a pipe or a device. Name a file.")
        _check_writable(target)
        with TemporaryDirectory(".part", ".", target.parent) as folder:
            yield (draft := Path(folder, target.name))
            files = [*(file for file in draft.parent.iterdir() if file != draft), draft]
            for file in files:
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            with suppress(OSError):
                shutil.copymode(target, draft)
            for file in files:
                file.replace(target.with_name(file.name))
    except (OSError, ValueError, RuntimeError) as problem:
        raise Error(f"Cannot write {path}: {getattr(problem, 'strerror', problem)}.") from None


def _check_writable(target: Path) -> None:
    if target.exists() and not os.access(target, os.W_OK):
        raise Error(f"Cannot write {target}: it is read-only.")
