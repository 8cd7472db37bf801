"""Tiny Hugging Face folders with a tokenizer.json of each kind that GGUF has a name for."""

import json

from support.llamas import write_folder

TEMPLATE = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
SPECIAL = ["<unk>", "<s>", "<|end|>"]
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = [*map(chr, _PRINTABLE), *map(chr, range(256, 512 - len(_PRINTABLE)))]  # GPT-2's spelling


def byte_level(use_regex):
    flags = {"add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel", **flags}


def split_then_bytes(digits):
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = {
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": False,
    }
    return {"type": "Sequence", "pretokenizers": [split, byte_level(False)]}


DIGITS = {"type": "Digits", "individual_digits": True}
SPACES = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": False}
STEPS = {
    "gpt-2": {"pre_tokenizer": byte_level(True)},
    "smollm": {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [DIGITS, byte_level(True)]}},
    "llama-bpe": {"pre_tokenizer": split_then_bytes("{1,3}")},
    "qwen2": {"pre_tokenizer": split_then_bytes(""), "normalizer": {"type": "NFC"}},
    "pieces": {"normalizer": {"type": "Sequence", "normalizers": SPACES}},
    "metaspace": {"pre_tokenizer": METASPACE},
}


def folder_with(folder, kind, steps=None, rows=320, **settings):
    is_pieces = kind in ("pieces", "metaspace")
    space, line = ("▁", "n") if is_pieces else ("Ġ", "Ċ")
    pairs = f"h e|t he|{space} the|1 2|12 3|123 4|' L|'L L|{line} {line}|, {line}|e n|en d"
    merges = [pair.split() for pair in pairs.split("|")]
    alphabet = [*(f"<0x{n:02X}>" for n in range(256)), *"▁het1234'L,nd"] if is_pieces else BYTES
    tokens = [*SPECIAL, *alphabet, *map("".join, merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    description = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, "special": True, **flags}
            for index, token in enumerate(SPECIAL)
        ],
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": merges,
            "byte_fallback": is_pieces,
            "unk_token": "<unk>" if is_pieces else None,
            "ignore_merges": kind == "llama-bpe",
        },
        **(steps or STEPS[kind]),
    }
    write_folder(folder, vocab_size=rows, num_hidden_layers=1)
    (folder / "tokenizer.json").write_text(json.dumps(description))
    settings |= {"bos_token": "<s>", "eos_token": {"content": "<|end|>"}, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
