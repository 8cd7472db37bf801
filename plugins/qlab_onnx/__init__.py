"""The .onnx format. The `onnx` package is imported only when a file is read or written."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from qlab import Error, FileContent, Format, Graph, Kernel, OpDef, hookimpl, infer, map_file
from qlab_onnx.read import deferred_nodes

_LAST_IR_VERSION = 30  # far beyond today's
_FIELD_1, _FIELD_2 = 0x08, 0x10  # the lowest tags that protobuf gives them


def _is_onnx(content: bytes) -> bool:
    """The format has no identifier, but its writers begin with field 1, the IR version.

    TensorFlow's saved_model.pb begins alike, but with version 1, which ONNX has long left behind.
    """
    if len(content) < 3:
        return False
    tag, version, next_tag = content[:3]
    return tag == _FIELD_1 and 1 < version <= _LAST_IR_VERSION and next_tag >= _FIELD_2


def _require_onnx() -> None:
    if find_spec("onnx") is None:
        raise Error("ONNX files need qlab's extra [onnx], which is one package: pip install onnx")


def _read(content: FileContent, ops: Mapping[str, OpDef], folder: Path) -> Graph:
    _require_onnx()
    from qlab_onnx.read.model import read_model

    return read_model(content, ops, folder)


def _read_path(path: Path, ops: Mapping[str, OpDef]) -> Graph:
    return _read(map_file(path), ops, path.parent)


def _write(graph: Graph, ops: Mapping[str, OpDef]) -> bytes:
    _require_onnx()
    from qlab_onnx.write.model import write_model

    return write_model(graph, ops)


def _write_path(graph: Graph, ops: Mapping[str, OpDef], path: Path) -> None:
    _require_onnx()
    from qlab_onnx.write.model import write_files

    write_files(graph, ops, path)


def _size(graph: Graph, ops: Mapping[str, OpDef]) -> int:
    _require_onnx()
    from qlab_onnx.write.model import size_of_files

    return size_of_files(infer(graph), ops)


@hookimpl
def qlab_formats() -> list[Format]:
    """Give the format."""
    return [
        Format(
            "onnx",
            (".onnx",),
            _is_onnx,
            _read,
            _write,
            read_path=_read_path,
            write_path=_write_path,
            size=_size,
        )
    ]


@hookimpl
def qlab_ops() -> list[OpDef]:
    """Give the ops of nodes whose settings arrive at run time."""
    return [replace(op, standard=True) for op in deferred_nodes.OPS]


@hookimpl
def qlab_kernels() -> list[Kernel]:
    """Give their kernels."""
    return deferred_nodes.KERNELS
