"""The text and JSON files of a folder, and the error for a damaged file."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from qlab import Error
from qlab_llm.metadata import MOST_TEXT_BYTES

_LFS_POINTER = b"version https://git-lfs"  # what `git clone` leaves in place of a large file


def text_of(file: Path) -> str:
    """Give the text of a file in UTF-8."""
    try:
        if not file.is_file() or file.stat().st_size > MOST_TEXT_BYTES:  # a pipe would never end
            raise Error(f"its {file.name} must be a file of at most {MOST_TEXT_BYTES >> 20} MiB.")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as problem:
        raise Error(f"its {file.name} cannot be read: {problem}.") from None


def json_of(file: Path) -> dict[str, Any]:
    """Give the keys and values of a JSON file, or none if there is no such file."""
    try:
        content = json.loads(text_of(file)) if file.exists() else {}
        json.dumps(content, ensure_ascii=False).encode()  # JSON can spell half of a character
    except (ValueError, RecursionError) as problem:
        raise damaged(file, problem) from None
    if not isinstance(content, dict):
        raise Error(f"its {file.name} must hold keys and values.")
    return content


def damaged(file: Path, problem: Exception) -> Error:
    """Make the error for a file of the folder that cannot be parsed."""
    with suppress(OSError), file.open("rb") as stream:
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return Error(f"its {file.name} is a Git LFS pointer. Fetch it with `git lfs pull`.")
    return Error(f"its {file.name} is truncated or damaged: {problem}. Copy or download it again.")
