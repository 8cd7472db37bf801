"""Loading and saving models. The formats themselves come from plugins."""

from dataclasses import replace
from pathlib import Path

from qlab.errors import Error
from qlab.graph import Graph, check_graph
from qlab.inference import infer
from qlab.records import blaming
from qlab.registry import current_registry
from qlab.storage import PathLike, as_path, read_file, write_file
from qlab.text import join_words

# What people have in hand when they think that they have a model, by its first bytes.
_LOOK_ALIKES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the model with `git lfs pull`",
    b"<": "a web page. Download the raw file instead",
    b"PK\x03\x04": "a ZIP archive, as Keras and PyTorch files are. Unpack or convert it first",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"\x89HDF": "a Keras HDF5 file. Convert it first",
    b"\x93NUMPY": "a NumPy array, which is data for a model",
}


def load(path: PathLike) -> Graph:
    """Read a model file."""
    content = read_file(path)
    registry = current_registry()
    for file_format in registry.formats.values():
        try:
            with blaming(culprit := registry.culprit(file_format)):
                if not file_format.recognizes(content):
                    continue
                graph = file_format.read(content, registry.ops, as_path(path).parent)
            if not isinstance(graph, Graph):
                raise Error(f"{culprit} must give a Graph, not a {type(graph).__name__}.")
            return replace(infer(graph), name=Path(path).stem)
        except Error as problem:
            raise Error(f"Cannot load {path}: {problem}") from problem.__cause__

    if not content:
        raise Error(f"{path} is empty, so it is no model. Copy or download it again.")
    for start, description in _LOOK_ALIKES.items():
        if content[:200].lstrip().startswith(start):
            raise Error(f"{path} is no model: it is {description}.")
    suffixes = [suffix for known in registry.formats.values() for suffix in known.suffixes]
    readable = join_words(suffixes) or "no format, because no format plugin is loaded"
    raise Error(f"{path} is no model that qlab can read. It reads {readable}.")


def save(graph: Graph, path: PathLike) -> None:
    """Write a model file, in the format that the path's suffix names."""
    check_graph(graph)
    registry = current_registry()
    writers = {
        suffix: (f, f.write)
        for f in reversed([*registry.formats.values()])
        if f.write
        for suffix in f.suffixes
    }
    suffix = as_path(path).suffix.lower()
    if suffix not in writers:
        raise Error(
            f"Cannot tell the format of {path}. End it in {join_words(sorted(writers), 'or')}."
        )
    try:
        file_format, write = writers[suffix]
        with blaming(registry.culprit(file_format)):
            content = bytes(write(infer(graph), registry.ops))
    except Error as problem:
        raise Error(f"Cannot save {path}: {problem}") from problem.__cause__
    write_file(path, content)
