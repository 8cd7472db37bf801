import gzip
import lzma
import pickle
import tarfile
import zipfile
from io import BytesIO

import pytest

import qlab
from qlab.data.model_files import saved_bytes, write_file


def zipped(name):
    with zipfile.ZipFile(stream := BytesIO(), "w") as archive:
        archive.writestr(name, "")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"just some words", "no model that qlab can read. It reads .gguf, .onnx and .tflite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer.*git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\xef\xbb\xbf<html>", "web page"),
        (zipped("labels.txt"), "ZIP archive"),
        (zipped("archive/data.pkl"), "PyTorch file"),
        (zipped("metadata.json"), "Keras file"),
        (b"\x89HDF\r\n\x1a\n", "Keras HDF5 file"),
        (tarfile.TarInfo("model.tflite").tobuf(), "tar archive"),
        (gzip.compress(b"model", mtime=0), "gzip archive"),
        (lzma.compress(b"model"), "compressed archive"),
        (b'{\n  "model_type": "llama"\n}', "a JSON file.* load its folder"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "older PyTorch files"),
        # A header of 776 bytes makes the file begin as an ONNX file does.
        ((776).to_bytes(8, "little") + b'{"weight":{}}'.ljust(776), "safetensors"),
        (b"\x08\x01\x12\x09\x0a\x07\x22\x05serve", "TensorFlow SavedModel"),
        (b"\x0a\x14\x0a\x05input\x12\x0bPlaceholder", "TensorFlow graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(qlab.Error, match=message):
        qlab.load(tmp_path / "model.tflite")


def test_a_path_that_is_no_file(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "x", "no file"), (3, "got a int")):
        with pytest.raises(qlab.Error, match=message):
            qlab.load(path)


def test_the_folder_of_a_saved_model(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(qlab.Error, match="folder of a TensorFlow SavedModel. Convert it"):
        qlab.load(tmp_path)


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


@pytest.mark.parametrize(
    ("file_format", "arithmetic", "suffix"),
    [
        ("tflite", "onnxruntime", ".tflite"),
        ("", "onnxruntime", ".onnx"),
        ("", "xnnpack", ".tflite"),
    ],
)
def test_saved_bytes_are_those_of_the_file(tmp_path, file_format, arithmetic, suffix):
    relu = qlab.Node("relu", "relu", ("x",), ("y",))
    tensors = {name: qlab.Tensor(name, "float32", (1, 4)) for name in "xy"}
    graph = qlab.Graph((relu,), tensors, ("x",), ("y",), "relu", arithmetic, {}, file_format)
    qlab.save(graph, path := tmp_path / f"model{suffix}")
    assert saved_bytes(graph) == path.read_bytes()
