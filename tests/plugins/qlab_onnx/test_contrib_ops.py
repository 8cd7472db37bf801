"""The QLinear ops of com.microsoft against ONNX Runtime, bit for bit."""

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import TRIALS, assert_identical, run_on_both
from support.draws import Draw, every_code
from support.onnx_files import load_model, one_node, onnx, saved

# Each case gives the input, the stored operands that follow it, and the attributes.


def params(draw, dtype, near=0.05):
    return [np.float32(draw.scale(near)), np.array(draw.zero_point(dtype), dtype)]


def binary(draw, dtype):
    shapes = draw.pick(
        draw.broadcasting_shapes(),
        ((4, 301), (4, 301)),
        draw.pick(*(((300, 1), (9,)), ((900,), (1,)), ((1,), (900,)), ((30, 1, 1), (30, 30, 1)))),
    )
    a, b = (draw.values(dtype, shape) for shape in shapes)
    return a, [*params(draw, dtype), b, *params(draw, dtype), *params(draw, dtype, 0.15)], {}


def sigmoid(draw, dtype):
    stored = [*params(draw, dtype, draw.pick(0.01, 0.05, 0.3)), *params(draw, dtype, 1 / 256)]
    return every_code(dtype), stored, {}


def leaky_relu(draw, dtype):
    attrs = {"alpha": draw.pick(0.01, 0.1, 0.5, 1.5, -0.25)}
    return every_code(dtype), [*params(draw, dtype), *params(draw, dtype)], attrs


def softmax(draw, dtype):
    x = draw.values(dtype, (30, *draw.shape(1, 2, 12)), *draw.pick((), (0, 2), (0, 30)))
    usual = [np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)]
    stored = [*params(draw, dtype), *draw.pick(usual, params(draw, dtype, 1 / 256))]
    return x, stored, {"axis": draw.pick(-1, -1, 0, 1), "opset": draw.pick(11, 13)}


def global_pool(draw, dtype):
    last, sides = draw.flag(), draw.shape(1, 3, 5)
    x = draw.values(dtype, (2, *sides, 40) if last else (2, 40, *sides))
    return x, [*params(draw, dtype), *params(draw, dtype, 0.03)], {"channels_last": int(last)}


def pool(draw, dtype):
    window, last = draw.shape(2, 2, 4), draw.flag()
    sides = [size + draw.integer(0, 6) for size in window]
    pads = {"pads": [draw.integer(0, size - 1) for size in 2 * window]}
    sides, padding = draw.pick(
        (window, {}),
        (sides, {}),
        (sides, pads),
        (sides, pads),
        (sides, {"auto_pad": draw.pick("SAME_UPPER", "SAME_LOWER")}),
    )
    attrs = {
        "kernel_shape": window,
        "strides": [draw.integer(1, size) for size in window],
        "ceil_mode": int(draw.flag()),
        "count_include_pad": int(draw.flag()),
        "channels_last": int(last),
    }
    x, scaled = draw.values(dtype, (2, *sides, 9) if last else (2, 9, *sides)), params(draw, dtype)
    return x, [*scaled, *draw.pick(scaled, params(draw, dtype))], attrs | padding


def concat(draw, dtype):
    output, codes = params(draw, dtype), every_code(dtype)
    first, second = (draw.pick(output, params(draw, dtype), params(draw, dtype)) for _ in range(2))
    return codes, [*first, codes, *second, *output], {"axis": draw.pick(0, 1, -1)}


CASES = {
    "QLinearAdd": binary,
    "QLinearMul": binary,
    "QLinearSigmoid": sigmoid,
    "QLinearLeakyRelu": leaky_relu,
    "QLinearSoftmax": softmax,
    "QLinearGlobalAveragePool": global_pool,
    "QLinearAveragePool": pool,
    "QLinearConcat": concat,
}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("kind", CASES)
def test_bit_exact_also_after_saving(kind, dtype):
    for seed in range(TRIALS):
        x, stored, attrs = CASES[kind](Draw(seed), dtype)
        model = one_node(kind, [x], stored, [dtype], domain="com.microsoft", **attrs)
        if kind == "QLinearConcat":  # it has the output's parameters in front
            names = list(model.graph.node[0].input)
            model.graph.node[0].input[:] = names[-2:] + names[:-2]
        ((expected,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx")
        graph, what = load_model(model), f"seed {seed}"
        run = run_on_both(graph, x)
        assert not run.caveats
        assert_identical(run.outputs[0], expected, what)
        if seed % 8:
            continue
        resaved = onnx.load_model_from_string(content := saved(graph))
        assert_identical(oracle.outputs(content, [[x]], "onnx")[0][0], expected, what)
        assert_identical(qlab.run(load_model(resaved), x).outputs[0], expected, what)
        assert kind in ("QLinearConcat", *(node.op_type for node in resaved.graph.node))
        index = tuple(size - 1 for size in expected.shape)
        assert qlab.explain(graph, x, len(graph.nodes) - 1, index).value == expected[index]
