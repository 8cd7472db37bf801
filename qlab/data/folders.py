"""Listing the files of a folder, in the order that people expect."""

import re
from pathlib import Path

from qlab.support.errors import Error

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def files_in(folder: Path) -> list[Path]:
    """Give all files but hidden ones, also those in subfolders and behind links.

    A number in a name counts as one, so 2 comes before 10.
    """
    files: list[Path] = []
    waiting: list[tuple[Path, tuple[Path, ...]]] = [(folder, ())]
    while waiting:
        current, above = waiting.pop()
        if (real := current.resolve()) in above:  # a link back up would never end
            continue
        try:
            for entry in current.iterdir():
                if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FILES:
                    continue
                if entry.is_dir():
                    waiting.append((entry, (*above, real)))
                else:
                    files.append(entry)
        except OSError as problem:
            raise Error(f"Cannot read the folder {current}: {problem.strerror}.") from None
    return sorted(files, key=lambda file: ([*map(_with_long_numbers, file.parts)], file))


def _with_long_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
