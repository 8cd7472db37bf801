import numpy as np

import qlab


def dense_on_dequantized_weights():
    b = qlab.Builder()
    codes = b.constant(np.int8([[2, 4]]), quant=qlab.QuantParams(0.5), name="codes")
    weights = b.op("dequantize", codes, name="weights")
    return b.build(b.op("fully_connected", b.input("x", "float32", (1, 2)), weights, name="y"))


def test_what_follows_from_constants():
    assert qlab.constant_tensors(dense_on_dequantized_weights()) == {"codes", "weights"}


def test_inputs_by_role():
    graph = dense_on_dequantized_weights()
    roles = qlab.inputs_by_role(graph.node("y"), graph.tensors)
    assert [[tensor.name for tensor in each] for each in roles] == [["x"], ["weights"], []]


def test_a_node_that_is_cut_out_runs_alone():
    graph = dense_on_dequantized_weights()
    alone = qlab.cut_out(graph.node("y"), graph.tensors)
    x = {"x": np.float32([[1, 2]]), "weights": np.float32([[3, 4]])}
    assert qlab.run(alone, x).outputs[0].tolist() == [[11]]
