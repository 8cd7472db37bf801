"""Text files, which a language model's tokenizer turns into token ids."""

from collections.abc import Iterator
from pathlib import Path

from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.runtime.text_data import read_text
from qlab.support.frozen import Array

_NO_TEXT = (".csv", ".tsv", ".bin", ".npy", ".npz")  # these hold token ids


def _read(path: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    assert request.language
    yield request.language.encode(read_text(path))


READER = DataReader(
    "text",
    recognizes=lambda path, start: path.suffix.lower() not in _NO_TEXT and b"\0" not in start,
    read=_read,
    needs_language=True,
)
