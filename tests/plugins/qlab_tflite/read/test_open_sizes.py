"""Keras models convert with an open batch size, and the file then stores 1 for many other sizes."""

import numpy as np

import qlab
from support import oracle
from support.agreement import assert_identical, assert_same
from support.tflite_files import load_bytes, pack, unpack

RNG = np.random.default_rng(0)


def as_converted(graph, tmp_path, open_axes):
    """Give the file with some axes of some tensors left open."""
    qlab.save(graph, path := tmp_path / "model.tflite")
    model = unpack(path.read_bytes())
    for tensor in model.subgraphs[0].tensors:
        if shape := open_axes.get(tensor.name.decode()):
            tensor.shapeSignature, tensor.shape = list(shape), np.abs(shape).tolist()
    return pack(model)


def upsampler(tmp_path):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 3, 3, 2))
    batch = b.op("slice", b.op("shape", x), b.constant([0]), b.constant([1]))
    sizes = b.op("concat", batch, b.constant([6, 6, 4]), axis=0)
    weights = b.constant(np.float32(RNG.normal(size=(4, 2, 2, 2))))
    image = b.op("transpose_conv2d", sizes, weights, x, stride=2)
    y = b.op("fully_connected", image, b.constant(np.float32(RNG.normal(size=(5, 4)))))
    open_axes = {x: (-1, 3, 3, 2), image: (-1, -1, -1, -1), y: (-1, 5)}
    return as_converted(b.build(y), tmp_path, open_axes)


def test_sizes_behind_a_computed_shape_are_worked_out(tmp_path):
    graph = load_bytes(upsampler(tmp_path))
    shapes = [graph.tensors[node.outputs[0]].shape for node in graph.nodes[-2:]]
    assert shapes == [(1, 6, 6, 4), (36, 5)]
    qlab.save(graph, path := tmp_path / "again.tflite")
    saved = unpack(path.read_bytes()).subgraphs[0]
    assert list(saved.tensors[saved.outputs[0]].shapeSignature) == [-1, 5]


def test_its_layers_are_quantized(tmp_path):
    data = RNG.normal(size=(10, 3, 3, 2))
    graph = qlab.quantize(load_bytes(upsampler(tmp_path)), data)
    assert not any(tensor.dtype.kind == "f" for tensor in graph.tensors.values())
    qlab.save(graph, path := tmp_path / "int8.tflite")
    run = qlab.run(graph, data[:1], keep=graph.inputs)
    expected = oracle.outputs(path.read_bytes(), [[run[graph.inputs[0]]]])[0][0]
    assert_identical(run.outputs[0], expected)


def test_an_image_of_open_size_takes_any(tmp_path):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 4, 4, 1))
    y = b.op("max_pool2d", x, window=2, stride=2)
    graph = load_bytes(as_converted(b.build(y), tmp_path, dict.fromkeys((x, y), (-1, -1, -1, 1))))
    assert graph.tensors[x].shape == (1, None, None, 1)
    image = np.arange(12, dtype=np.float32).reshape(1, 2, 6, 1)
    assert_same(qlab.run(graph, image).outputs[0], np.float32([7, 9, 11]).reshape(1, 1, 3, 1))
