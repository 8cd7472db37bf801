"""Loading and saving models. The formats themselves come from plugins."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from qlab.graph import Graph, check_graph
from qlab.records import Format, OpDef, at_node, blaming
from qlab.registry import current_registry
from qlab.runtime.shapes import infer
from qlab.support.errors import Error, check_choice
from qlab.support.gc_pause import gc_paused
from qlab.support.limits import current_limits
from qlab.support.storage import PathLike, as_path, read_file, write_file
from qlab.support.text import join_words

_CONVERT = "Convert it to .tflite or .onnx first"
# What people have in hand when they think that they have a model, by its first bytes.
_LOOK_ALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the model with `git lfs pull`",
    rb".{8}\{\s*\"": f"a safetensors file, which holds only weights. {_CONVERT}",
    rb"(\xef\xbb\xbf)?\s*<": "a web page. Download the raw file instead",
    rb"PK\x03\x04.*data\.pkl": f"a PyTorch file. {_CONVERT}",
    rb"PK\x03\x04.*(metadata\.json|config\.json|weights\.h5)": f"a Keras file. {_CONVERT}",
    rb"PK\x03\x04": "a ZIP archive. Unpack it first",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb"\x1f\x8b": "a gzip archive. Unpack it first",
    rb"BZh|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!": "a compressed archive. Unpack it first",
    rb"\x89HDF": f"a Keras HDF5 file. {_CONVERT}",
    rb"\x80[\x02-\x05]": f"a pickle, as older PyTorch files are. qlab never unpickles. {_CONVERT}",
    rb"\x08\x01\x12": f"a TensorFlow SavedModel. {_CONVERT}",
    rb"\n.{1,5}\n.{1,200}\x12.(Placeholder|Const|NoOp)": f"a TensorFlow graph. {_CONVERT}",
    rb"\x93NUMPY": "a NumPy array, which is data for a model",
}
_TELLING_BYTES = 512


@gc_paused()
def load(path: PathLike) -> Graph:
    """Read a model file."""
    if os.path.isfile(as_path(path) / "saved_model.pb"):  # noqa: PTH113  # Path's own may raise
        raise Error(f"{path} is the folder of a TensorFlow SavedModel. {_CONVERT}.")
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
            _check_loaded(graph, registry.ops)
            return replace(infer(graph), name=Path(path).stem, file_format=file_format.name)
        except Error as problem:
            raise Error(f"Cannot load {path}: {problem}") from problem.__cause__

    if not content:
        raise Error(f"{path} is empty, so it is no model. Copy or download it again.")
    for pattern, description in _LOOK_ALIKES.items():
        if re.match(pattern, content[:_TELLING_BYTES], re.DOTALL):
            raise Error(f"{path} is no model: it is {description}.")
    suffixes = [suffix for known in registry.formats.values() for suffix in known.suffixes]
    readable = join_words(suffixes) or "no format, because no format plugin is loaded"
    raise Error(f"{path} is no model that qlab can read. It reads {readable}.")


def _check_loaded(graph: Graph, ops: Mapping[str, OpDef]) -> None:
    """Hold any format to the limits, and each node to its op's signature, which passes rely on."""
    limits = current_limits()
    limits.check("nodes", len(graph.nodes), "The number of nodes")
    for name, tensor in graph.tensors.items():
        limits.check("rank", len(tensor.shape or ()), f"The number of axes of {name!r}")
    for node in graph.nodes:
        if node.op in ops:
            with at_node(node):
                ops[node.op].complete(node)


def save(graph: Graph, path: PathLike) -> None:
    """Write a model file, in the format that the path's suffix names."""
    check_graph(graph)
    formats = reversed([*current_registry().formats.values()])
    writers = {suffix: f for f in formats if f.write for suffix in f.suffixes}
    suffix = as_path(path).suffix.lower()
    if suffix not in writers:
        raise Error(
            f"Cannot tell the format of {path}. End it in {join_words(sorted(writers), 'or')}."
        )
    try:
        content = _written(graph, writers[suffix])
    except Error as problem:
        raise Error(f"Cannot save {path}: {problem}") from problem.__cause__
    write_file(path, content)


def saved_bytes(graph: Graph) -> bytes:
    """Give what `save` would write, without touching the disk.

    The format is the one that the graph was loaded from, or else the one that its runtime loads.
    """
    check_graph(graph)
    registry = current_registry()
    arithmetic = registry.arithmetics.get(graph.arithmetic)
    name = graph.file_format or (arithmetic.file_format if arithmetic else "")
    if not name:
        raise Error(
            f"The graph comes from no file, and the arithmetic {graph.arithmetic} names no format."
        )
    check_choice("file format", name, registry.formats)
    return _written(graph, registry.formats[name])


@gc_paused()
def _written(graph: Graph, file_format: Format) -> bytes:
    if file_format.write is None:
        raise Error(f"The format {file_format.name} can be read, but not written.")
    registry = current_registry()
    with blaming(registry.culprit(file_format)):
        return bytes(file_format.write(infer(graph), registry.ops))
