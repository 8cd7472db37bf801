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
