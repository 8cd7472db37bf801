"""Ways to damage a language model's files field by field: GGUF and safetensors."""

import random
import struct
from dataclasses import dataclass
from typing import Any

from fuzzing.values import (
    LONGS,
    TEXTS,
    other_bytes,
    other_json,
    other_list,
    other_number,
    other_shape,
)

_CODES = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}  # by GGUF's type number
_STRING, _LIST = 8, 9
_SAMPLES = ((4, 7), (10, 2**40), (11, -1), (6, 0.5), (12, 1e-300), (7, True), (8, b"x"))
_ADDED_KEYS = b"""
    general.alignment split.count split.no split.tensors.count llama.rope.scaling.factor
    llama.rope.scale_linear llama.expert_count tokenizer.ggml.add_space_prefix
    tokenizer.ggml.bos_token_id tokenizer.ggml.scores tokenizer.ggml.merges
""".split()
_WORDS = b"llama qwen2 gpt2 none linear smollm llama-bpe a a.decoded logits tokens model".split()


@dataclass
class _Header:
    """A key is [name, type, value], and a tensor is [name, sizes, type, offset].

    The value of a list is (type, items). This is apart from qlab's reader, and checks nothing.
    """

    keys: list[list[Any]]
    tensors: list[list[Any]]
    data: bytes


def damaged_gguf(content: bytes, rng: random.Random) -> bytes:
    """Give a GGUF file with one more fault: in a key, the table of tensors, or their bytes."""
    try:
        header = _parsed(content)
        if (luck := rng.random()) < 0.5:
            _damage_key(header.keys, rng)
        elif luck < 0.8:
            _damage_tensor(header.tensors, rng)
        elif luck < 0.9:
            return other_bytes(content, rng, within=len(content) - len(header.data))
        else:  # a whole stretch, so that scales are hit in every number format
            place, length = rng.randrange(len(header.data)), rng.choice((2, 300))
            patch = rng.choice((rng.randbytes(length), b"\xff" * length, b"\0\x7c" * length))
            changed = header.data[:place] + patch + header.data[place + len(patch) :]
            header.data = changed[: len(header.data)]
        return _packed(header)
    except (struct.error, LookupError, ValueError, OverflowError):  # an earlier fault is in the way
        return content


def _damage_key(keys: list[list[Any]], rng: random.Random) -> None:
    lists = [key for key in keys if key[1] == _LIST]
    key = rng.choice(rng.choice((keys, keys, lists or keys)))
    if (luck := rng.random()) < 0.1:
        keys.remove(key)
    elif luck < 0.15:
        key[0] = rng.choice((*TEXTS, key[0][:-1], rng.choice(keys)[0]))
    elif luck < 0.25:
        keys.append([rng.choice(_ADDED_KEYS), *rng.choice(_SAMPLES)])
    elif luck < 0.4:
        kind, value = rng.choice(_SAMPLES)
        key[1:] = rng.choice(([kind, value], [_LIST, (kind, [value] * rng.randrange(3))]))
    elif key[1] != _LIST:
        key[2] = _other_value(key[2], _WORDS, rng)
    elif luck < 0.55:
        key[2] = (key[2][0], other_list(key[2][1], rng))
    else:
        place = rng.randrange(len(items := key[2][1]))
        items[place] = _other_value(items[place], items, rng)


def _other_value(old: Any, words: list[bytes], rng: random.Random) -> Any:
    if isinstance(old, bytes):
        return rng.choice(rng.choice((words, (*TEXTS, b"x" * 500_000))))
    return other_number(old, rng)


def _damage_tensor(tensors: list[list[Any]], rng: random.Random) -> None:
    tensor = rng.choice(tensors)
    name, sizes, _, offset = tensor
    match rng.randrange(7):
        case 0:
            other = rng.choice(tensors)[0]
            tensor[0] = rng.choice((*TEXTS, *_WORDS, name[1:], other, other + b".decoded"))
        case 1:
            tensor[1] = other_shape(sizes, rng)
        case 2:
            sizes[place] = other_number(sizes[place := rng.randrange(len(sizes))], rng, LONGS)
        case 3 | 4:
            tensor[2] = rng.randrange(44)
        case 5:
            tensor[3] = other_number(offset, rng, LONGS)
        case _:
            tensors[:] = other_list(tensors, rng)


def _parsed(content: bytes) -> _Header:
    position = 8

    def take(layout: str) -> tuple[Any, ...]:
        nonlocal position
        numbers = struct.unpack_from(f"<{layout}", content, position)
        position += struct.calcsize(f"<{layout}")
        return numbers

    def value(kind: int) -> Any:
        if kind == _LIST:
            kind, count = take("IQ")
            return kind, [value(kind) for _ in range(count)]
        return take(f"{take('Q')[0]}s" if kind == _STRING else _CODES[kind])[0]

    tensor_count, key_count = take("QQ")
    keys = [[value(_STRING), kind := take("I")[0], value(kind)] for _ in range(key_count)]
    tensors = [
        [value(_STRING), list(take(f"{take('I')[0]}Q")), *take("IQ")] for _ in range(tensor_count)
    ]
    return _Header(keys, tensors, content[position + -position % 32 :])


def _packed(header: _Header) -> bytes:
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(header.tensors), len(header.keys))]
    for name, kind, value in header.keys:
        parts += [_packed_value(_STRING, name), struct.pack("<I", kind), _packed_value(kind, value)]
    for name, sizes, kind, offset in header.tensors:
        numbers = [number % 2**64 for number in (len(sizes), *sizes, kind, offset)]
        parts += [_packed_value(_STRING, name), struct.pack(f"<I{len(sizes)}QIQ", *numbers)]
    start = b"".join(parts)
    return start + bytes(-len(start) % 32) + header.data


def _packed_value(kind: int, value: Any) -> bytes:
    if kind == _LIST:
        kind, items = value
        return struct.pack("<IQ", kind, len(items)) + b"".join(
            _packed_value(kind, x) for x in items
        )
    if kind == _STRING:
        return struct.pack("<Q", len(value)) + value
    return struct.pack(f"<{_CODES[kind]}", value % 2**32 if _CODES[kind] == "I" else value)


def damaged_safetensors(content: bytes, rng: random.Random) -> bytes:
    """Change the JSON that lists the tensors. Its length, in 8 bytes, comes before it."""
    end = 8 + int.from_bytes(content[:8], "little")
    listing = other_json(content[8:end], rng)
    return len(listing).to_bytes(8, "little") + listing + content[end:]
