import pytest

import qlab
from qlab.files import write_file


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"just some words", "no model that qlab can read. It reads .onnx and .tflite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer.*git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04....", "ZIP archive"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(qlab.Error, match=message):
        qlab.load(tmp_path / "model.tflite")


def test_a_path_that_is_no_file(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "x", "no file"), (3, "got a int")):
        with pytest.raises(qlab.Error, match=message):
            qlab.load(path)


def test_the_content_decides_and_not_the_suffix(tmp_path):
    (tmp_path / "model.bin").write_bytes(qlab.examples.path("digits-int8").read_bytes())
    assert qlab.load(tmp_path / "model.bin") == qlab.examples.load("digits-int8")


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(qlab.Error, match="Cannot write"):
        write_file(tmp_path / "taken", b"content")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_the_examples_are_small():
    folder = qlab.examples.path("digits-int8").parent
    assert sum(file.stat().st_size for file in folder.glob("digits-*")) < 400_000
