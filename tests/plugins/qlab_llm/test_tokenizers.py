"""A folder's tokenizer.json, run by the `tokenizers` package, is the oracle for a GGUF file's."""

import json

import numpy as np
import pytest
import tokenizers

import qlab
from support.gguf_files import keys_in, llama_cpp, rewritten
from support.llamas import write_folder

TEXT = "We'LL see the 12345 cafés,\n\n  then the end.<|end|>the  \t🙂 theme 12"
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


def saved(folder):
    qlab.save(qlab.load(folder), folder / "saved.gguf")
    return folder / "saved.gguf"


def expected_ids(folder):
    return tokenizers.Tokenizer.from_file(folder / "tokenizer.json").compile().encode(TEXT).ids


@pytest.mark.parametrize("kind", STEPS)
def test_a_saved_file_reads_text_as_its_folder_does(tmp_path, kind):
    path = saved(folder_with(tmp_path, kind))
    language, keys = qlab.load(path).language, keys_in(path)
    assert language.encode(TEXT).tolist() == expected_ids(tmp_path)
    is_pieces = kind in ("pieces", "metaspace")
    spelt = " " + TEXT.replace("|>", "|> ") if is_pieces else TEXT
    assert language.decode(language.encode(TEXT)) == spelt
    assert keys["tokenizer.ggml.pre"][0] == ("default" if is_pieces else kind)
    assert keys["tokenizer.chat_template"][0] == TEMPLATE
    assert (language.start_token, language.stop_token, len(language.vocabulary)) == (None, 2, 320)


@pytest.mark.large
@pytest.mark.parametrize("kind", STEPS)
def test_llama_cpp_reads_text_as_the_folder_does(tmp_path, kind):
    (tmp_path / "text.txt").write_text(TEXT, "utf-8")
    path = saved(folder_with(tmp_path, kind))
    printed, _ = llama_cpp("llama-tokenize", "-m", path, "-f", tmp_path / "text.txt", "--ids")
    assert json.loads(printed) == expected_ids(tmp_path)


def test_each_window_gets_the_start_token_if_the_model_expects_it(tmp_path):
    folder = folder_with(tmp_path, "pieces", add_bos_token=True)
    ids = expected_ids(folder)
    for graph in map(qlab.load, (folder, saved(folder))):
        windows = qlab.text_windows(graph, TEXT, window=4, windows=2)
        assert windows.tolist() == [[1, *ids[:3]], [1, *ids[3:6]]]
        again = qlab.text_windows(graph, np.array([1, *ids]), window=4, windows=2)
        assert again.tolist() == windows.tolist()


@pytest.mark.parametrize("rows", [96, 2000])
def test_a_tokenizer_that_does_not_fit(tmp_path, rows):
    with pytest.raises(qlab.Error, match=f"does not fit: it has 271 tokens, but .* has {rows:,}"):
        qlab.load(folder_with(tmp_path, "gpt-2", rows=rows))


def test_a_truncated_tokenizer(tmp_path):
    file = folder_with(tmp_path, "gpt-2") / "tokenizer.json"
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(qlab.Error, match="tokenizer.json is truncated or damaged"):
        qlab.load(tmp_path)


def test_a_tokenizer_that_gguf_cannot_name_works_but_is_not_saved(tmp_path):
    steps = {**STEPS["gpt-2"], "normalizer": {"type": "Lowercase"}}
    graph = qlab.load(folder_with(tmp_path, "gpt-2", steps))
    assert graph.language.encode(TEXT).tolist() == expected_ids(tmp_path)
    with pytest.raises(qlab.Error, match="normalizer in its tokenizer.json"):
        qlab.save(graph, tmp_path / "saved.gguf")


def test_a_file_with_a_tokenizer_that_we_lack_runs_on_ids(tmp_path):
    path = saved(folder_with(tmp_path, "gpt-2"))
    graph = qlab.load(rewritten(path, tmp_path / "m.gguf", keys={"tokenizer.ggml.pre": "tekken"}))
    assert qlab.run(graph, [3, 4, 5]).outputs[0].shape == (1, 3, 320)
    with pytest.raises(qlab.Error, match="tokenizer 'tekken' is not implemented. Pass token ids"):
        qlab.run(graph, "Hello")
