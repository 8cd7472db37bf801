"""Convolutions and dense layers: cases worked by hand."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support.agreement import check_one_op
from support.tflite_files import OneOp, fed, options, result, stored


@pytest.mark.parametrize("depth", [500, 520, 5000])
def test_sums_on_both_sides_of_what_float32_holds(depth):
    # 255 * 127 * 518 is the last such sum below 2^24. The bias brings it back into view.
    x, weights = np.full((1, depth), 127, np.int8), np.full((8, depth), 127, np.int8)
    weights[:, 0] -= np.arange(8, dtype=np.int8)
    bias = np.full(8, 100 - 255 * 127 * depth, np.int32) + 255 * np.arange(8, dtype=np.int32)
    inputs = [fed(x, 1.0, -128), stored(weights, 1.0), stored(bias, 1.0)]
    case = OneOp("FULLY_CONNECTED", inputs, [result("int8", 1.0)], options("FullyConnected"))
    check_one_op(case)
    assert qlab.run(case.graph(), x).outputs[0].tolist() == [[100] * 8]


def one_accumulator(op, accumulator, mantissa, shift):
    """Run a layer whose sum is just its bias, with the multiplier mantissa / 2^31 / 2^shift."""
    # No single float32 has 31 bits, so search for a product of two that gives this mantissa.
    multiplier = mantissa / 2**31 / 2**shift
    firsts = np.linspace(1, 2, 100_000, dtype=np.float32).astype(np.float64)
    seconds = (multiplier / firsts).astype(np.float32).astype(np.float64)
    best = np.argmin(np.abs(firsts * seconds - multiplier))
    shape = (1, 1, 1, 1) if op == "conv2d" else (1, 1)
    b = qlab.Builder()
    x = b.input("x", "int8", shape, QuantParams(firsts[best]))
    weights = b.constant(np.ones(shape, np.int8), quant=QuantParams(seconds[best]))
    graph = b.build(b.op(op, x, weights, b.constant([accumulator]), quant=QuantParams(1, -128)))
    planned = qlab.plan(graph, 0).multipliers["output"]
    assert (planned.mantissa, planned.exponent) == (mantissa, -shift)
    return qlab.run(graph, np.zeros(shape, np.int8)).outputs[0].item()


def test_a_convolution_rounds_twice():
    assert one_accumulator("conv2d", 33408, 1242405367, 8) == -52  # 75.4995 becomes 76
    assert one_accumulator("fully_connected", 33408, 1242405367, 8) == -53


def test_a_dense_layer_rounds_once():
    assert one_accumulator("fully_connected", 4215, 1442659867, 5) == -40
    assert one_accumulator("conv2d", 4215, 1442659867, 5) == -39


def test_products_do_not_saturate_in_pairs():
    b = qlab.Builder()
    x = b.input("x", "uint8", (1, 2), QuantParams(1.0))
    weights = b.constant(np.int8([[127, 127]]), quant=QuantParams(1.0))
    graph = b.build(b.op("fully_connected", x, weights, quant=QuantParams(255.0)))
    assert qlab.run(graph, np.uint8([[255, 255]])).outputs[0].item() == 254  # 64770 / 255


@pytest.mark.parametrize(
    ("op", "x", "weights", "bias", "message"),
    [
        ("conv2d", (1, 4, 4, 3), (2, 3, 3, 2), 2, "do not fit 3 input channels"),
        ("conv2d", (1, 2, 2, 3), (2, 3, 3, 3), 2, "window of 3 cells does not fit"),
        ("conv2d", (4, 4, 3), (2, 3, 3, 3), 2, r"\(batch, height, width, channels\)"),
        ("conv2d", (1, 4, 4, 3), (2, 3, 3, 3), 5, "there are 2 channels"),
        ("depthwise_conv2d", (1, 4, 4, 3), (1, 3, 3, 4), 4, "a multiple of 3"),
        ("fully_connected", (1, 5), (2, 3), 2, "rows of 3 values"),
    ],
)
def test_shapes_that_do_not_fit(op, x, weights, bias, message):
    b = qlab.Builder()
    constants = [b.constant(np.zeros(shape, np.float32)) for shape in (weights, bias)]
    with pytest.raises(qlab.Error, match=f"{op}_0.*{message}"):
        b.build(b.op(op, b.input("x", "float32", x), *constants))


def test_scales_along_the_wrong_axis_are_refused():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 2), QuantParams(1.0))
    weights = b.constant(np.ones((2, 2), np.int8), quant=QuantParams([1, 2], axis=1))
    with pytest.raises(qlab.Error, match="scales along axis 1"):
        qlab.prepare(b.build(b.op("fully_connected", x, weights, quant=QuantParams(1.0))))
