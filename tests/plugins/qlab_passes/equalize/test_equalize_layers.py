import numpy as np
import pytest

import qlab
from qlab import widgets
from support import corpus, oracle
from support.views import marks

PASS = "equalize-layers"


class Net(qlab.Builder):
    """Builds layers of images with 4 x 4 pixels, whose channels' ranges differ widely."""

    def __init__(self, layout="NHWC"):
        super().__init__()
        self.layout, self.rng = layout, np.random.default_rng(0)
        self.x = self.input("x", "float32", (1, 4, 4, 4))

    def parameters(self, outputs, *others, order=None):
        spread = np.exp(self.rng.normal(size=outputs))
        weights = (self.rng.normal(size=(*others[::-1], outputs)) * spread).T
        bias = self.rng.normal(size=outputs) * spread
        return [
            self.constant(each, dtype="float32")
            for each in (weights.transpose(order or range(weights.ndim)), bias)
        ]

    def image_layer(self, op, x, outputs, depth, last, first, **attrs):
        order = last if self.layout == "NHWC" else first
        weights, bias = self.parameters(outputs, depth, 3, 3, order=order)
        inputs = (None, weights, x, bias) if op == "transpose_conv2d" else (x, weights, bias)
        return self.op(op, *inputs, padding="same", layout=self.layout, **attrs)

    def conv(self, x, outputs=4, depth=4, **attrs):
        return self.image_layer("conv2d", x, outputs, depth, (0, 2, 3, 1), None, **attrs)

    def depthwise(self, x, outputs=4):
        return self.image_layer("depthwise_conv2d", x, outputs, 1, (1, 2, 3, 0), None)

    def transposed(self, x):
        return self.image_layer("transpose_conv2d", x, 4, 4, (0, 2, 3, 1), (1, 0, 2, 3))

    def dense(self, x, inputs, transposed=False):
        parameters = self.parameters(4, inputs, order=(1, 0) if transposed else None)
        return self.op("fully_connected", x, *parameters, transposed=transposed)

    def relu(self):
        return self.op("relu", self.conv(self.x))

    def pixel_axes(self):
        return self.constant([1, 2] if self.layout == "NHWC" else [2, 3])

    def pad(self, x, axis):
        return self.op("pad", x, self.constant([[0, 4 * (each == axis)] for each in range(4)]))


EQUALIZED = {
    "fused relu": lambda b: b.conv(b.conv(b.x, activation="relu")),
    "groups": lambda b: b.conv(b.op("leaky_relu", b.conv(b.x, 4, 2)), 6, 2),
    "a chain": lambda b: b.conv(b.op("relu", b.depthwise(b.relu(), 8)), 4, 8),
    "transposed": lambda b: b.transposed(b.transposed(b.relu())),
    "pool": lambda b: b.conv(b.op("max_pool2d", b.relu(), window=2, layout=b.layout)),
    "pad": lambda b: b.depthwise(b.pad(b.relu(), 2)),
    "mean": lambda b: b.dense(b.op("mean", b.relu(), b.pixel_axes()), 4),
    "kept mean": lambda b: b.dense(b.op("mean", b.relu(), b.pixel_axes(), keep_dims=True), 4),
    "flatten": lambda b: b.dense(b.op("reshape", b.relu(), b.constant([1, 64])), 64),
    "transpose": lambda b: b.dense(b.op("transpose", b.relu(), b.constant([0, 3, 1, 2])), 64),
    "dense": lambda b: b.dense(b.op("relu", b.dense(b.dense(b.x, 64, True), 4)), 4, True),
}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("name", EQUALIZED)
def test_the_output_stays_and_the_pass_settles(name, layout):
    b = Net(layout)
    graph = b.build(EQUALIZED[name](b))
    trace = qlab.transform(graph, PASS)
    assert len(trace.applied) == 1
    assert not qlab.transform(trace.graph, PASS).applied
    x = b.rng.normal(size=(3, 4, 4, 4)).astype(np.float32)
    old, new = (qlab.run(each, x, backend="plain").outputs[0] for each in (graph, trace.graph))
    np.testing.assert_allclose(new, old, atol=1e-5 * np.abs(old).max())
    assert qlab.verify(trace, x[:1])


def sum_of_two(b):
    shared = b.relu()
    return b.op("add", b.conv(shared), shared)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda b: b.conv(b.conv(b.x, activation="relu6")), "relu6 (its bound of 6 would not"),
        (lambda b: b.conv(b.op("clip", b.relu(), b.constant(0.0), b.constant(6.0))), "relu6 (its"),
        (lambda b: b.conv(b.op("clip", b.relu(), b.constant(1.0))), "is clip"),
        (lambda b: b.conv(b.op("max_pool2d", b.relu(), window=2, activation="relu6")), "relu6"),
        (lambda b: b.conv(b.op("logistic", b.relu())), "is logistic"),
        (sum_of_two, "uses of its output is 2"),
        (lambda b: [y := b.relu(), b.conv(y)], "uses of its output is 2"),
        (lambda b: b.conv(b.pad(b.relu(), 3), 4, 8), "mixed or moved"),
        (lambda b: b.dense(b.op("mean", b.relu(), b.constant([3])), 4), "mixed or moved"),
        (lambda b: b.dense(b.relu(), 2), "mixed or moved"),
        (lambda b: b.conv(b.op("transpose", b.relu(), b.constant([0, 3, 1, 2]))), "mixed or moved"),
        (lambda b: b.op("conv2d", b.relu(), b.x), "must be a float constant"),
    ],
)
def test_it_says_why_it_declines(build, reason):
    b = Net()
    trace = qlab.transform(b.build(build(b)), PASS)
    assert not trace.applied
    assert reason in trace.decisions[0].reason


def parameters_after(first, bias, second):
    b = qlab.Builder()
    y = b.op(
        "fully_connected", b.input("x", "float32", (1, 1)), b.constant(first), b.constant(bias)
    )
    graph = qlab.transform(b.build(b.op("fully_connected", y, b.constant(second))), PASS).graph
    return [graph.tensors[n].data.ravel() for node in graph.order for n in node.present_inputs[1:]]


def test_the_factors_by_hand():
    # s = sqrt(1 / 16), sqrt(4 / 1), 1 for a dead channel, and sqrt(1 / 4) by the bias alone.
    found = parameters_after([[-16.0], [1], [0], [1e-20]], [2.0, 1, 0, 4], [[1.0, -4, 3, 1]])
    expected = [[-4, 2, 0, 5e-21], [0.5, 2, 0, 2], [4, -2, 3, 2]]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_shared_weights_and_skipped_layers_stay_as_they_are():
    b = Net()
    shared = [b.constant(np.float32(np.outer([1, -2, 4, 8], [1, 1, -1, 1]) / 8))]
    y = b.dense(b.op("fully_connected", b.op("fully_connected", b.x, *shared), *shared), 4)
    graph = b.build([y, b.op("fully_connected", b.x, *shared)])
    even = qlab.transform(graph, PASS, skip=[2]).graph
    assert [a.inputs[1:] == b.inputs[1:] for a, b in zip(graph.order, even.order, strict=True)] == [
        False,
        False,
        True,
        True,
    ]
    x = b.rng.normal(size=(1, 4, 4, 4)).astype(np.float32)
    np.testing.assert_allclose(qlab.run(even, x).outputs, qlab.run(graph, x).outputs, atol=1e-4)


def test_the_atlas_draws_each_channel_before_and_after():
    view = widgets.atlas(PASS, spread=8)
    w1, w2, *after = (line.get_xdata()[1::3] for line in marks(view, "channels"))
    np.testing.assert_allclose(
        np.array([w1, w2]) / w1[0], [[1, 0.5, 0.25, 0.125], [0.125, 0.25, 0.5, 1]], 1e-6
    )
    np.testing.assert_allclose(np.array(after) / w1[0], np.full((2, 4), 8**-0.5), 1e-6)


@pytest.mark.parametrize(
    ("name", "suffix", "kernels"),
    [("mlperf_vww_f32", ".tflite", "reference"), ("mlperf_vww_f32.onnx", ".onnx", "onnx")],
)
def test_a_runtime_gives_the_same_for_a_whole_mobilenet(name, suffix, kernels, tmp_path):
    trace = qlab.transform(graph := corpus.load(name), PASS)
    assert trace.applied
    qlab.save(trace.graph, path := tmp_path / f"even{suffix}")
    calls = corpus.varied_inputs(graph, 1)
    old, new = (oracle.outputs(p.read_bytes(), calls, kernels) for p in (corpus.path(name), path))
    np.testing.assert_allclose(new, old, atol=1e-5)
