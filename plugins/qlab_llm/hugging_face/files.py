"""The JSON files of a folder."""

import json
from pathlib import Path
from typing import Any

from qlab import Error
from qlab_llm.metadata import MOST_TEXT_BYTES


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
        raise Error(f"its {file.name} is truncated or damaged: {problem}.") from None
    if not isinstance(content, dict):
        raise Error(f"its {file.name} must hold keys and values.")
    return content
