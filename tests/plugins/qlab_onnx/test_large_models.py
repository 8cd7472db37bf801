"""Large files are mapped, and a model above 2 GB has its constants in a second file."""

import mmap
import os
import pickle
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import qlab
from qlab.support import mapping, storage
from qlab.support.frozen import owner_of
from qlab_onnx.read import inline_data
from qlab_onnx.write import model as writer

X = np.arange(200, dtype=np.float32).reshape(1, 200) % 7
W1, W2 = np.random.default_rng(0).integers(-2, 3, (2, 200, 200)).astype(np.float32)


@pytest.fixture
def everything_is_mapped(monkeypatch):
    monkeypatch.setattr(mapping, "_SMALLEST_MAPPED", 1)


@pytest.fixture
def everything_is_large(monkeypatch, everything_is_mapped):
    monkeypatch.setattr(writer, "MOST_INLINE_BYTES", 1000)


def two_layers(first=W1, second=W2):
    b = qlab.Builder()
    hidden = b.op("matmul", b.input("x", "float32", (1, 200)), b.constant(first, name="w1"))
    return b.build(b.op("matmul", hidden, b.constant(second, name="w2")))


def in_the_runtime(path, x=X):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def is_mapped(graph, name):
    return isinstance(owner_of(graph.tensors[name].data), mmap.mmap)


def assert_is_the_model(graph):
    np.testing.assert_array_equal(qlab.run(graph, X).outputs[0], X @ W1 @ W2)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_a_mapped_graph_outlives_being_saved_over_and_deleted(
    tmp_path, everything_is_mapped, suffix
):
    qlab.save(two_layers(), path := tmp_path / f"m{suffix}")
    graph = qlab.load(path)
    assert is_mapped(graph, "w1")
    assert not graph.tensors["w1"].data.flags.writeable
    qlab.save(graph, path)
    assert_is_the_model(qlab.load(path))
    qlab.save(two_layers(W2, W1), path)
    assert_is_the_model(graph)
    path.unlink()
    assert_is_the_model(graph)
    assert_is_the_model(pickle.loads(pickle.dumps(graph)))


def test_a_small_file_is_read_and_may_then_be_overwritten(tmp_path):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    graph = qlab.load(path)
    path.write_bytes(b"")
    assert_is_the_model(graph)


def test_a_file_that_is_written_in_place_is_noticed(tmp_path, everything_is_mapped):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    runner = qlab.prepare(graph := qlab.load(path))
    path.write_bytes(b"shorter")
    for use in (lambda: runner(X), lambda: qlab.info(graph), lambda: qlab.save(graph, path)):
        with pytest.raises(qlab.Error, match="Load it again"):
            use()
    assert_is_the_model(two_layers())


def test_mapping_changes_nothing_that_is_read(tmp_path, monkeypatch):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    paths = [path, *map(qlab.examples.path, qlab.examples.names())]
    read = list(map(qlab.load, paths))
    monkeypatch.setattr(mapping, "_SMALLEST_MAPPED", 1)
    assert list(map(qlab.load, paths)) == read


@pytest.mark.parametrize("length", [3, 10, 100, 200_000, -1])
def test_a_mapped_file_that_is_cut_off(tmp_path, everything_is_mapped, length):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(qlab.Error, match="cut off"):
        qlab.load(path)


def test_a_large_model_gets_a_data_file_and_can_be_saved_over_it(tmp_path, everything_is_large):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    graph = qlab.load(path)
    assert is_mapped(graph, "w2")
    negated = replace(graph.tensors["w1"], data=-W1)
    qlab.save(replace(graph, tensors={**graph.tensors, "w1": negated}), path)

    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert path.stat().st_size < 1000
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_array_equal(in_the_runtime(path), X @ -W1 @ W2)
    assert_is_the_model(graph)


def test_packed_weights_go_into_the_data_file(tmp_path, everything_is_large):
    b = qlab.Builder()
    codes = b.constant(W1[:, :199], dtype="int4", quant=qlab.QuantParams(0.5), name="w")
    graph = b.build(b.op("mul", b.input("x", "float32", (1,)), b.op("dequantize", codes)))
    qlab.save(graph, path := tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size == 200 * 199 // 2
    x = np.array([2], np.float32)
    np.testing.assert_array_equal(in_the_runtime(path, x), W1[:, :199])
    np.testing.assert_array_equal(qlab.run(qlab.load(path), x).outputs[0], W1[:, :199])


def test_the_data_of_a_renamed_model_is_left_alone(tmp_path, everything_is_large):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    kept = path.rename(tmp_path / "kept.onnx")
    for _ in range(2):
        qlab.save(two_layers(W2, W1), path)
    assert len(list(tmp_path.iterdir())) == 4
    np.testing.assert_array_equal(in_the_runtime(kept), X @ W1 @ W2)
    np.testing.assert_array_equal(in_the_runtime(path), X @ W2 @ W1)


def test_a_disk_that_fills_up_leaves_both_old_files(tmp_path, everything_is_large, monkeypatch):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    room = iter([True, False])

    def fsync(_):
        if not next(room):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(storage.os, "fsync", fsync)
    with pytest.raises(qlab.Error, match="No space left"):
        qlab.save(two_layers(W2, W1), path)
    assert len(list(tmp_path.iterdir())) == 2
    np.testing.assert_array_equal(in_the_runtime(path), X @ W1 @ W2)


def test_info_counts_both_files(tmp_path, everything_is_large):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    assert qlab.info(qlab.load(path)).file_bytes == sum(
        f.stat().st_size for f in tmp_path.iterdir()
    )


def test_a_plugin_that_reads_bytes_still_wins_over_the_built_in_format(tmp_path):
    class Plugin:
        @qlab.hookimpl
        def qlab_formats(self):
            return [
                qlab.Format("mine", (".onnx",), lambda c: len(c) > 5000, lambda *_: two_layers())
            ]

    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    qlab.register(Plugin())
    try:
        assert qlab.load(path).file_format == "mine"
    finally:
        qlab.unregister("Plugin")


@pytest.mark.large
def test_a_model_above_2_gb(tmp_path):
    # A broadcast array takes no memory. Table n has n + its column's index in every row.
    row = np.arange(1024, dtype=np.float32)
    b = qlab.Builder()
    ids = b.input("x", "int64", (2,))
    tables = [np.frombuffer((row + n).tobytes(), np.float32) for n in range(9)]
    rows = [b.op("gather", b.constant(np.broadcast_to(t, (60_000, 1024))), ids) for t in tables]
    qlab.save(b.build(b.op("concat", *rows, axis=0)), path := tmp_path / "m.onnx")
    try:
        qlab.save(graph := qlab.load(path), path)
        assert (tmp_path / "m.onnx.data").stat().st_size == 9 * 60_000 * 4096 > 2**31
        x, expected = np.array([0, 59_999]), np.repeat(tables, 2, axis=0)
        np.testing.assert_array_equal(in_the_runtime(path, x), expected)
        np.testing.assert_array_equal(qlab.run(graph, x).outputs[0], expected)
    finally:
        (tmp_path / "m.onnx.data").unlink()


def test_an_unfinished_download_is_refused_at_its_first_zero(tmp_path):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    os.truncate(path, 1 << 30)  # a hole, which reads as zeros
    with pytest.raises(qlab.Error, match="cut off or damaged"):
        qlab.load(path)


@pytest.mark.usefixtures("everything_is_mapped")
def test_weights_behind_very_many_fields_are_left_to_protobuf(tmp_path, monkeypatch):
    qlab.save(two_layers(), path := tmp_path / "m.onnx")
    monkeypatch.setattr(inline_data, "_MOST_FIELDS_OF_A_GRAPH", 4)  # two nodes, a name and w1
    graph = qlab.load(path)
    assert (is_mapped(graph, "w1"), is_mapped(graph, "w2")) == (True, False)
    assert_is_the_model(graph)
