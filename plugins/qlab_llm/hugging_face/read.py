"""From a Hugging Face folder to a graph."""

from pathlib import Path
from typing import Any

import numpy as np
from gguf import LlamaFileType

from qlab import Error, Graph
from qlab_llm.hugging_face.config import biased_layers, check_supported, keys_of, rope_factors
from qlab_llm.hugging_face.files import json_of
from qlab_llm.hugging_face.tensors import float_weight, read_weights
from qlab_llm.hugging_face.vocabulary import read_vocabulary
from qlab_llm.llama.assemble import llama_graph
from qlab_llm.llama.network import EMBEDDING, HEAD, ROPE_FACTORS
from qlab_llm.llama.settings import settings_of
from qlab_llm.llama.weights import Weight
from qlab_llm.metadata import Source, typed


def read_config(folder: Path) -> dict[str, Any]:
    """Give a folder's config.json. Raise unless it is that of a model which we can run."""
    if not (folder / "config.json").exists():
        raise Error("it has no config.json, which says what model its weights are for.")
    check_supported(config := json_of(folder / "config.json"))
    return config


def read_folder(folder: Path) -> Graph:
    """Give the float32 graph of a folder with config.json, safetensors and tokenizer.json."""
    config = read_config(folder)
    keys = keys_of(config)
    settings = settings_of(typed(keys))
    weights = read_weights(folder, settings)
    rows = config["vocab_size"]
    if EMBEDDING not in weights or weights[EMBEDDING].shape != (rows, settings.width):
        raise Error(
            f"its config.json calls for an embedding of {rows:,} tokens by "
            f"{settings.width:,} values, which its weights lack."
        )
    _check_biases(weights, config)
    _settle_head(weights, is_tied=bool(config.get("tie_word_embeddings")))
    if (factors := rope_factors(config, settings.depth)) is not None:
        weights[ROPE_FACTORS] = float_weight(ROPE_FACTORS, factors)

    vocabulary = read_vocabulary(folder, config, rows)
    keys |= {"general.name": _name(folder), "general.file_type": int(LlamaFileType.ALL_F32)}
    types = dict.fromkeys(weights, "F32")
    source = Source(typed({**keys, **vocabulary.keys}), types, vocabulary.unwritable)
    return llama_graph(source, weights, vocabulary.tokenizer)


def _check_biases(weights: dict[str, Weight], config: dict[str, Any]) -> None:
    """A graph runs with any biases or none, so only config.json can tell that one is amiss."""
    blocks, layers = range(config["num_hidden_layers"]), biased_layers(config)
    due = {f"blk.{block}.{layer}.bias" for block in blocks for layer in layers}
    if amiss := sorted(due ^ {name for name in weights if name.endswith(".bias")}):
        which = "lacks" if amiss[0] in due else "has"
        raise Error(
            f"it {which} the tensor {amiss[0]}, against its config.json. See attention_bias, "
            "mlp_bias and num_hidden_layers there."
        )


def _settle_head(weights: dict[str, Weight], *, is_tied: bool) -> None:
    """Drop a head that is only a copy of a tied embedding. Raise if an untied one is missing."""
    if HEAD not in weights and not is_tied:
        raise Error("it lacks lm_head.weight, and its config.json does not tie_word_embeddings.")
    if HEAD in weights and is_tied:
        head, embedding = (weights[name].constant.data for name in (HEAD, EMBEDDING))
        if np.array_equal(head, embedding):  # type: ignore[arg-type]
            del weights[HEAD]


def _name(folder: Path) -> str:
    """Give the folder's name. The hub's cache keeps a model in models--OWNER--NAME/snapshots/ID."""
    folder = folder.absolute()
    if folder.parent.name == "snapshots":
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name
