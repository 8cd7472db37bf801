"""A GGUF file's tokenizer, put into the form of a tokenizer.json.

GGUF holds the tokens, but only a name for the rule that first splits a text into words. There are
two kinds of tokenizer: "gpt2" merges bytes by a list, and "llama", which is SentencePiece, merges
characters by the score of the result.
"""

import json
import math
from functools import partial
from typing import Any

from gguf import TokenType

from qlab import Error
from qlab_llm.llama.tokenizer import TOKEN_LIST, Tokenizer
from qlab_llm.metadata import Kind, Metadata, list_of, value_of

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # how SentencePiece writes a space

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_THE_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_AS_GPT2 = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_TO_BYTES = {**_AS_GPT2, "use_regex": False}


def _split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


# The rules for splitting a text, by the name that llama.cpp gives them in tokenizer.ggml.pre.
SPLITS = {
    "gpt-2": [_AS_GPT2],
    "smollm": [{"type": "Digits", "individual_digits": True}, _AS_GPT2],
    "llama-bpe": [_split(rf"{_WORDS}|\p{{N}}{{1,3}}|{_THE_REST}"), _TO_BYTES],
    "qwen2": [_split(rf"{_WORDS}|\p{{N}}|{_THE_REST}"), _TO_BYTES],
}
_OTHER_NAMES = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}
_KEPT_WHOLE = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
_LONGEST_PIECE = 512  # as in SentencePiece. Finding the merges takes the square of this.


def tokenizer_of(metadata: Metadata) -> Tokenizer:
    """Give the tokenizer that a file describes. One that we lack is refused once it is used."""
    kind, rule = _kind_and_rule(metadata)
    by_default = kind == "llama" or rule == "llama-bpe"
    adds_start = value_of(metadata, "tokenizer.ggml.add_bos_token", bool, by_default)
    return Tokenizer(partial(_description, metadata), adds_start=adds_start)


def byte_pairs(rule: str, ids: dict[str, int], merges: list[list[str]]) -> dict[str, Any]:
    """Describe a tokenizer of the kind "gpt2", which splits a text by one of the `SPLITS`."""
    model = {"type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": rule == "llama-bpe"}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "NFC"} if rule == "qwen2" else None,
        "pre_tokenizer": (
            {"type": "Sequence", "pretokenizers": SPLITS[rule]} if SPLITS[rule][1:] else _AS_GPT2
        ),
        "decoder": _AS_GPT2,
        "model": model,
    }


def sentence_pieces(ids: dict[str, int], scores: list[float], *, prefix: bool) -> dict[str, Any]:
    """Describe a tokenizer of the kind "llama". With `prefix`, a space is put before each text."""
    # Any two tokens merge if together they make a third, and the best score goes first.
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(ids, key=lambda token: -scores[ids[token]])
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    marks = [{"type": "Prepend", "prepend": SPACE}] * prefix
    marks += [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE}]  # type: ignore[dict-item]
    unmark = {"type": "Replace", "pattern": {"String": SPACE}, "content": " "}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": marks},
        "decoder": {"type": "Sequence", "decoders": [unmark, {"type": "ByteFallback"}]},
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": True},
    }


def _kind_and_rule(metadata: Metadata) -> tuple[str, str]:
    rule = value_of(metadata, "tokenizer.ggml.pre", str, "default")
    return value_of(metadata, "tokenizer.ggml.model", str, "none"), _OTHER_NAMES.get(rule, rule)


def _description(metadata: Metadata) -> str:
    kind, rule = _kind_and_rule(metadata)
    tokens = list_of(metadata, TOKEN_LIST, str)
    if not tokens:
        raise Error("it has no tokenizer")
    ids = {token: index for index, token in enumerate(tokens)}
    types = _one_per_token(metadata, "token_type", int(TokenType.NORMAL))
    if kind == "llama":
        scores = _one_per_token(metadata, "scores", 0.0)
        if any(map(math.isnan, scores)) or max(map(len, tokens)) > _LONGEST_PIECE:
            raise Error(f"it has a score of NaN, or a token of over {_LONGEST_PIECE} characters")
        prefix = value_of(metadata, "tokenizer.ggml.add_space_prefix", bool, True)
        description = sentence_pieces(ids, scores, prefix=prefix)
    elif kind == "gpt2" and rule in SPLITS:
        merges = [pair.split(" ", 1) for pair in list_of(metadata, "tokenizer.ggml.merges", str)]
        if not merges:
            raise Error("it lacks tokenizer.ggml.merges")
        description = byte_pairs(rule, ids, merges)
    else:
        raise Error(f"its tokenizer {rule if kind == 'gpt2' else kind!r:.80} is not implemented")

    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    description["added_tokens"] = [
        {"id": index, "content": token, "special": role != TokenType.USER_DEFINED, **flags}
        for index, (token, role) in enumerate(zip(tokens, types, strict=True))
        if role in _KEPT_WHOLE
    ]
    return json.dumps(description)


def _one_per_token(metadata: Metadata, name: str, default: Kind) -> list[Kind]:
    """Give one of the lists that run beside the tokens. A file may leave it out."""
    count = len(list_of(metadata, TOKEN_LIST, str))
    values = list_of(metadata, f"tokenizer.ggml.{name}", type(default)) or [default] * count
    if len(values) != count:
        raise Error(f"its tokenizer.ggml.{name} has {len(values):,} entries for {count:,} tokens")
    return values
