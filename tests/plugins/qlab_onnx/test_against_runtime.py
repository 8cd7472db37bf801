"""Integer ops and whole models against ONNX Runtime."""

from functools import cache

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.agreement import TRIALS, assert_identical, assert_same, doubts, run_on_both
from support.draws import Draw
from support.onnx_files import load_model, one_node, saved


def params(draw, dtype, near=0.05, count=None):
    if count is None:
        return [np.float32(draw.scale(near)), np.array(draw.zero_point(dtype), dtype)]
    return [
        np.float32([draw.scale(near) for _ in range(count)]),
        np.full(count, 128 * (dtype == "uint8"), dtype),
    ]


def conv_operands(draw, dtype, w_type):
    groups, depth, sides = draw.pick(1, 1, 3), draw.pick(1, 4), draw.pick(1, 2, 2)

    def each_side(low, high):
        return [draw.integer(low, high) for _ in range(sides)]

    attrs = {
        "group": groups,
        "strides": each_side(1, 2),
        "dilations": each_side(1, 2),
        "pads": each_side(0, 2) + each_side(0, 2),
    }
    x = draw.values(dtype, (1, groups * depth, *each_side(5, 12)))
    return x, draw.values(w_type, (groups * draw.integer(1, 4), depth, *each_side(1, 3))), attrs


def make_case(draw, kind, dtype):
    """Give what is fed, what is stored, the outputs' types and the attributes."""
    w_type = draw.pick(dtype, "int8")
    if kind == "QuantizeLinear":
        scale, zero = params(draw, dtype)
        return (
            [np.float32(draw.rng.integers(-600, 600, 300) / 2 * scale)],
            [scale, zero],
            [dtype],
            {},
        )
    if kind == "DequantizeLinear":
        return (
            [draw.values(dtype, (2, 3, 50))],
            params(draw, dtype, count=draw.pick(None, 3)),
            ["float32"],
            {},
        )
    if kind == "DynamicQuantizeLinear":
        x = draw.values("float32", (5, 60), draw.pick(-4, 1), draw.pick(2, 9))
        return [x], [], ["uint8", "float32", "uint8"], {}
    if kind == "QGemm":
        w_params, bias = params(draw, w_type, 0.01, 30), draw.values("int32", 30, -999, 999)
        stored = [
            *params(draw, dtype),
            draw.values(w_type, (30, 12)),
            *w_params,
            bias,
            *params(draw, dtype, 0.3),
        ]
        return (
            [draw.values(dtype, (20, 12))],
            stored,
            [dtype],
            {"domain": "com.microsoft", "transB": 1},
        )
    if "Conv" in kind:
        x, weights, attrs = conv_operands(draw, dtype, w_type)
    else:
        x, weights, attrs = draw.values(dtype, (2, 9, 12)), draw.values(w_type, (12, 17)), {}
    if "Integer" in kind:
        return [x], [weights, params(draw, dtype)[1], params(draw, w_type)[1]], ["int32"], attrs
    channels = len(weights) if "Conv" in kind else weights.shape[1]
    w_params = (
        params(draw, w_type, 0.01, draw.pick(None, channels))
        if dtype == "uint8"
        else params(draw, w_type, 0.01, channels)
    )
    bias = [draw.values("int32", channels, -999, 999)] * ("Conv" in kind)
    return (
        [x],
        [*params(draw, dtype), weights, *w_params, *params(draw, dtype, 0.3), *bias],
        [dtype],
        attrs,
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "kind",
    [
        "QuantizeLinear",
        "DequantizeLinear",
        "DynamicQuantizeLinear",
        "QGemm",
        "QLinearConv",
        "QLinearMatMul",
        "ConvInteger",
        "MatMulInteger",
    ],
)
def test_integer_ops_are_bit_exact(kind, dtype):
    for seed in range(TRIALS):
        fed, stored, types, attrs = make_case(Draw(seed), kind, dtype)
        model = one_node(kind, fed, stored, types, **attrs)
        (expected,), graph = (
            oracle.outputs(model.SerializeToString(), [fed], "onnx"),
            load_model(model),
        )
        run = run_on_both(graph, fed[0])
        assert not run.caveats
        (again,) = oracle.outputs(saved(graph), [fed], "onnx") if seed < 4 else [expected]
        for found, wanted, resaved in zip(run.outputs, expected, again, strict=True):
            assert_identical(found, wanted, f"seed {seed}")
            assert_identical(resaved, wanted, f"seed {seed}")
        index = tuple(size - 1 for size in expected[0].shape)
        assert qlab.explain(graph, fed[0], len(graph.nodes) - 1, index).value == expected[0][index]


def test_transposed_convolutions():
    for seed in range(4 * TRIALS):
        draw = Draw(seed)
        x, weights, attrs = conv_operands(draw, "float32", "float32")
        weights = draw.values("float32", (x.shape[1], 3, *weights.shape[2:]))
        attrs |= {"group": 1, "output_padding": [draw.integer(0, n - 1) for n in attrs["strides"]]}
        if seed % 2:
            attrs["auto_pad"] = draw.pick("VALID", "SAME_UPPER", "SAME_LOWER")
            attrs["strides"] = np.minimum(attrs["strides"], weights.shape[2:]).tolist()
            del attrs["pads"], attrs["output_padding"]
        stored = [weights, draw.values("float32", 3)]
        model = one_node("ConvTranspose", [x], stored, ["float32"], **attrs)
        graph = load_model(model)
        for content in (model.SerializeToString(), saved(graph)):
            assert_same(qlab.run(graph, x).outputs[0], oracle.outputs(content, [[x]], "onnx")[0][0])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_bilinear_resize_of_raw_codes_is_bit_exact(dtype):
    for seed in range(TRIALS):
        draw, unused = Draw(seed), np.float32([])
        x = draw.values(dtype, (1, 3, *draw.shape(2, 2, 12)))
        sizes = np.int64([1, 3, *draw.shape(2, 2, 30)])
        places = draw.pick("half_pixel", "asymmetric", "align_corners")
        attrs = {"mode": "linear", "coordinate_transformation_mode": places}
        model = one_node("Resize", [x], [unused, unused, sizes], [dtype], **attrs)
        graph = load_model(model)
        for content in (model.SerializeToString(), saved(graph)):
            expected = oracle.outputs(content, [[x]], "onnx")[0][0]
            assert_identical(qlab.run(graph, x).outputs[0], expected, f"seed {seed}")


def test_quantize_rounds_ties_to_even():
    x = np.float32([0.5, 1.5, 2.5, -0.5])
    graph = load_model(one_node("QuantizeLinear", [x], [np.float32(1), np.int8(0)], ["int8"]))
    assert qlab.run(graph, x).outputs[0].tolist() == [0, 2, 2, 0]


@cache
def inputs_for(name):
    if "digits" in name:
        return qlab.examples.samples().x[:60]
    if "resnet" in name:
        return np.float32(corpus.sample("cifar10.npz")["x"][:60])
    return corpus.varied_inputs(corpus.load(name), 1)[0][0] * (100 if "retina" in name else 1)


def runtime_outputs(content, name, kernels):
    calls = [[sample[np.newaxis]] for sample in inputs_for(name)]
    return [
        np.concatenate(parts)
        for parts in zip(*oracle.outputs(content, calls, kernels), strict=True)
    ]


@pytest.mark.parametrize(
    "name", ["mlperf_vww_f32.onnx", "mnist_f32.onnx", "shufflenet_v2_qoperator.onnx"]
)
def test_float_and_qoperator_models(name):
    graph, compare = corpus.load(name), assert_identical if "qoperator" in name else assert_same
    (expected,) = runtime_outputs(corpus.path(name).read_bytes(), name, "onnx")
    compare(run_on_both(graph, inputs_for(name)).outputs[0], expected)
    compare(runtime_outputs(saved(graph), name, "onnx")[0], expected)


@pytest.mark.parametrize("pipeline", [(), ("fold-qdq",), ("low-precision",)])
@pytest.mark.parametrize("name", ["digits-qdq", "mlperf_resnet8_quant.onnx", "retinaface_qdq.onnx"])
def test_a_qdq_model_is_as_near_as_the_runtimes_own_modes(name, pipeline):
    graph, original = (
        qlab.transform(corpus.load(name), *pipeline).graph,
        corpus.path(name).read_bytes(),
    )
    fused, unfused = (
        runtime_outputs(original, name, kernels) for kernels in ("onnx", "onnx-unfused")
    )
    run, resaved = run_on_both(graph, inputs_for(name)), runtime_outputs(saved(graph), name, "onnx")
    assert not doubts(run)
    for first, second, *ours in zip(fused, unfused, run.outputs, resaved, strict=True):
        allowed = 2 * np.abs(first - second).mean() + np.ptp(second) / 255
        assert all(np.abs(each - second).mean() <= allowed for each in ours)
    if not pipeline:
        for pair in zip(resaved, fused, strict=True):
            assert_identical(*pair)
