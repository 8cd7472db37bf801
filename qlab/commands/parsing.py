"""Parsing what is typed on a command line into graphs, nodes and options."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qlab import examples
from qlab.data.model_files import load
from qlab.graph import Graph, Node
from qlab.support.errors import Error
from qlab.support.storage import as_path


def model_path(model: str) -> Path:
    """Take a path, or else the name of a bundled example."""
    is_example = model in examples.names("any") and not Path(model).exists()
    return examples.path(model) if is_example else as_path(model)


def load_model(model: str) -> Graph:
    """Load the model that a path, a name such as hf:OWNER/NAME or an example's name stands for."""
    return load(model_path(model) if model in examples.names("any") else model)


def parse_options(arguments: Iterable[str]) -> dict[str, Any]:
    """Read NAME=VALUE arguments. A value is a Python literal if it can be, and otherwise text."""
    options = {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals:
            raise Error(f"An option is written NAME=VALUE, not {argument!r}.")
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
