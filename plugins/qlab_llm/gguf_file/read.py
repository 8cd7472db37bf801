"""From a GGUF file, or from the shards of one, to a graph."""

import re
from pathlib import Path

from qlab import Error, Graph, current_limits, progress
from qlab_llm.gguf_file.header import Entry, read_header
from qlab_llm.gguf_file.tensor_types import weight_from_bytes
from qlab_llm.llama.assemble import llama_graph, opaque_graph
from qlab_llm.llama.network import LOGITS, TOKENS
from qlab_llm.llama.vocabulary import tokenizer_of
from qlab_llm.llama.weights import Weight
from qlab_llm.metadata import Source, UnsupportedError, value_of

_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")


def shard_names(name: str) -> list[str]:
    """Give the names of all shards, if this is one such as model-00001-of-00003.gguf."""
    if not (parts := _SHARD.fullmatch(name)):
        return [name]
    numbers = range(1, int(parts["count"]) + 1)
    return [f"{parts['stem']}-{n:05}-of-{parts['count']}.gguf" for n in numbers] or [name]


def read_gguf(path: Path) -> Graph:
    """Give a file's graph. That of a model which we cannot run has its weights and one node."""
    files = [path.with_name(name) for name in shard_names(path.name)]
    if missing := [file.name for file in files if not file.is_file()]:
        raise Error(f"its shard {missing[0]} is missing. Put it in the same folder.")
    total = sum(file.stat().st_size for file in files)
    current_limits().check("file_bytes", total, "Its size in bytes")

    headers = {file: read_header(file) for file in files}
    metadata = headers[files[0]][0]
    if (count := value_of(metadata, "split.count", int, 0)) not in (0, len(files)):
        raise Error(
            f"it is one of {count} shards, and the others are missing. Keep all in one "
            "folder, under their own names, such as model-00001-of-00002.gguf."
        )
    weights = _weights({file: entries for file, (_, entries) in headers.items()})
    if (due := value_of(metadata, "split.tensors.count", int, 0)) not in (0, len(weights)):
        raise Error(f"its shards have {len(weights)} tensors, not {due}. Are they of one model?")
    source = Source(
        {key: value for key, value in metadata.items() if not key.startswith("split.")},
        {name: weight.type_name for name, weight in weights.items()},
    )
    try:
        return llama_graph(source, weights, tokenizer_of(metadata))
    except UnsupportedError as reason:
        return opaque_graph(source, weights, reason.clause)


def _weights(entries: dict[Path, list[Entry]]) -> dict[str, Weight]:
    """Read one tensor at a time, so that the file is never in memory whole."""
    weights: dict[str, Weight] = {}
    with progress("Reading", sum(map(len, entries.values())), " tensors") as advance:
        for file, in_file in entries.items():
            with file.open("rb") as stream:
                for entry in in_file:
                    if entry.name in weights or entry.name in ("", TOKENS, LOGITS):
                        raise Error(f"it is damaged: the name {entry.name!r} is empty or taken.")
                    stream.seek(entry.start)
                    weights[entry.name] = weight_from_bytes(
                        entry.name, entry.type_name, entry.shape, stream.read(entry.size)
                    )
                    advance(1)
    return weights
