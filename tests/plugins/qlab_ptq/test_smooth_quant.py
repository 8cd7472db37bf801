"""`smooth-quant` keeps the outputs, puts its factors in the right place, and lowers the error."""

import numpy as np
import pytest

import qlab
from qlab.quant import layer_rounding_error, smoothing_factors

WIDTH = 16
GAIN = np.array([40, *[1] * (WIDTH - 1)], np.float32)
DATA = np.random.default_rng(1).normal(size=(12, 5, WIDTH)).astype(np.float32)


class Model(qlab.Builder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)
        self.x = self.input("x", "float32", ("batch", "tokens", WIDTH))

    def numbers(self, *shape, times=1):
        return self.constant((self.rng.normal(size=shape) * times).astype(np.float32))

    def norm(self):
        return self.op("layer_norm", self.x, self.constant(GAIN), self.numbers(WIDTH))

    def widening(self, **attrs):
        weights = self.numbers(WIDTH, WIDTH, times=GAIN[:, None])
        return self.op(
            "fully_connected", self.x, weights, self.numbers(WIDTH), keep_dims=True, **attrs
        )

    def layer(self, x, keep_dims=True):
        weights = self.numbers(WIDTH, WIDTH, times=1 / GAIN)
        return self.op("fully_connected", x, weights, self.numbers(WIDTH), keep_dims=keep_dims)


def after_norm(b):
    return [b.layer(b.norm())]


def after_rms_norm(b):
    return [b.layer(b.op("rms_norm", b.x, b.constant(GAIN)))]


def after_spelt_out_norm(b):
    return [b.layer(b.op("add", b.numbers(WIDTH), b.op("mul", b.x, b.constant(GAIN))))]


def after_layer(b):
    return [b.layer(b.op("relu", b.widening(activation="relu")))]


def after_matmul(b):
    return [b.layer(b.op("matmul", b.x, b.numbers(WIDTH, WIDTH, times=GAIN)))]


def after_gate(b):
    return [b.layer(b.op("mul", b.op("tanh", b.x), b.widening()))]


def after_square(b):
    wide = b.widening()
    return [b.layer(b.op("mul", wide, wide))]


def after_relu6(b):
    return [b.layer(b.widening(activation="relu6"))]


def after_broadcast_layer(b):
    one = b.op("fully_connected", b.x, b.numbers(1, WIDTH), keep_dims=True)
    return [b.layer(b.op("add", one, b.constant(GAIN)))]


def with_residual(b):
    return [b.op("add", normed := b.norm(), b.layer(normed))]


def with_input_as_output(b):
    return [normed := b.norm(), b.layer(normed)]


def with_shape_read(b):
    return [b.layer(normed := b.norm()), b.op("shape", normed)]


def with_shared_constants(b):
    gain, weights = b.constant(GAIN), b.numbers(WIDTH, WIDTH, times=1 / GAIN[:, None])
    y = b.op("matmul", b.op("layer_norm", b.x, gain), weights)
    return [y, b.op("mul", b.x, gain), b.op("neg", weights)]


def in_every_layout(b):
    normed = b.norm()
    rows = b.op("reshape", normed, new_shape=(-1, WIDTH))
    return [
        b.layer(rows, keep_dims=False),
        b.op("fully_connected", normed, b.numbers(WIDTH, 3), transposed=True),
        b.op("matmul", normed, b.numbers(WIDTH, 3)),
        b.op("matmul", normed, b.numbers(3, WIDTH), transpose_b=True),
    ]


def built(make):
    b = Model()
    return b.build(make(b))


def smoothed(graph, **options):
    return qlab.transform(graph, "smooth-quant", **{"data": DATA} | options)


def assert_same_outputs(before, after):
    x = np.random.default_rng(2).normal(size=(2, 7, WIDTH)).astype(np.float32)
    for old, new in zip(qlab.run(before, x).outputs, qlab.run(after, x).outputs, strict=True):
        np.testing.assert_allclose(new, old, atol=2e-6 * np.abs(old).max())


@pytest.mark.parametrize(
    ("make", "place"),
    [
        (after_norm, "layer_norm_0"),
        (after_rms_norm, "rms_norm_0"),
        (after_spelt_out_norm, "mul_0"),
        (after_layer, "fully_connected_0"),
        (after_matmul, "matmul_0"),
        (after_gate, "fully_connected_1"),
        (with_shape_read, "layer_norm_0"),
        (with_shared_constants, "layer_norm_0"),
        (in_every_layout, "layer_norm_0"),
        (after_square, "a new mul"),
        (after_relu6, "a new mul"),
        (after_broadcast_layer, "a new mul"),
        (with_residual, "a new mul"),
        (with_input_as_output, "a new mul"),
    ],
)
def test_the_outputs_stay_and_the_factors_go_where_they_can(make, place):
    graph = built(make)
    trace = smoothed(graph, alpha=0.6)
    assert trace.applied[-1].action.endswith(f"with alpha 0.6, in {place}")
    new_muls = sum(d.action.endswith("a new mul") for d in trace.applied)
    assert len(trace.graph.nodes) == len(graph.nodes) + new_muls
    assert_same_outputs(graph, trace.graph)


def test_layers_that_share_an_input_are_done_in_one_step():
    (decision,) = smoothed(built(in_every_layout), alpha=0.5).decisions
    assert "shares with matmul_4, matmul_5, fully_connected_2" in decision.action


def test_the_factors_by_hand():
    # The median is 1, so the ranges count as 36, 3 and 3. sqrt(36 / 1) = 6, and sqrt(3 / 12) = 0.5.
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 3))
    graph = b.build(b.op("fully_connected", x, b.constant([[1.0, -3.0, 12.0]])))
    data = np.array([[-34, 1, 0], [2, 0, 1]], np.float32)
    after = smoothed(graph, data=data, alpha=0.5).graph
    mul, layer = (after.tensors[node.inputs[1]].data for node in after.order)
    np.testing.assert_allclose(mul, [1 / 6, 1, 2], rtol=1e-6)
    np.testing.assert_allclose(layer, [[6, -3, 6]], rtol=1e-6)


def test_the_error_by_hand():
    # With the scale 1, 1.4 becomes 1. The weights 127 and 10.3 become 127 and 10.
    rows, weights = np.array([[1.4, 2]], np.float32), np.array([[127, 10.3]], np.float32)
    exact = 1.4 * 127 + 2 * 10.3
    assert layer_rounding_error(rows, (0, 255), [weights]) == pytest.approx((exact - 147) / exact)


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_dead_channels_get_finite_factors(alpha):
    for inputs, weights in (([0, 0, 5], [1, 0, 0]), ([0, 0, 0], [0, 0, 0])):
        factors = smoothing_factors(np.array(inputs), np.array(weights), alpha)
        assert ((factors > 0.01) & (factors < 1000)).all()


def test_a_search_lowers_the_error_of_the_quantized_model_on_other_data():
    graph = built(after_norm)
    x = np.random.default_rng(3).normal(size=(20, 5, WIDTH)).astype(np.float32)

    def error(graph):
        norm, layer = graph.order
        inputs, y = qlab.run(graph, x, outputs=[*norm.outputs, *layer.outputs]).outputs
        weights, bias = (graph.tensors[name].data for name in layer.inputs[1:])
        step, steps = np.ptp(inputs) / 255, np.abs(weights).max(1, keepdims=True) / 127
        sums = np.rint(inputs / step) * step @ (np.rint(weights / steps) * steps).T
        return np.std(sums + bias - y)

    assert error(smoothed(graph).graph) < error(graph) / 4


def test_a_search_declines_without_outliers_and_on_its_own_result():
    b = Model()
    even = b.build(b.op("matmul", b.x, b.numbers(WIDTH, WIDTH)))
    for graph in (even, smoothed(built(with_residual)).graph):
        (decision,) = smoothed(graph).decisions
        assert decision.outcome == "declined"
        assert "without smoothing" in decision.reason


def test_skip_and_overrides():
    graph = built(in_every_layout)
    for skip in ("matmul_4", "layer_norm_0", "reshape_1"):
        trace = smoothed(graph, alpha=0.5, skip=[skip])
        assert trace.graph.node(skip) == graph.node(skip)
        assert_same_outputs(graph, trace.graph)
    (decision,) = smoothed(graph, alpha="off", overrides={"matmul_5": {"alpha": "0.25"}}).applied
    assert "alpha 0.25" in decision.action


def test_what_is_left_alone():
    b = qlab.Builder()
    image = b.input("image", "float32", (1, 5, WIDTH))
    flattening = b.build(b.op("fully_connected", image, b.constant(DATA.reshape(12, -1))))
    graph = built(after_norm)
    assert not smoothed(flattening, alpha=0.5).decisions
    assert not smoothed(graph, alpha="off").decisions
    assert not smoothed(graph, data=None).decisions
    assert not smoothed(graph, data=DATA * np.nan).decisions


@pytest.mark.parametrize("alpha", [-0.1, 1.5, "best", np.nan, True, [0.5]])
def test_a_bad_alpha_is_refused(alpha):
    with pytest.raises(qlab.Error, match="alpha must be a number from 0 to 1"):
        smoothed(built(after_norm), alpha=alpha)
