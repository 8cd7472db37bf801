"""Language models of the Llama family, from GGUF files and from Hugging Face.

The packages of the extra `llm` are imported only when such a model is read or written.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from qlab import Error, Format, Graph, Kernel, OpDef, hookimpl
from qlab_llm import foreign_types

_PACKAGES = ("gguf", "huggingface_hub", "safetensors", "tokenizers")


def _require_extra() -> None:
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise Error("Language models need qlab's extra [llm]: pip install " + " ".join(missing))


def _is_model_folder(folder: Path) -> bool:
    return (folder / "config.json").exists() or any(folder.glob("*.safetensors"))


def _read(path: Path, ops: Mapping[str, OpDef]) -> Graph:
    _require_extra()
    from qlab_llm.gguf_file.read import read_gguf
    from qlab_llm.hugging_face.read import read_folder

    return read_folder(path) if path.is_dir() else read_gguf(path)


def _fetch(name: str) -> Path:
    _require_extra()
    from qlab_llm.hugging_face.hub import fetch

    return fetch(name)


def _write(graph: Graph, ops: Mapping[str, OpDef], path: Path) -> None:
    _require_extra()
    from qlab_llm.gguf_file.write import write_gguf

    write_gguf(graph, ops, path)


def _size(graph: Graph, ops: Mapping[str, OpDef]) -> int:
    _require_extra()
    from qlab_llm.gguf_file.write import size_of_gguf

    return size_of_gguf(graph, ops)


GGUF = Format(
    "gguf",
    (".gguf",),
    recognizes=lambda start: start.startswith(b"GGUF"),
    read=None,
    read_path=_read,
    write_path=_write,
    size=_size,
    recognizes_folder=_is_model_folder,
    number_formats=tuple(foreign_types.NUMBER_FORMATS.values()),
    prefix="hf:",
    fetch=_fetch,
)


@hookimpl
def qlab_formats() -> list[Format]:
    """Give the format."""
    return [GGUF]


@hookimpl
def qlab_ops() -> list[OpDef]:
    """Give the op that decodes the tensor types which are no number format of qlab's."""
    return [foreign_types.OP]


@hookimpl
def qlab_kernels() -> list[Kernel]:
    """Give its kernel."""
    return [foreign_types.KERNEL]
