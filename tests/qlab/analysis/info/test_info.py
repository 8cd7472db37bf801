"""Every expected figure is worked out by hand, or comes from TFLite Micro."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.analysis.info.integer_share import integer_share
from support import corpus, oracle

UNIT = QuantParams(1.0)


def ones(*shape):
    return np.ones(shape, np.float32)


def layer(op, x_shape, weights_shape, **attrs):
    b = qlab.Builder()
    x, weights = b.input("x", "float32", x_shape), b.constant(ones(*weights_shape))
    inputs = (None, weights, x) if op == "transpose_conv2d" else (x, weights)
    return b.build(b.op(op, *inputs, **attrs))


SAME, FIRST = {"padding": "same"}, {"padding": "same", "layout": "NCHW"}


@pytest.mark.parametrize(
    ("op", "x", "weights", "attrs", "macs"),
    [
        ("conv2d", (1, 8, 8, 6), (4, 3, 5, 6), {**SAME, "stride": 2}, 16 * 4 * 15 * 6),
        ("conv2d", (1, 8, 8, 6), (4, 3, 5, 3), SAME, 64 * 4 * 15 * 3),  # two groups
        ("conv2d", (1, 6, 8, 8), (4, 3, 3, 5), FIRST, 64 * 4 * 15 * 3),
        ("conv2d", (1, 6, 8), (4, 6, 5), FIRST, 8 * 4 * 5 * 6),
        ("depthwise_conv2d", (1, 8, 8, 2), (1, 3, 5, 4), SAME, 64 * 4 * 15),
        ("depthwise_conv2d", (1, 2, 8, 8), (4, 1, 3, 5), FIRST, 64 * 4 * 15),
        ("transpose_conv2d", (1, 4, 4, 6), (2, 3, 5, 6), {**SAME, "stride": 2}, 16 * 6 * 15 * 2),
        ("transpose_conv2d", (1, 6, 4, 4), (6, 2, 3, 5), {**FIRST, "stride": 2}, 16 * 6 * 15 * 2),
        ("fully_connected", (1, 7, 5), (3, 5), {}, 7 * 5 * 3),
        ("fully_connected", (7, 5), (5, 3), {"transposed": True}, 7 * 5 * 3),
        ("matmul", (2, 5, 7), (5, 3), {"transpose_a": True}, 2 * 7 * 5 * 3),
    ],
)
def test_each_kind_of_layer(op, x, weights, attrs, macs):
    found = qlab.info(layer(op, x, weights, **attrs))
    assert (found.macs, found.weight_bytes) == (macs, 4 * np.prod(weights))


def attention():
    b = qlab.Builder()
    x = b.input("x", "float32", ("batch", "tokens", 4))
    return b.build(b.op("matmul", x, x, transpose_b=True))


def test_open_sizes_are_named_and_can_be_given():
    found = qlab.info(attention())
    assert found.nodes[0].macs is None
    assert "as far as it can be counted" in found.summary
    assert "Give its whole shape with shapes=" in str(found)
    found = qlab.info(attention(), {"x": (2, 10, 4)})
    assert (found.macs, found.weight_bytes, found.uncounted) == (2 * 10 * 10 * 4, 0, ())
    assert found.peak_activation_bytes == 4 * (2 * 10 * 4 + 2 * 10 * 10)


def test_an_open_batch_is_one_sample():
    found = qlab.info(layer("fully_connected", ("batch", 5), (3, 5)))
    assert (found.macs, found.peak_activation_bytes) == (15, 32)
    assert found.notes == ("The input x is counted with the shape [1, 5].",)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"y": (1, 2, 4)}, "'y'"),
        ({"x": (1, 2, 5)}, "cannot have the shape"),
        ({"x": (1, 2)}, "cannot have the shape"),
        ({"x": (1, -2, 4)}, "positive whole numbers"),
        ((1, 2, 4), "must be a dict"),
    ],
)
def test_a_shape_that_does_not_fit(shapes, words):
    with pytest.raises(qlab.Error, match=words):
        qlab.info(attention(), shapes)


def test_int4_weights_are_packed_and_shared_ones_count_once():
    b = qlab.Builder()
    weights = b.constant(np.ones((3, 3), np.int8), dtype="int4", quant=UNIT)
    y = b.op("fully_connected", b.input("x", "int8", (1, 3), UNIT), weights, quant=UNIT)
    y = b.op("fully_connected", y, weights, quant=UNIT)
    found = qlab.info(b.build(b.op("reshape", y, b.constant([3]))))
    assert [(n.macs, n.weight_bytes) for n in found.nodes] == [(9, 5), (9, 0), (0, 0)]


@pytest.mark.parametrize(("dtype", "quant", "size"), [("float16", None, 30), ("int8", UNIT, 15)])
def test_dequantized_weights_count_as_stored_and_are_no_activations(dtype, quant, size):
    b = qlab.Builder()
    weights = b.op("dequantize", b.constant(np.ones((3, 5), dtype), quant=quant))
    found = qlab.info(b.build(b.op("fully_connected", b.input("x", "float32", (1, 5)), weights)))
    assert (found[1].weight_bytes, found.weight_bytes, found.macs) == (size, size, 15)
    assert found.peak_activation_bytes == 4 * (5 + 3)
    assert "60 more bytes" in found.notes[0]


def test_a_skip_connection_and_an_early_output_stay_alive():
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 10))
    early = b.op("fully_connected", x, b.constant(ones(2, 10)))
    y = b.op("fully_connected", b.op("relu", early), b.constant(ones(10, 2)))
    found = qlab.info(b.build([early, b.op("add", x, y)]))
    assert [n.peak_activation_bytes // 4 for n in found.nodes] == [12, 14, 24, 32]
    waiting, own = (each.get_data().values // 4 for each in qlab.plot.memory(found).axes[0].patches)
    assert (waiting.tolist(), own.tolist()) == ([12, 14, 24, 32], [12, 4, 12, 30])


def test_an_opaque_node_and_a_graph_that_cannot_be_saved_are_named():
    graph = layer("conv2d", (1, 1, 2, 2), (1, 1, 1, 1), layout="NCHW")  # .tflite has only NHWC
    assert qlab.info(graph).file_bytes is None
    assert "cannot be saved" in qlab.info(graph).uncounted[0]
    found = qlab.info(replace(graph, nodes=(replace(graph.nodes[0], op="Mystery", attrs={}),)))
    assert (found[0].macs, found.weight_bytes, found.peak_activation_bytes) == (None, 4, 32)
    assert "multiply-adds of conv2d_0 are not counted" in found._repr_html_()


@pytest.mark.parametrize("name", qlab.examples.names())
def test_the_file_is_that_of_save(name, tmp_path):
    found = qlab.info(graph := corpus.load(name))
    qlab.save(graph, path := tmp_path / qlab.examples.path(name).name)
    assert json.loads(json.dumps(found.to_dict()))["file_bytes"] == path.stat().st_size


def test_one_network_has_one_count_in_every_form():
    counts = {qlab.info(corpus.load(f"digits-{form}")).macs for form in ("float", "int8", "qdq")}
    assert len(counts) == 1


def test_the_integer_share_counts_a_product_of_two_activations():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 3, 4), UNIT)
    graph = b.build(b.op("dequantize", b.op("matmul", x, x, transpose_b=True, quant=UNIT)))
    assert integer_share(graph) == (36 / (36 + 9), 0.5)


def test_resnet8_in_both_formats():
    found, qdq = (
        qlab.info(corpus.load(name))
        for name in ("mlperf_resnet8_int8", "mlperf_resnet8_quant.onnx")
    )
    assert (found.macs, found.peak_activation_bytes) == (12_501_632, 49_152)
    assert (qdq.macs, qdq.weight_bytes) == (12_501_632, found.weight_bytes)
    assert "peak at 49,152 bytes" in qdq.notes[0]


def test_an_lstm_and_its_state():
    lstm = qlab.info(corpus.load("mnist_lstm_int8"))[0]  # 28 steps of 28 values, 20 cells
    assert lstm.macs == 28 * 4 * 20 * (28 + 20)
    assert lstm.peak_activation_bytes == 28 * 28 + 28 * 20 + 20 + 2 * 20


@pytest.mark.parametrize("name", ["mlperf_resnet8_int8", "mlperf_kws_int8"])
def test_the_peak_is_the_head_of_tflite_micros_arena(name):
    oracle.require("micro")
    script = (
        "import sys; from tflite_micro.python.tflite_micro.runtime import Interpreter;"
        "Interpreter.from_file(sys.argv[1], arena_size=1 << 20).print_allocations()"
    )
    command = [sys.executable, "-c", script, corpus.path(name)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    head = int(re.search(r"allocation head (\d+)", printed.stdout + printed.stderr)[1])
    assert qlab.info(corpus.load(name)).peak_activation_bytes == head
