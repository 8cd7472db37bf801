import os

import numpy as np
import pytest

import qlab
from support.onnx_files import one_node, onnx

X, WEIGHTS = np.float32([1, 2]), np.float32([10, 20])


@pytest.fixture
def folder(tmp_path):
    """Give a folder with weights in it, behind four other bytes. More lie beside the folder."""
    (folder := tmp_path / "model").mkdir()
    (folder / "w.bin").write_bytes(b"skip" + WEIGHTS.tobytes())
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    return folder


def load(folder, *, as_node=False, **entries):
    model = one_node("Add", [X], [WEIGHTS], ["float32"])
    (weights,) = model.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    if as_node:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["in1"], value=weights))
        model.graph.ClearField("initializer")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return qlab.load(folder / "m.onnx")


@pytest.mark.parametrize("as_node", [False, True])
def test_it_is_read(folder, as_node):
    graph = load(folder, as_node=as_node, location="w.bin", offset=4)
    assert qlab.run(graph, X).outputs[0].tolist() == [11, 22]


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize("location", ["../outside.bin", "link", "up/outside.bin", "{}/outside.bin"])
def test_nothing_outside_the_folder_is_read(folder, location, as_node):
    (folder / "link").symlink_to(folder.parent / "outside.bin")
    (folder / "up").symlink_to(folder.parent)
    with pytest.raises(qlab.Error, match="outside the model's folder"):
        load(folder, as_node=as_node, location=location.format(folder.parent))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "no file 'gone.bin'"),
        ({"location": "pipe"}, "no file 'pipe'"),
        ({"location": "loop"}, "cannot be read"),
        ({"location": "a\0b"}, "cannot be read"),
        ({}, "no file ''"),
        ({"location": "w.bin", "length": 2**50}, "not within the 12 bytes"),
        ({"location": "w.bin", "offset": -1}, "not within the 12 bytes"),
        ({"location": "w.bin", "offset": "four"}, "cannot be read"),
        ({"location": "w.bin", "length": 4}, r"does not fill the shape \(2,\)"),
    ],
)
def test_a_faulty_reference(folder, entries, message):
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to("loop")
    with pytest.raises(qlab.Error, match=message):
        load(folder, **entries)
