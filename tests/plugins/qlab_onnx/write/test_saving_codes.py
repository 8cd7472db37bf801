"""Integer graphs that qlab made, saved as QDQ and run by ONNX Runtime."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.agreement import TRIALS, assert_identical, doubts, run_on_both
from support.draws import Draw
from support.onnx_files import load_model, onnx, saved

IMAGE = (1, 4, 12, 12)


def kinds_in(content):
    return {node.op_type for node in onnx.load_model_from_string(content).graph.node}


def runtime_codes(content, x):
    calls = [[sample[np.newaxis]] for sample in x]
    return np.concatenate([outputs[0] for outputs in oracle.outputs(content, calls, "onnx")])


def reloaded(content):
    graph = load_model(onnx.load_model_from_string(content))
    return qlab.transform(graph, "fold-qdq").graph


def float_graph_and_samples(name):
    if name != "digits":
        graph = corpus.load(name)
        return graph, np.concatenate([x for (x,) in corpus.varied_inputs(graph, 4)])
    oracle.require("onnx")  # the tool imports the runtime's quantizer
    tool = runpy.run_path(Path(__file__).parents[4] / "tools" / "make_qdq_example.py")
    return load_model(tool["float_model"]()), qlab.examples.samples().x[:200]


@pytest.mark.parametrize("name", ["digits", "mnist_f32.onnx", "mlperf_vww_f32.onnx"])
def test_to_integer_saves_as_qdq_that_gives_the_same_codes(name):
    source, reals = float_graph_and_samples(name)
    graph = qlab.transform(source, "to-integer", data=reals).graph
    x = qlab.quant.quantize(reals, graph.tensors[graph.inputs[0]].quant, "int8")
    run, content = run_on_both(graph, x), saved(graph)
    assert not run.caveats
    assert not any(kind.startswith(("QLinear", "QGemm")) for kind in kinds_in(content))
    assert_identical(run.outputs[0], runtime_codes(content, x))
    assert_identical(qlab.run(reloaded(content), x).outputs[0], run.outputs[0])


def test_the_runtime_needs_no_session_entry_against_saturation():
    source, reals = float_graph_and_samples("digits")  # its tool has switched telemetry off
    graph = qlab.transform(source, "to-integer", data=reals).graph
    x = qlab.quant.quantize(reals, graph.tensors[graph.inputs[0]].quant, "int8")
    session = pytest.importorskip("onnxruntime").InferenceSession(saved(graph))
    found = [session.run(None, {graph.inputs[0]: sample[np.newaxis]})[0] for sample in x]
    assert_identical(np.concatenate(found), qlab.run(graph, x).outputs[0])


def test_a_folded_model_saves_with_qlinear_convolutions_and_gives_the_same_values():
    graph = qlab.transform(qlab.examples.load("digits-qdq"), "fold-qdq").graph
    x, content = qlab.examples.samples().x[:200], saved(graph)
    assert {"QLinearConv", "Conv"} & kinds_in(content) == {"QLinearConv"}
    assert_identical(qlab.run(graph, x).outputs[0], runtime_codes(content, x))


class Case:
    """Builds a small graph on random codes, with activations and weights of given types."""

    def __init__(self, seed, dtype, weights_type="int8"):
        self.draw, self.b = Draw(seed), qlab.Builder()
        self.dtype, self.weights_type = dtype, weights_type
        self.input_params = self.params()
        self.x = self.b.input("x", dtype, IMAGE, self.input_params)

    def params(self, near=0.05, dtype=None):
        return qlab.QuantParams(*self.draw.params(dtype or self.dtype, near))

    def op(self, op, *inputs, near=0.05, **attrs):
        return self.b.op(op, *inputs, quant=self.params(near), **attrs)

    def fusing(self, op, *inputs, **attrs):
        activation = self.draw.pick("none", "relu", "relu6", "relu_n1_to_1")
        return self.op(op, *inputs, activation=activation, **attrs)

    def weights(self, shape, axis):
        draw, top = self.draw, qlab.quant.code_range(self.weights_type)[1]
        scales = np.float32([draw.scale(0.2 / top) for _ in range(draw.pick(1, shape[axis]))])
        params = qlab.QuantParams(scales, axis=axis)
        values = draw.values("int8", shape, -top, top)
        return self.b.constant(values, quant=params, dtype=self.weights_type), params

    def layer(self, op, x, shape, **attrs):
        axis = int(attrs.get("transposed", False))
        weights, params = self.weights(shape, axis)
        scales = self.input_params.scales() * params.scales()
        codes = np.rint(self.draw.values("float32", shape[axis], -1, 1) / scales)
        bias = self.b.constant(
            codes.astype("int64" if self.dtype == "int16" else "int32"),
            quant=qlab.QuantParams(scales, axis=0),
        )
        return self.fusing(op, x, weights, self.draw.pick(bias, bias, None), **attrs)

    def codes(self, shape):
        return self.b.constant(self.draw.values(self.dtype, shape), quant=self.params())

    def rows(self):
        return self.b.op("reshape", self.x, self.b.constant([48, 12]))

    def requantized(self, x, dtype):
        return self.b.op("quantize", x, quant=self.params(dtype=dtype), to=dtype)

    def check(self, output, tolerance):
        """Hold the runtime, and qlab on the file that it saved, to qlab's own run."""
        graph = replace(self.b.build(output), arithmetic="onnxruntime")
        x = self.draw.values(self.dtype, IMAGE)
        run, content = run_on_both(graph, x), saved(graph)
        assert not doubts(run)
        assert not any(kind.startswith(("QLinear", "QGemm")) for kind in kinds_in(content))
        (ours,) = run.outputs
        ((theirs,),) = oracle.outputs(content, [[x]], "onnx")
        for other in (theirs, qlab.run(reloaded(content), x).outputs[0]):
            assert (other.dtype, other.shape) == (ours.dtype, ours.shape)
            assert np.abs(other.astype(int) - ours).max() <= tolerance
        index = tuple(size - 1 for size in ours.shape)
        assert qlab.explain(graph, x, len(graph.nodes) - 1, index).value == ours[index]


WINDOWS = {"layout": "NCHW", "padding": "same"}
LAYERS = {
    "conv2d": lambda c: c.layer("conv2d", c.x, (5, 4, 3, 3), **WINDOWS),
    "depthwise_conv2d": lambda c: c.layer("depthwise_conv2d", c.x, (4, 1, 3, 3), **WINDOWS),
    "fully_connected": lambda c: c.layer("fully_connected", c.draw.pick(c.x, c.rows()), (9, 12)),
    "transposed": lambda c: c.layer("fully_connected", c.rows(), (12, 9), transposed=True),
    "matmul": lambda c: c.op("matmul", c.draw.pick(c.x, c.rows()), c.weights((12, 9), 1)[0]),
}
# Between 16-bit codes these have the error of a float32 sum or exponential.
SUMS = {
    "average_pool2d": lambda c: c.fusing("average_pool2d", c.x, window=(2, 3), **WINDOWS),
    "mean": lambda c: c.op("mean", c.x, c.b.constant([2, 3]), keep_dims=True, near=0.01),
    "softmax": lambda c: c.op("softmax", c.x, near=1 / 256),
}
EXACT = {
    "add": lambda c: c.fusing("add", c.x, c.codes(c.draw.pick(IMAGE, (4, 1, 1)))),
    "add to itself": lambda c: c.fusing("add", c.x, c.op("leaky_relu", c.x)),
    "sub": lambda c: c.fusing("sub", c.codes(IMAGE), c.x),
    "mul": lambda c: c.fusing("mul", c.x, c.codes(IMAGE), near=0.2),
    "concat": lambda c: c.op("concat", c.x, c.codes(IMAGE), axis=1),
    "logistic": lambda c: c.op("logistic", c.x, near=1 / 256),
    "relu": lambda c: c.op("leaky_relu", c.op(c.draw.pick("relu", "relu6"), c.op("add", c.x, c.x))),
    "max_pool2d": lambda c: c.b.op("max_pool2d", c.x, window=2, activation="relu6", **WINDOWS),
    "rescaling max_pool2d": lambda c: c.op("max_pool2d", c.x, window=2, **WINDOWS),
    "resize_nearest": lambda c: c.b.op(
        "resize_nearest", c.x, c.b.constant([24, 24]), layout="NCHW"
    ),
    "clip": lambda c: c.b.op("clip", c.x, c.b.constant(9, dtype=c.dtype, quant=c.input_params)),
    "pad": lambda c: c.b.op("pad", c.x, c.b.constant([[0, 0], [0, 0], [1, 2], [2, 1]])),
    "requantize": lambda c: c.op("leaky_relu", c.requantized(c.op("add", c.x, c.x), c.dtype)),
    "to int16 and back": lambda c: c.requantized(
        c.requantized(c.requantized(c.x, "int8"), "int16"), "int8"
    ),
}
SEEDS = range(max(TRIALS // 12, 1))


@pytest.mark.parametrize("weights_type", ["int8", "int4", "int2"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, dtype, weights_type):
    integer_weights = ["int8"] if name == "matmul" else ["int8", "int2"]
    is_fused = dtype == "int8" and weights_type in integer_weights
    for seed in SEEDS:
        case = Case(seed, dtype, weights_type)
        case.check(LAYERS[name](case), tolerance=0 if is_fused else 1)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", SUMS | EXACT)
def test_other_ops(name, dtype):
    for seed in SEEDS:
        case = Case(seed, dtype)
        case.check((SUMS | EXACT)[name](case), tolerance=int(dtype == "int16" and name in SUMS))


def test_a_bias_beyond_an_int32():
    case = Case(0, "int16")
    scales = np.float32([1e-8, 2e-8, 1e-2])
    weights = case.b.constant(np.ones((3, 12), np.int8), quant=qlab.QuantParams(scales, axis=0))
    codes = np.rint([3, -2, 1] / (case.input_params.scales() * scales)).astype(np.int64)
    assert np.abs(codes).max() > 2**32
    case.check(case.op("fully_connected", case.rows(), weights, case.b.constant(codes)), 1)


def test_a_type_that_onnx_lacks_is_clipped_in_8_bits():
    case = Case(0, "int8")
    narrow = case.b.op("quantize", case.x, quant=qlab.QuantParams(0.1), to="int6")
    case.check(case.requantized(narrow, "int8"), tolerance=0)
