"""The JSON files of a folder."""

import json
from pathlib import Path
from typing import Any

from qlab import Error, current_limits


def text_of(file: Path) -> str:
    """Give the text of a file in UTF-8."""
    try:
        current_limits().check("file_bytes", file.stat().st_size, f"The size of {file.name}")
        return file.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as problem:
        raise Error(f"its {file.name} cannot be read: {problem}.") from None


def json_of(file: Path) -> dict[str, Any]:
    """Give the keys and values of a JSON file, or none if there is no such file."""
    try:
        content = json.loads(text_of(file)) if file.exists() else {}
    except (ValueError, RecursionError) as problem:
        raise Error(f"its {file.name} is truncated or damaged: {problem}.") from None
    if not isinstance(content, dict):
        raise Error(f"its {file.name} must hold keys and values.")
    return content
