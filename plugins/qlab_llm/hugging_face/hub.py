"""Fetching a model from the Hugging Face Hub, into that library's own cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

from qlab import Error
from qlab_llm.gguf_file.read import shard_names
from qlab_llm.hugging_face.read import read_config
from qlab_llm.hugging_face.tensors import INDEX, SINGLE_FILE, shards_named_in

_NAME = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+)(/(?P<file>[^@]+\.gguf))?(@(?P<revision>.+))?")
_FORMS = '"hf:OWNER/NAME" or "hf:OWNER/NAME/FILE.gguf"'
_SMALL_FILES = [
    *("config.json", INDEX, "chat_template.jinja", "tokenizer.model"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
]


def fetch(name: str) -> Path:
    """Give the folder of "owner/name", or the file of "owner/name/file.gguf".

    Either may end in "@revision". Only the files that qlab reads are fetched, so never a pickle,
    and the weights only once config.json has shown that the model is one that we can run.
    """
    if not (parts := _NAME.fullmatch(name)):
        raise Error(f'a name is {_FORMS}, perhaps with "@REVISION" after it.')
    repo, revision = parts["repo"], parts["revision"]
    if parts["file"]:
        first, *_ = (_download(repo, shard, revision) for shard in shard_names(parts["file"]))
        return first

    with _fetching(repo), disable_progress_bars():
        folder = Path(snapshot_download(repo, revision=revision, allow_patterns=_SMALL_FILES))
    if not (folder / "config.json").exists():
        raise Error(f"it has no config.json. If it holds GGUF files, name one: a name is {_FORMS}.")
    read_config(folder)
    for file in shards_named_in(folder / INDEX) if (folder / INDEX).exists() else [SINGLE_FILE]:
        _download(repo, file, revision=folder.name)  # the same commit, even if the branch moves on
    return folder


def _download(repo: str, file: str, revision: str | None) -> Path:
    with _fetching(file):
        return Path(hf_hub_download(repo, file, revision=revision))


@contextmanager
def _fetching(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as problem:  # the errors of the library and of its HTTP client share no base
        raise Error(
            f"{what} cannot be fetched. Check the name and the network, and for a gated model log "
            f"in with `hf auth login`. The hub's client says: {' '.join(str(problem).split())}"
        ) from None
