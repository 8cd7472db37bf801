"""Loading and saving models. The formats themselves come from plugins."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from qlab.graph import Graph, check_graph
from qlab.records import Format, OpDef, at_node, blaming
from qlab.registry import current_registry
from qlab.runtime.shapes import infer
from qlab.support.errors import Error, check_choice
from qlab.support.gc_pause import gc_paused
from qlab.support.limits import current_limits
from qlab.support.storage import PathLike, as_path, drafted, read_file, write_file
from qlab.support.text import join_words, shorten

_CONVERT = "Convert it to .tflite or .onnx first"
# What people have in hand when they think that they have a model, by its first bytes.
_LOOK_ALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the model with `git lfs pull`",
    rb".{8}\{\s*\"": (
        "a safetensors file, which holds only weights. For a language model, load its folder. "
        "Convert any other to .tflite or .onnx"
    ),
    rb"\{\s*\"": "a JSON file. If it is a language model's config.json, load its folder",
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
_LONGEST_CAUSE = 2000  # characters
_MOST_BYTES_TO_ASK = 256 << 20
_START_BYTES = 4096  # what a format that reads by path is shown of a file


@gc_paused()
def load(path: PathLike) -> Graph:
    """Read a model from a file or a folder, or fetch one by a name such as "hf:owner/name"."""
    registry = current_registry()
    local, name = _located(path)
    if os.path.isfile(local / "saved_model.pb"):  # noqa: PTH113  # Path's own may raise
        raise Error(f"{path} is the folder of a TensorFlow SavedModel. {_CONVERT}.")
    file_format, content = _format_read_by_path(local), b""
    if file_format is None:
        content = read_file(local if _format_that_fetches(path) else path)
    try:
        if file_format := file_format or _format_read_whole(content):
            with blaming(culprit := registry.culprit(file_format)):
                graph = _read(file_format, local, content)
            if not isinstance(graph, Graph):
                raise Error(f"{culprit} must give a Graph, not a {type(graph).__name__}.")
            _check_loaded(graph, registry.ops)
            return replace(infer(graph), name=name, file_format=file_format.name)
    except Error as problem:
        raise _cannot_load(path, problem) from problem.__cause__
    raise _no_model(path, content)


def _cannot_load(path: PathLike, problem: Error) -> Error:
    """Make the error. A damaged file may have put a name of any length into `problem`."""
    cause = str(problem)
    is_endless = len(cause) > _LONGEST_CAUSE
    return Error(f"Cannot load {path}: {shorten(cause, _LONGEST_CAUSE) if is_endless else cause}")


def _format_that_fetches(path: PathLike) -> Format | None:
    fetchers = (f for f in current_registry().formats.values() if f.prefix and f.fetch)
    return next((f for f in fetchers if isinstance(path, str) and path.startswith(f.prefix)), None)


def _located(path: PathLike) -> tuple[Path, str]:
    """Give the place of a model on this machine, once it is fetched, and a name for its graph."""
    local = named = as_path(path)
    if (source := _format_that_fetches(path)) and source.fetch:
        try:
            with blaming(current_registry().culprit(source)):
                local = source.fetch(str(path).removeprefix(source.prefix))
        except Error as problem:
            raise _cannot_load(path, problem) from problem.__cause__
    # The dots in a folder's name, as in Llama-3.2-1B, start no suffix.
    return local, named.absolute().name if os.path.isdir(local) else named.stem  # noqa: PTH112


def _format_read_by_path(path: Path) -> Format | None:
    """Give the format that takes a folder, or a file by its first bytes alone."""
    registry = current_registry()
    is_folder = os.path.isdir(path)  # noqa: PTH112
    if not (is_folder or os.path.isfile(path)):  # noqa: PTH113  # a pipe can be read only once
        return None
    start = b"" if is_folder else read_file(path, _START_BYTES)
    earlier: list[Format] = []  # they have to see a file whole
    for each in registry.formats.values():
        if each.read_path is None:
            earlier.append(each)
            continue
        with blaming(registry.culprit(each)):
            if is_folder and each.recognizes_folder and each.recognizes_folder(path):
                return each
            is_its_own = not is_folder and each.recognizes(start)
        if is_its_own:
            return None if _is_claimed(path, earlier, each) else each
    return None


def _is_claimed(path: Path, earlier: list[Format], later: Format) -> bool:
    """Tell whether a format that comes first takes a file. A large one goes by the suffixes."""
    if not earlier or path.stat().st_size > _MOST_BYTES_TO_ASK:
        return any(set(each.suffixes) & set(later.suffixes) for each in earlier)
    return _format_read_whole(read_file(path)) is not later


def _format_read_whole(content: bytes) -> Format | None:
    registry = current_registry()
    for each in registry.formats.values():
        with blaming(registry.culprit(each)):
            if each.recognizes(content):
                return each
    return None


def _read(file_format: Format, path: Path, content: bytes) -> Graph:
    """Read by path, unless the bytes are at hand already."""
    ops = current_registry().ops
    if file_format.read_path and not content:
        return file_format.read_path(path, ops)
    if file_format.read is None:
        raise Error(f"a {file_format.name} model cannot come from a pipe. Save it to a file first.")
    return file_format.read(content, ops, path.parent)


def _no_model(path: PathLike, content: bytes) -> Error:
    """Make the error for a file that no format recognizes. It says what the file is instead."""
    if not content:
        return Error(f"{path} is empty, so it is no model. Copy or download it again.")
    for pattern, description in _LOOK_ALIKES.items():
        if re.match(pattern, content[:_TELLING_BYTES], re.DOTALL):
            return Error(f"{path} is no model: it is {description}.")
    formats = current_registry().formats.values()
    suffixes = [suffix for known in formats for suffix in known.suffixes]
    readable = join_words(suffixes) or "no format, because no format plugin is loaded"
    return Error(f"{path} is no model that qlab can read. It reads {readable}.")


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
    file_format = writer_of(path)
    is_pipe = os.path.exists(as_path(path)) and not as_path(path).is_file()  # noqa: PTH110
    if file_format.write_path and not (is_pipe and file_format.write):
        with drafted(path) as draft, _saving(path):
            _write_to(draft, graph, file_format)
    else:
        with _saving(path):
            content = _written(graph, file_format)
        write_file(path, content)


def writer_of(path: PathLike) -> Format:
    """Give the format that a path's suffix names."""
    formats = reversed([*current_registry().formats.values()])
    writers = {suffix: f for f in formats if f.write or f.write_path for suffix in f.suffixes}
    suffix = as_path(path).suffix.lower()
    if suffix not in writers:
        raise Error(
            f"Cannot tell the format of {path}. End it in {join_words(sorted(writers), 'or')}."
        )
    return writers[suffix]


@contextmanager
def _saving(path: PathLike) -> Iterator[None]:
    try:
        yield
    except Error as problem:
        raise Error(f"Cannot save {path}: {problem}") from problem.__cause__


def saved_bytes(graph: Graph) -> bytes:
    """Give what `save` would write, and leave nothing on the disk.

    The format is the one that the graph was loaded from, or else the one that its runtime loads.
    """
    return _written(graph, _own_format(graph))


def saved_size(graph: Graph) -> int:
    """Give the length of `saved_bytes`. A format for large files tells it without making them."""
    file_format, registry = _own_format(graph), current_registry()
    if file_format.size is None:
        return len(_written(graph, file_format))
    with blaming(registry.culprit(file_format)):
        return file_format.size(graph, registry.ops)


def _own_format(graph: Graph) -> Format:
    check_graph(graph)
    registry = current_registry()
    arithmetic = registry.arithmetics.get(graph.arithmetic)
    name = graph.file_format or (arithmetic.file_format if arithmetic else "")
    if not name:
        raise Error(
            f"The graph comes from no file, and the arithmetic {graph.arithmetic} names no format."
        )
    check_choice("file format", name, registry.formats)
    return registry.formats[name]


@gc_paused()
def _written(graph: Graph, file_format: Format) -> bytes:
    registry = current_registry()
    if file_format.write:
        with blaming(registry.culprit(file_format)):
            return bytes(file_format.write(infer(graph), registry.ops))
    if file_format.write_path is None:
        raise Error(f"The format {file_format.name} can be read, but not written.")
    with TemporaryDirectory() as folder:
        _write_to(draft := Path(folder, "model"), graph, file_format)
        return draft.read_bytes()


@gc_paused()
def _write_to(path: Path, graph: Graph, file_format: Format) -> None:
    registry = current_registry()
    assert file_format.write_path
    with blaming(registry.culprit(file_format)):
        try:
            file_format.write_path(infer(graph), registry.ops, path)
        except OSError as problem:  # a full disk is not the plugin's fault
            raise Error(f"{problem.strerror or problem}.") from None
