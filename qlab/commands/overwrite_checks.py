"""Checks that keep a command's --output from replacing a model or its data."""

import os
from collections.abc import Iterable
from pathlib import Path

from qlab.registry import current_registry
from qlab.support.errors import Error
from qlab.support.storage import as_path, read_file


def check_output(output: str | None, sources: Iterable[Path]) -> None:
    """Raise if writing `output` would replace a file that the command reads."""
    if output is None or not os.path.exists(as_path(output)):  # noqa: PTH110  # it never raises
        return
    for source in sources:
        if os.path.exists(source) and as_path(output).samefile(source):  # noqa: PTH110
            raise Error(f"The output would replace {source}. Choose another name.")


def check_results_output(output: str | None, sources: Iterable[Path]) -> None:
    """Raise if writing results to `output` would replace a source, or any other model file."""
    check_output(output, sources)
    if output is None or not os.path.isfile(as_path(output)):  # noqa: PTH113
        return
    content, formats = read_file(output), current_registry().formats.values()
    # A file with no suffix that holds no earlier results could be an ONNX model's weights.
    is_unknown = content and not as_path(output).suffix and not content.startswith(b"PK")
    if is_unknown or any(each.recognizes(content) for each in formats):
        kind = "may be part of a model" if is_unknown else "is a model"
        raise Error(f"The output would replace {output}, which {kind}. Choose another name.")
