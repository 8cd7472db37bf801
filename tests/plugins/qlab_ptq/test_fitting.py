import numpy as np
import pytest

import qlab
from qlab_ptq.gptq import feedback_for, on_integers, round_with_feedback


def test_feedback_by_hand():
    # The first 0.4 rounds to 0. The second input is 0.9 of the first, so 0.4 + 0.36 rounds to 1.
    gram = np.array([[[1.0, 0.9], [0.9, 1.0]]])
    rounded, cost = round_with_feedback(
        np.array([[[0.4, 0.4]]]), feedback_for(gram), on_integers(np.ones((1, 1)), top=7)
    )
    assert rounded.tolist() == [[[0, 1]]]
    assert cost.item() == pytest.approx(0.4**2 + 0.6**2 - 2 * 0.9 * 0.4 * 0.6)


def test_bias_correction_by_hand():
    b = qlab.Builder()
    graph = b.build(
        b.op("fully_connected", b.input("x", "float32", (1, 2)), b.constant([[7.0, 0.4]]))
    )
    # At 4 bits the 0.4 becomes 0. Its input is always 1, so the layer gets a bias of 0.4.
    integer = qlab.quantize(
        graph, [[0.0, 1.0], [1.0, 1.0]], weight_bits=4, weight_rounding="nearest"
    )
    weights, bias = (integer.tensors[name] for name in integer.nodes[0].inputs[1:])
    assert (weights.data.tolist(), bias.data.tolist()) == ([[7, 0]], [round(0.4 * 255)])


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "attrs"),
    [
        ("conv2d", (1, 8, 8, 6), (4, 3, 3, 3), {"stride": 2, "padding": "same"}),
        ("conv2d", (1, 6, 8, 8), (4, 3, 3, 3), {"layout": "NCHW"}),
        ("depthwise_conv2d", (1, 8, 8, 3), (1, 3, 3, 6), {"dilation": 2}),
        ("depthwise_conv2d", (1, 3, 8, 8), (6, 1, 3, 3), {"layout": "NCHW"}),
        ("fully_connected", (1, 5, 12), (12, 7), {"transposed": True, "keep_dims": True}),
    ],
)
def test_feedback_beats_the_nearest_codes_on_unseen_samples(op, x_shape, w_shape, attrs):
    rng, b = np.random.default_rng(0), qlab.Builder()
    weights = b.constant(rng.normal(size=w_shape), dtype="float32")
    graph = b.build(b.op(op, b.input("x", "float32", x_shape), weights, name="y", **attrs))
    x = np.float32(
        rng.normal(size=(80, *[1] * (len(x_shape) - 1))) + 0.2 * rng.normal(size=(80, *x_shape[1:]))
    )
    errors = {}
    for rounding in ("nearest", "gptq"):
        integer = qlab.quantize(
            graph, x[:60], weight_bits=4, weight_rounding=rounding, activations="int16"
        )
        inside = x[60:] / 2
        errors[rounding] = np.std(
            qlab.run(integer, inside).real("y") - qlab.run(graph, inside)["y"]
        )
    assert errors["gptq"] < 0.8 * errors["nearest"]


def test_a_divisor_that_rounds_to_zero_is_named():
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 1))
    sign = b.op("div", x, b.op("sqrt", b.op("square", x)))
    float_model = b.build(b.op("fully_connected", sign, b.constant([[1.0]])))
    data = np.float32([[0.001], [100]])  # the first is far below one step, and so gives 0 / 0
    stages = qlab.current_registry().passes["to-integer"].stages
    careless = {stage: names for stage, names in stages.items() if "keep-exact-values" not in names}
    with pytest.raises(qlab.Error, match=r"div_2 gives NaN.*skip"):
        qlab.transform(float_model, qlab.Pipeline("careless", "", careless), data=data)
    graph = qlab.quantize(float_model, data, float_edges=True)
    assert qlab.run(graph, data).outputs[0].ravel() == pytest.approx([1, 1], abs=0.01)
