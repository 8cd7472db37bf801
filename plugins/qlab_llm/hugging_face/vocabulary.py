"""A folder's tokenizer and chat template, put into GGUF's keys."""

import json
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
from gguf import TokenType

from qlab import Error
from qlab_llm.hugging_face.files import damaged, json_of, text_of
from qlab_llm.llama.tokenizer import TOKEN_LIST, Tokenizer, panics_as_value_errors
from qlab_llm.llama.vocabulary import SPACE, SPLITS, byte_pairs, sentence_pieces
from qlab_llm.metadata import UnsupportedError

_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}  # and GGUF's words
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_STEPS = ("normalizer", "piece_normalizer", "pre_tokenizer")
_MOST_SPARE_ROWS = 1024  # an embedding is often padded to a round size, and by up to a tenth


@dataclass(frozen=True)
class Vocabulary:
    """A folder's tokenizer, GGUF's keys for it, and why those fall short of it, if they do."""

    tokenizer: Tokenizer
    keys: Mapping[str, Any]
    unwritable: str = ""


def read_vocabulary(folder: Path, config: Mapping[str, Any], rows: int) -> Vocabulary:
    """Read tokenizer.json. Raise unless it fits an embedding with this many rows."""
    if not (folder / "tokenizer.json").exists():
        has_another = any((folder / name).exists() for name in ("tokenizer.model", "vocab.json"))
        reason = "its folder has no tokenizer.json"
        if has_another:
            reason += ", which save_pretrained in `transformers` writes"
        tokenizer = Tokenizer(partial(_refuse, reason), adds_start=False)
        return Vocabulary(tokenizer, {"tokenizer.ggml.model": "none"}, reason * has_another)

    text = text_of(folder / "tokenizer.json")
    try:
        with panics_as_value_errors():
            described = _described(text)
            _check_fit(_count_of_ids(described), rows)  # before the package makes a table that long
            built = tokenizers.Tokenizer.from_str(text).compile()
            added_to_nothing = built.encode("", padding=None, truncation=None).ids
    except ValueError as problem:
        raise damaged(folder / "tokenizer.json", problem) from None
    ids = built.get_vocab()

    settings = json_of(folder / "special_tokens_map.json")
    settings |= json_of(folder / "tokenizer_config.json")
    special = {role: _id_of(role, settings, config, ids, rows) for role in _ROLES}
    adds_start = special["bos"] is not None and (
        special["bos"] in added_to_nothing[:1] or settings.get("add_bos_token") is True
    )
    by_id = {index: token for token, index in ids.items()}
    tokens = [by_id.get(index, f"[PAD{index}]") for index in range(rows)]
    keys = {
        TOKEN_LIST: tokens,
        "tokenizer.ggml.token_type": _token_types(described, by_id, rows),
        **{f"tokenizer.ggml.{_ROLES[role]}_token_id": index for role, index in special.items()},
        "tokenizer.ggml.add_bos_token": adds_start,
        **_chat_templates(folder, settings),
    }
    tokenizer = Tokenizer(partial(str, text), adds_start=adds_start)
    try:
        return Vocabulary(tokenizer, _merging_keys(described, tokens) | keys)
    except UnsupportedError as reason:
        return Vocabulary(tokenizer, keys, reason.clause)


def _refuse(reason: str) -> str:
    raise Error(reason)


def _described(text: str) -> dict[str, Any]:
    """Give a tokenizer.json in the package's own spelling, in which like steps look alike."""
    described: dict[str, Any] = json.loads(tokenizers.Tokenizer.from_str(text).to_str())
    return described


def _count_of_ids(described: Mapping[str, Any]) -> int:
    """Give one more than the highest id. The package has not yet checked the description."""
    try:
        listed = described["model"]["vocab"]  # a list for Unigram, and else each token's id
        ids = listed.values() if isinstance(listed, dict) else range(len(listed))
        added = (each["id"] for each in described.get("added_tokens", ()))
        return max(map(operator.index, [0, *ids, *added])) + 1
    except (KeyError, TypeError):
        raise ValueError("it lacks a vocabulary, or a token lacks a whole number as id") from None


def _check_fit(tokens: int, rows: int) -> None:
    if not 0 <= rows - tokens <= max(_MOST_SPARE_ROWS, rows // 10):
        raise Error(
            f"its tokenizer does not fit: it has {tokens:,} tokens, but the embedding has "
            f"{rows:,}. Use the tokenizer.json that the model was trained with."
        )


def _id_of(
    role: str,
    settings: Mapping[str, Any],
    config: Mapping[str, Any],
    ids: dict[str, int],
    rows: int,
) -> int | None:
    """Give a special token's id, from the tokenizer's settings or else from the model's."""
    token = settings.get(f"{role}_token")
    token = token.get("content") if isinstance(token, dict) else token
    index = ids.get(token) if isinstance(token, str) else config.get(f"{role}_token_id")
    index = index[0] if isinstance(index, list) and index else index
    return index if type(index) is int and 0 <= index < rows else None


def _token_types(described: Mapping[str, Any], by_id: Mapping[int, str], rows: int) -> list[int]:
    model = described["model"]
    types = dict.fromkeys(by_id, TokenType.NORMAL)
    for added in described.get("added_tokens", ()):
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    if model.get("byte_fallback"):
        types |= {i: TokenType.BYTE for i, token in by_id.items() if _BYTE.fullmatch(token)}
        types |= {i: TokenType.UNKNOWN for i, t in by_id.items() if t == model.get("unk_token")}
    return [int(types.get(index, TokenType.UNUSED)) for index in range(rows)]


def _merging_keys(described: Mapping[str, Any], tokens: list[str]) -> dict[str, Any]:
    """Give the keys under which llama.cpp splits and merges a text as this tokenizer does."""
    model = described["model"]
    if (
        model["type"] != "BPE"
        or model.get("continuing_subword_prefix")
        or model.get("end_of_word_suffix")
    ):
        raise UnsupportedError(f"GGUF has no name for its kind of {model['type']} tokenizer")
    for rule in SPLITS:
        if _steps(described) == _steps_of(byte_pairs(rule, {}, [])):
            merges = [" ".join(pair) for pair in model["merges"]]
            keys: dict[str, Any] = {"model": "gpt2", "pre": rule, "merges": merges}
            return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    if model.get("byte_fallback") and (prefix := _puts_space_first(described)) is not None:
        # The earlier a merge that makes a token, the higher that token's score.
        ranks = {"".join(pair): rank for rank, pair in reversed([*enumerate(model["merges"])])}
        scores = [-float(ranks.get(token, 1e9)) for token in tokens]
        keys = {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": prefix}
        return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    raise UnsupportedError(
        "the pre_tokenizer and the normalizer in its tokenizer.json are none of those that qlab "
        f"can name in GGUF: {', '.join(SPLITS)} and SentencePiece"
    )


def _puts_space_first(described: Mapping[str, Any]) -> bool | None:
    """Tell whether SentencePiece's steps put a space before a text. For other steps give None."""
    for prefix in (True, False):
        if _steps(described) == _steps_of(sentence_pieces({}, [], prefix=prefix)):
            return prefix
    normalizer, marks, splits, _ = _steps(described)
    if not (normalizer or splits) and marks and marks[0].get("replacement") == SPACE:
        return bool(marks[0]["prepend"] != "never")
    return None


def _steps(described: Mapping[str, Any]) -> list[Any]:
    """Give what is done to a text before any merge. A step alone counts as a sequence of one."""
    steps = (described.get(name) or {"normalizers": []} for name in _STEPS)
    lists = [step.get("normalizers", step.get("pretokenizers", [step])) for step in steps]
    return [*lists, bool(described["model"].get("byte_level"))]


def _steps_of(description: Mapping[str, Any]) -> list[Any]:
    return _steps(_described(json.dumps(description)))


def _chat_templates(folder: Path, settings: Mapping[str, Any]) -> dict[str, str]:
    """Give the chat template, or each of several named ones."""
    file = folder / "chat_template.jinja"
    given = text_of(file) if file.exists() else settings.get("chat_template")
    listed = given if isinstance(given, list) else [{"name": "default", "template": given}]
    return {
        f"tokenizer.chat_template.{each.get('name')}".removesuffix(".default"): each["template"]
        for each in listed
        if isinstance(each, dict) and isinstance(each.get("template"), str)
    }
