"""From what is typed on a command line to graphs, arrays and options."""

import ast
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from qlab import examples
from qlab.data import load_data, read_arrays
from qlab.data.images import IMAGE_SUFFIXES, describe_images
from qlab.data.loading import files_in
from qlab.errors import Error
from qlab.files import load
from qlab.frozen import Array
from qlab.graph import Graph, Node
from qlab.storage import as_path
from qlab.text import join_words


def model_path(model: str) -> Path:
    """Take a path, or else the name of a bundled example."""
    is_example = model in examples.names() and not Path(model).exists()
    return examples.path(model) if is_example else as_path(model)


def load_model(model: str) -> Graph:
    """Load the model that a path or an example's name stands for."""
    return load(model_path(model))


@dataclass(frozen=True)
class DataFiles:
    """The FILE and NAME=FILE arguments of a command, and the options of `load_data`."""

    arguments: Sequence[str]
    pixels: str | None
    resize: str
    values: str | None

    def __bool__(self) -> bool:
        return bool(self.arguments)

    def paths(self, graph: Graph) -> list[Path]:
        """Give the files that are read."""
        given = [as_path(_name_and_path(graph, argument)[1]) for argument in self.arguments]
        return [file for path in given for file in (files_in(path) if path.is_dir() else [path])]

    def load(self, graph: Graph) -> dict[str, Array]:
        """Read the data. Files without a name fill the inputs in their order."""
        pairs = [_name_and_path(graph, argument) for argument in self.arguments]
        inputs = {name: self._load(graph, name, path) for name, path in pairs if name is not None}
        for path in (path for name, path in pairs if name is None):
            open_names = [name for name in graph.inputs if name not in inputs]
            if not open_names:
                raise Error(
                    f"The model has no input left for {path}. Put the samples in one folder."
                )
            arrays = read_arrays(path) if len(open_names) > 1 and path.endswith(".npz") else {}
            named = {name: arrays[name] for name in open_names if name in arrays}
            inputs |= named or {open_names[0]: self._load(graph, open_names[0], path)}
        if missing := [name for name in graph.inputs if name not in inputs]:
            wanted = join_words(f"{name!r} ({graph.tensors[name].describe()})" for name in missing)
            raise Error(f"The model needs data for {wanted}. Give it with --input FILE.npy.")
        return inputs

    def _load(self, graph: Graph, name: str, path: str) -> Array:
        array: Array = load_data(
            path, graph, name, pixels=self.pixels, resize=self.resize, values=self.values
        )
        first = files_in(as_path(path))[0] if as_path(path).is_dir() else Path(path)
        if first.suffix.lower() in IMAGE_SUFFIXES:
            done = describe_images(graph.tensors[name], self.pixels, self.resize)
            click.echo(f"qlab: {done} See --pixels and --resize.", err=True)
        return array


def _name_and_path(graph: Graph, argument: str) -> tuple[str | None, str]:
    for name in graph.inputs:
        if argument.startswith(f"{name}="):
            return name, argument.removeprefix(f"{name}=")
    return None, argument


def check_output(output: str | None, sources: Iterable[Path]) -> None:
    """Raise if writing `output` would replace a file that the command reads."""
    if output is None or not os.path.exists(as_path(output)):  # noqa: PTH110  # it never raises
        return
    for source in sources:
        if os.path.exists(source) and as_path(output).samefile(source):  # noqa: PTH110
            raise Error(f"The output would replace {source}. Choose another name.")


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
