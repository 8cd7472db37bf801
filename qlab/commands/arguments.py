"""From what is typed on a command line to graphs, arrays and options."""

import ast
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from qlab import examples
from qlab.data import read_arrays
from qlab.errors import Error
from qlab.files import load
from qlab.frozen import Array
from qlab.graph import Graph, Node
from qlab.runtime.inputs import fits_input
from qlab.text import join_words


def model_path(model: str) -> Path:
    """Take a path, or else the name of a bundled example."""
    is_example = model in examples.names() and not Path(model).exists()
    return examples.path(model) if is_example else Path(model)


def load_model(model: str) -> Graph:
    """Load the model that a path or an example's name stands for."""
    return load(model_path(model))


def load_inputs(graph: Graph, arguments: Sequence[str]) -> dict[str, Array]:
    """Read FILE and NAME=FILE arguments. Files without a name fill the inputs in their order."""
    pairs = [_name_and_path(graph, argument) for argument in arguments]
    inputs = {name: _array_for(graph, name, path) for name, path in pairs if name is not None}
    for path in (path for name, path in pairs if name is None):
        open_names = [name for name in graph.inputs if name not in inputs]
        if not open_names:
            raise Error(f"The model has no input left for {path}. Join samples into one array.")
        arrays = read_arrays(path)
        named = {name: arrays[name] for name in open_names if name in arrays}
        inputs |= named or {open_names[0]: _pick(graph, open_names[0], arrays, path)}
    if missing := [name for name in graph.inputs if name not in inputs]:
        wanted = join_words(f"{name!r} ({graph.tensors[name].describe()})" for name in missing)
        raise Error(f"The model needs data for {wanted}. Give it with --input FILE.npy.")
    return inputs


def _name_and_path(graph: Graph, argument: str) -> tuple[str | None, str]:
    for name in graph.inputs:
        if argument.startswith(f"{name}="):
            return name, argument.removeprefix(f"{name}=")
    return None, argument


def _array_for(graph: Graph, name: str, path: str) -> Array:
    arrays = read_arrays(path)
    return arrays[name] if name in arrays else _pick(graph, name, arrays, path)


def _pick(graph: Graph, name: str, arrays: dict[str, Array], path: str) -> Array:
    """Give a file's only array, or the only one that fits, such as the images beside labels."""
    fitting = [array for array in arrays.values() if fits_input(graph.tensors[name], array.shape)]
    for candidates in (list(arrays.values()), fitting):
        if len(candidates) == 1:
            return candidates[0]
    found = join_words(f"{key!r} {array.shape}" for key, array in arrays.items())
    raise Error(
        f"{path} holds {found}, and {'several' if fitting else 'none'} of them could be the input "
        f"of shape {graph.tensors[name].shape}. Save the right one alone, or as {name!r}."
    )


def check_output(graph: Graph, output: str | None, model: str, inputs: Iterable[str] = ()) -> None:
    """Raise if writing `output` would replace a file that the command reads."""
    if output is None or not (target := Path(output).expanduser()).exists():
        return
    for source in (model_path(model), *(Path(_name_and_path(graph, i)[1]) for i in inputs)):
        if source.expanduser().exists() and target.samefile(source.expanduser()):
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
