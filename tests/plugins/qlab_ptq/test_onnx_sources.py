"""`qlab.quantize` on .onnx files, with ONNX Runtime as the judge of the saved file."""

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import assert_identical
from support.onnx_files import load_model, onnx, saved

MODELS = {
    "clips": (
        """(float[N,3,8,8] x) => (float[N,5] y) <float low = {0}, float high = {6}> {
            a = Conv(x, w)  b = Clip(a, low, high)  c = GlobalAveragePool(b)  d = Flatten(c)
            y = Gemm<transB = 1>(d, m, bias)
        }""",
        {"w": (4, 3, 3, 3), "m": (5, 4), "bias": (5,)},
    ),
    "open image size": (
        "(float[N,3,H,W] x) => (float[N,4,A,B] y) { a = Conv(x, w)  y = Relu(a) }",
        {"w": (4, 3, 3, 3)},
    ),
    "parallel products": (
        """(float[N,8,8] x) => (float[N,8,8] y) {
            a = MatMul(x, u)  b = MatMul(x, v)  c = Sigmoid(b)  y = Mul(a, c)
        }""",
        {"u": (8, 8), "v": (8, 8)},
    ),
    "joined scores": (
        """(float[1,8] x) => (float[1,12] y) {
            a = MatMul(x, m)  b = Add(a, bias)  c = Sigmoid(b)  y = Concat<axis = 1>(c, x)
        }""",
        {"m": (8, 4), "bias": (4,)},
    ),
}


def float_model(name):
    """Give a file's content, its graph, and samples."""
    text, shapes = MODELS[name]
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> g {text}')
    for constant, shape in shapes.items():
        values = np.float32(rng.normal(scale=0.4, size=shape))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, constant))
    graph = load_model(model)
    sizes = [size or 8 for size in graph.tensors["x"].shape[1:]]
    return model.SerializeToString(), graph, np.float32(rng.normal(size=(16, *sizes)))


def in_onnx_runtime(content, samples):
    calls = [[sample[np.newaxis]] for sample in samples]
    return np.concatenate([each[0] for each in oracle.outputs(content, calls, "onnx")])


@pytest.mark.parametrize(("bits", "least_sqnr"), [(8, 30), (4, 15)])
@pytest.mark.parametrize("name", MODELS)
def test_the_saved_file_is_qdq_and_runs_as_in_qlab(name, bits, least_sqnr):
    source, original, x = float_model(name)
    graph = qlab.quantize(original, x, weight_bits=bits)
    assert not any(tensor.dtype.kind == "f" for tensor in graph.tensors.values())
    content = saved(graph)
    kinds = {node.op_type for node in onnx.load_from_string(content).graph.node}
    assert {"QuantizeLinear", "DequantizeLinear"} <= kinds
    assert not any(kind.startswith("QLinear") or kind.endswith("Integer") for kind in kinds)

    run = qlab.run(graph, x, keep=graph.inputs)
    assert_identical(run.outputs[0], in_onnx_runtime(content, run["x"]))
    exact = in_onnx_runtime(source, x)
    sqnr = 10 * np.log10(np.sum(exact**2) / np.sum((run.real("y") - exact) ** 2))
    assert sqnr > least_sqnr


def test_a_clip_to_six_is_fused():
    _, original, x = float_model("clips")
    graph = qlab.quantize(original, 10 * x)
    assert "clip" not in [node.op for node in graph.nodes]
    params = graph.tensors[graph.nodes[0].outputs[0]].quant
    assert params == qlab.QuantParams(np.float32(6 / 255), -128)


@pytest.mark.parametrize("name", MODELS)
def test_each_layer_is_compared_with_its_own_float_layer(name):
    _, original, x = float_model(name)
    graph = qlab.quantize(original, x)
    for each in (graph, load_model(onnx.load_from_string(saved(graph)))):
        assert min(layer.own_sqnr for layer in qlab.compare(original, each, x).layers) > 25
