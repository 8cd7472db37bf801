"""From what is typed on a command line to graphs, nodes and options."""

import ast
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qlab import examples
from qlab.data.model_files import load
from qlab.graph import Graph, Node
from qlab.registry import current_registry
from qlab.support.errors import Error
from qlab.support.storage import as_path, read_file


def model_path(model: str) -> Path:
    """Take a path, or else the name of a bundled example."""
    is_example = model in examples.names() and not Path(model).exists()
    return examples.path(model) if is_example else as_path(model)


def load_model(model: str) -> Graph:
    """Load the model that a path or an example's name stands for."""
    return load(model_path(model))


def check_output(output: str | None, sources: Iterable[Path]) -> None:
    """Raise if writing `output` would replace a file that the command reads."""
    if output is None or not os.path.exists(as_path(output)):  # noqa: PTH110  # it never raises
        return
    for source in sources:
        if os.path.exists(source) and as_path(output).samefile(source):  # noqa: PTH110
            raise Error(f"The output would replace {source}. Choose another name.")


def check_results_output(output: str | None, sources: Iterable[Path]) -> None:
    """Do as `check_output` does, and raise too if results would replace a model of any name."""
    check_output(output, sources)
    if output is None or not os.path.isfile(as_path(output)):  # noqa: PTH113
        return
    content, formats = read_file(output), current_registry().formats.values()
    # A file with no suffix that holds no earlier results could be an ONNX model's weights.
    is_unknown = content and not as_path(output).suffix and not content.startswith(b"PK")
    if is_unknown or any(each.recognizes(content) for each in formats):
        kind = "may be part of a model" if is_unknown else "is a model"
        raise Error(f"The output would replace {output}, which {kind}. Choose another name.")


def parse_options(settings: Iterable[str]) -> dict[str, Any]:
    """Read NAME=VALUE arguments. A value is a Python literal if it can be, and otherwise text."""
    options = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise Error(f"An option is written NAME=VALUE, not {setting!r}.")
        try:
            options[name] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            options[name] = value
    return options


def parse_node(graph: Graph, text: str) -> Node:
    """Find a node by its name, or else by its index."""
    is_index = re.fullmatch(r"-?[0-9]+", text) and all(node.name != text for node in graph.nodes)
    return graph.node(int(text) if is_index else text)


def parse_index(text: str | None) -> tuple[int, ...] | None:
    """Read "0,5,5,2", with or without brackets."""
    try:
        return (
            None if text is None else tuple(map(int, text.strip("[]() ").replace(",", " ").split()))
        )
    except ValueError:
        raise Error(f"An index is whole numbers with commas between them, not {text!r}.") from None
