"""A folder's tokenizer.json, run by the `tokenizers` package, is the oracle for a GGUF file's."""

import json

import numpy as np
import pytest
import tokenizers

import qlab
from support.gguf_files import keys_in, llama_cpp, rewritten
from support.llama_tokenizers import STEPS, TEMPLATE, folder_with

TEXT = "We'LL see the 12345 cafés,\n\n  then the end.<|end|>the  \t🙂 theme 12"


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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"end": 270', f'"end": {2**31 - 1}', "does not fit: it has 2,147,483,648 tokens"),
        ('"id": 1,', '"id": "",', "damaged: .* a whole number as id"),
        ('"id": 1,', "", "tokenizer.json is truncated or damaged"),
    ],
)
def test_ids_are_checked_before_the_package_makes_a_table_of_them(tmp_path, old, new, message):
    file = folder_with(tmp_path, "gpt-2") / "tokenizer.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(qlab.Error, match=message):
        qlab.load(tmp_path)


@pytest.mark.parametrize(
    ("kind", "key", "value", "message"),
    [
        ("gpt-2", "merges", None, "lacks tokenizer.ggml.merges"),
        ("gpt-2", "token_type", [1, 1], "token_type has 2 entries for 320 tokens"),
        ("pieces", "scores", [np.nan] * 320, "score of NaN"),
        ("pieces", "tokens", ["x" * 513] * 320, "token of over 512 characters"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_damaged_tokenizer_gives_no_tokens(tmp_path, kind, key, value, message):
    keys = {f"tokenizer.ggml.{key}": value}
    graph = qlab.load(rewritten(saved(folder_with(tmp_path, kind)), tmp_path / "m.gguf", keys=keys))
    with pytest.raises(qlab.Error, match=message):
        graph.language.encode(TEXT)


@pytest.mark.parametrize("ids", [[-1], [1.5]])
def test_only_ids_are_decoded(tmp_path, ids):
    with pytest.raises(qlab.Error, match="Token ids are whole numbers"):
        qlab.load(folder_with(tmp_path, "gpt-2")).language.decode(ids)


def test_a_token_at_which_the_package_panics(tmp_path):
    folder, endless = folder_with(tmp_path, "gpt-2"), "x" * 70_000
    *tokens, _ = qlab.load(folder).language.vocabulary
    keys = {"tokenizer.ggml.tokens": [*tokens, endless]}
    graph = qlab.load(rewritten(saved(folder), tmp_path / "m.gguf", keys=keys))
    with pytest.raises(qlab.Error, match="takes no text, because token longer than"):
        graph.language.encode(TEXT)
    file = folder / "tokenizer.json"
    file.write_text(file.read_text().replace('"end": 270', f'"end": 270, "{endless}": 271'))
    with pytest.raises(qlab.Error, match="tokenizer.json is .* damaged: token longer than"):
        qlab.load(folder)
