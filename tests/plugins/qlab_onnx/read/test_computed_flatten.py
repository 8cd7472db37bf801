"""PyTorch exports x.view(x.size(0), -1) as a reshape whose shape is computed."""

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import assert_identical
from support.onnx_files import load_model, onnx, saved


@pytest.mark.parametrize("opset", [13, 17])
def test_the_dense_layer_behind_it_is_quantized(opset):
    rng, helper = np.random.default_rng(0), onnx.helper
    nodes = [
        helper.make_node("Shape", ["x"], ["sizes"]),
        helper.make_node("Gather", ["sizes", "first"], ["batch"]),
        helper.make_node("Concat", ["batch", "rest"], ["flat"], axis=0),
        helper.make_node("Reshape", ["x", "flat"], ["rows"]),
        helper.make_node("Gemm", ["rows", "weights"], ["y"], transB=1),
    ]
    stored = {"first": [0], "rest": [-1], "weights": np.float32(rng.normal(size=(5, 12)))}
    constants = [onnx.numpy_helper.from_array(np.array(a), name) for name, a in stored.items()]
    x, y = (
        helper.make_tensor_value_info(n, 1, s) for n, s in (("x", ["N", 3, 4]), ("y", ["N", 5]))
    )
    source = helper.make_graph(nodes, "flatten", [x], [y], constants)
    twin = load_model(
        helper.make_model(source, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    )

    graph = qlab.quantize(twin, data := rng.normal(size=(20, 3, 4)))
    assert not any(tensor.dtype.kind == "f" for tensor in graph.tensors.values())
    run = qlab.run(graph, data, keep=["x"])
    assert_identical(run["y"], oracle.outputs(saved(graph), [[run["x"]]], "onnx")[0][0])
