import os
from dataclasses import replace

import numpy as np
import pytest

import qlab

TEXT = qlab.examples.text()[:1500]


@pytest.fixture(scope="module")
def graph():
    return qlab.examples.load("shakespeare")


def test_windows_follow_one_another_and_a_short_last_one_is_left_out(graph):
    windows = qlab.text_windows(graph, TEXT)
    kept = graph.language.decode(windows)
    assert windows.shape[1] == graph.language.context_length == 128
    assert TEXT.startswith(kept)
    assert 0 < len(graph.language.encode(TEXT[len(kept) :])) < 128
    fewer = qlab.text_windows(graph, TEXT, window=16, windows=3)
    assert fewer.tolist() == windows[0, :48].reshape(3, 16).tolist()


def test_a_short_text_is_one_short_window(graph):
    (window,) = qlab.text_windows(graph, "To be, or not to be")
    assert graph.language.decode(window) == "To be, or not to be"


def test_a_string_a_file_and_ids_are_the_same_data(graph, tmp_path):
    windows = qlab.text_windows(graph, TEXT)
    (file := tmp_path / "play.txt").write_text(TEXT, "utf-8-sig")
    np.save(tmp_path / "flat.npy", graph.language.encode(TEXT))
    np.save(tmp_path / "cut.npy", windows)
    for data in (
        *(TEXT, file, str(file), [TEXT], iter([TEXT]), windows, graph.language.encode(TEXT)),
        *(qlab.load_data(tmp_path / name, graph) for name in ("play.txt", "flat.npy", "cut.npy")),
        qlab.stream_data(file, graph),
    ):
        found = [sample["tokens"][0] for sample in qlab.samples_of(graph, data, singly=True)]
        np.testing.assert_array_equal(found, windows)
    np.testing.assert_array_equal(qlab.run(graph, TEXT), qlab.run(graph, windows))


def test_each_file_of_a_folder_is_cut_by_itself(graph, tmp_path):
    (tmp_path / "a.txt").write_text("1, 2, 3, 4")  # no table, to a language model
    (tmp_path / "b.md").write_text(TEXT)
    found = qlab.load_data(tmp_path, graph, window=8, windows=3)
    expected = [qlab.text_windows(graph, text, window=8) for text in ("1, 2, 3, 4", TEXT)]
    assert found.tolist() == np.concatenate(expected)[:3].tolist()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "text is empty"),
        ("misspelt.txt", {}, "There is no file misspelt.txt"),
        ("data/misspelt.raw", {}, "There is no file data/misspelt.raw"),
        (3, {}, "Expected a string"),
        (TEXT, {"window": 129}, "context of 128 tokens, not 129"),
        (TEXT, {"windows": 0}, "at least 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_text_and_options(graph, text, options, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.text_windows(graph, text, **options)


def test_a_file_that_is_not_utf_8(graph, tmp_path):
    (tmp_path / "old.txt").write_bytes("café".encode("latin-1"))
    with pytest.raises(qlab.Error, match="not text in UTF-8: see byte 3"):
        qlab.load_data(tmp_path / "old.txt", graph)


def test_another_model_takes_no_text(tmp_path):
    digits = qlab.examples.load("digits-int8")
    with pytest.raises(qlab.Error, match="no language model"):
        qlab.text_windows(digits, TEXT)
    with pytest.raises(qlab.Error, match="Only a language model's data"):
        qlab.load_data(tmp_path, digits, windows=2)


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_line_ends_do_not_change_the_tokens(graph, line_end, tmp_path):
    (file := tmp_path / "play.txt").write_text(TEXT, "utf-8", newline=line_end)
    assert np.array_equal(qlab.text_windows(graph, file), qlab.text_windows(graph, TEXT))


@pytest.mark.parametrize(
    ("name", "encoding", "start"),
    [
        ("notepad.txt", "utf-16", ""),
        ("no-mark.txt", "utf-16-be", ""),
        ("wiki.test.raw", "utf-8", ""),
        ("like-a-bitmap.md", "utf-8", "P1 3 3 "),
    ],
)
def test_a_text_is_a_text_whatever_its_name_and_encoding(graph, tmp_path, name, encoding, start):
    (file := tmp_path / name).write_text(start + TEXT, encoding)
    for found in (qlab.load_data(file, graph), qlab.text_windows(graph, file)):
        assert np.array_equal(found, qlab.text_windows(graph, start + TEXT))


def test_a_text_that_ends_in_zeros_or_is_too_long(graph, tmp_path):
    (file := tmp_path / "play.txt").write_text(TEXT * 3)
    os.truncate(file, 5000)
    with pytest.raises(qlab.Error, match="has a NUL character"):
        qlab.load_data(file, graph)
    file.write_text("To be, or\0 not")
    with pytest.raises(qlab.Error, match="has a NUL character"):
        qlab.load_data(tmp_path, graph)
    os.truncate(file, (128 << 20) + 1)
    with pytest.raises(qlab.Error, match="token ids of .* above the limit"):
        qlab.load_data(file, graph)


IDS = np.arange(300)


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("column.csv", lambda file: np.savetxt(file, IDS, "%d"), {}),
        ("row.csv", lambda file: np.savetxt(file, [IDS], "%d", ","), {}),
        ("windows.csv", lambda file: np.savetxt(file, IDS[:256].reshape(2, -1), "%d", ","), {}),
        ("row.npy", lambda file: np.save(file, [IDS]), {}),
        ("train.bin", IDS.astype("<u2").tofile, {"dtype": "uint16"}),
    ],
)
def test_token_ids_in_any_file_give_the_same_windows(graph, tmp_path, name, write, options):
    write(file := tmp_path / name)
    assert qlab.load_data(file, graph, **options).tolist() == IDS[:256].reshape(2, 128).tolist()
    with pytest.raises(qlab.Error, match="holds token ids, so read .* with qlab.load_data"):
        qlab.run(graph, file)


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        (np.zeros((0, 5), int), {}, "is empty"),
        (IDS.astype("float32"), {}, "Token ids are integers"),
        (IDS.reshape(2, 3, -1), {}, r"of the shape \(2, 3, 50\)"),
        (IDS.reshape(2, -1), {}, "windows of 150 tokens, but the model's context is 128"),
        (IDS.reshape(3, -1), {"window": -3}, "not -3"),
        (IDS + 300, {}, "ids from 300 to 555, but the model's run from 0 to 511"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_that_are_no_token_ids(graph, tmp_path, ids, options, message):
    np.save(tmp_path / "ids.npy", ids)
    with pytest.raises(qlab.Error, match=message):
        qlab.load_data(tmp_path / "ids.npy", graph, **options)


def test_the_start_token_need_not_fit_the_type_of_the_ids(graph):
    starting = replace(graph, language=replace(graph.language, start_token=300))
    assert qlab.text_windows(starting, np.uint8([1, 2])).tolist() == [[300, 1, 2]]
