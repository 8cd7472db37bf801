"""Putting metadata and weights together as a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NoReturn

from qlab import ABSENT, Error, Graph, Language, Node, Tensor
from qlab_llm.llama.network import EMBEDDING, HEAD, LOGITS, ROPE_FACTORS, TOKENS, Network
from qlab_llm.llama.settings import settings_of
from qlab_llm.llama.tokenizer import TOKEN_LIST, Tokenizer
from qlab_llm.llama.weights import Weight
from qlab_llm.metadata import ORIGIN, Metadata, Source, UnsupportedError, list_of, value_of

OPAQUE = "gguf_model"  # the op of the one node that stands for a model which qlab cannot run


def llama_graph(source: Source, weights: Mapping[str, Weight], tokenizer: Tokenizer) -> Graph:
    """Give the graph from token ids to logits. Raise `UnsupportedError` for what we lack."""
    settings = settings_of(source.metadata)
    if EMBEDDING not in weights:
        raise Error(f"it lacks the tensor {EMBEDDING}.")
    rows = weights[EMBEDDING].shape[0]
    network = Network(settings, rows, has_rope_factors=ROPE_FACTORS in weights)
    _check_weights(network, weights)

    real = dict.fromkeys(network.optional, ABSENT) | {HEAD: weights[EMBEDDING].real_values}
    real |= {name: weight.real_values for name, weight in weights.items()}
    nodes = [replace(n, inputs=tuple(real.get(x, x) for x in n.inputs)) for n in network.nodes]
    language = _language(source.metadata, tokenizer, rows, settings.context_length)
    return replace(_graph(source, weights, nodes, network.constants), language=language)


def opaque_graph(source: Source, weights: Mapping[str, Weight], reason: str) -> Graph:
    """Give a graph that cannot run, but that shows a file's weights and can be saved again."""
    inputs = (TOKENS, *(weight.real_values for weight in weights.values()))
    node = Node("model", OPAQUE, inputs, (LOGITS,), unsupported=reason)
    refuse = partial(_refuse, reason)
    language = Language(refuse, refuse, context_length=2**31)
    return replace(_graph(source, weights, [node], {}), language=language)


def _refuse(reason: str, *_: object) -> NoReturn:
    raise Error(f"qlab cannot run this model, because {reason}.")


def _graph(
    source: Source,
    weights: Mapping[str, Weight],
    nodes: Iterable[Node],
    constants: Mapping[str, Tensor],
) -> Graph:
    """Put each weight's decoder before the first node that reads it."""
    decoders = {w.real_values: decoder for w in weights.values() if (decoder := w.decoder)}
    in_order = []
    for node in nodes:
        in_order += [*(decoders.pop(name) for name in node.inputs if name in decoders), node]
    tensors = {TOKENS: Tensor(TOKENS, "int32", ("windows", "tokens")), **constants}  # type: ignore[arg-type]
    tensors |= {name: weight.constant for name, weight in weights.items()}
    tensors |= {name: Tensor(name) for node in in_order for name in node.outputs}
    return Graph(tuple(in_order), tensors, (TOKENS,), (LOGITS,), origin={ORIGIN: source})


def _check_weights(network: Network, weights: Mapping[str, Weight]) -> None:
    for name, weight in weights.items():
        if name not in network.weights:
            raise UnsupportedError(f"the part that its tensor {name:.80} plays is not implemented")
        if weight.decoder is None and weight.constant.type_name != "float32":
            raise UnsupportedError(f"the type {weight.type_name} of {name} is not implemented")
        if weight.shape != network.weights[name]:
            raise Error(
                f"its tensor {name} has the shape {weight.shape}, "
                f"but its settings call for {network.weights[name]}."
            )
    if lacking := network.lacking(weights):
        others = f", and {len(lacking) - 1} more" if lacking[1:] else ""
        raise Error(f"it lacks the tensor {lacking[0]}{others}.")


def _language(metadata: Metadata, tokenizer: Tokenizer, rows: int, context: int) -> Language:
    vocabulary = tuple(list_of(metadata, TOKEN_LIST, str))
    if vocabulary and len(vocabulary) != rows:
        raise Error(
            f"its tokenizer does not fit: it has {len(vocabulary):,} tokens, but the embedding has "
            f"{rows:,}. Use the tokenizer that the model was trained with."
        )

    def token(role: str) -> int | None:
        index = value_of(metadata, f"tokenizer.ggml.{role}_token_id", int, -1)
        return index if 0 <= index < rows else None

    start = token("bos") if tokenizer.adds_start else None
    if tokenizer.adds_start and start is None:
        raise Error("it expects a start token, but its tokenizer.ggml.bos_token_id names none.")
    return Language(tokenizer.encode, tokenizer.decode, context, start, token("eos"), vocabulary)
