"""Finding a graph's weights, with a row for each output channel."""

import numpy as np
import pytest

import qlab
from qlab.analysis.formats.matrices import Weights

W = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize(("transposed", "rows"), [(False, W.T), (True, W)])
def test_a_row_of_a_matmul_is_what_one_output_reads(transposed, rows):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, rows.shape[1]))
    weights = Weights.of(b.build(b.op("matmul", x, b.constant(W), transpose_b=transposed)))
    assert weights.matrix(weights.find(0)).tolist() == rows.tolist()


def test_a_table_goes_by_its_own_name_or_by_its_reader():
    b = qlab.Builder()
    graph = b.build(b.op("gather", b.constant(W), b.input("ids", "int32", (2,))))
    weights = Weights.of(graph)
    assert list(weights.tensors) == [weights.find(0)] == [graph.nodes[0].inputs[0]]
    assert weights.matrix(weights.find(0)).tolist() == W.tolist()


@pytest.mark.parametrize("name", ["digits-int8", "digits-qdq"])
def test_codes_are_dequantized_whether_a_layer_or_a_node_before_it_reads_them(name):
    twin = qlab.examples.load("digits-float")
    depthwise = twin.tensors[twin.node("depthwise_conv2d_1").inputs[1]].data
    weights = Weights.of(qlab.examples.load(name))
    (layer,) = [layer for layer in weights.tensors if "depthwise" in layer]
    step = np.abs(depthwise).max() / 127
    np.testing.assert_allclose(weights.matrix(layer), depthwise.reshape(9, 12).T, atol=step / 2)
    assert weights.quantized_as(layer) == "int8"


def test_float16_weights_are_read_through_their_dequantize():
    graph = qlab.examples.load("digits-float16")
    weights, layer = Weights.of(graph), graph.node("fully_connected_5")
    stored = graph.tensors[graph.producer(layer.inputs[1]).inputs[0]].data
    assert list(weights.tensors) == ["fully_connected_5", "fully_connected_6"]
    assert weights.matrix(layer.name).tolist() == stored.tolist()
