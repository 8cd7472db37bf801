"""Corners of the operator documents, and what is refused by name."""

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import assert_same
from support.onnx_files import from_text, load_model, one_node, onnx, rewritten, saved

CODES = np.int8([[[[-128, -3, 0], [1, 5, 60]]]])
PARAMS = "<float s = {0.5}, float t = {0.25}, int8 z = {3}, int64[1] one = {1}>"


def assert_as_in_the_runtime(model, *inputs):
    (expected,) = oracle.outputs(model.SerializeToString(), [list(inputs)], "onnx")
    graph = load_model(model)
    found = qlab.run(graph, dict(zip(graph.inputs, inputs, strict=True))).outputs
    for got, want in zip(found, expected, strict=True):
        assert_same(got, want)
    return graph, expected


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(q)",
        "r = Add(q, q)",
        "r = Neg(q)",
        "r = Abs(q)",
        "o = QuantizeLinear(f, t, z)  r = Max(q, o)",
        "o = QuantizeLinear(f, t, z)  r = Concat<axis=1>(q, o)",
        "o = Expand(z, shape)  r = Concat<axis=1>(o, q)",
        "o = QuantizeLinear(f, t, z)  b = Less(q, o)  r = Cast<to=3>(b)",
        "r = MaxPool<kernel_shape=[2,2]>(q)",
    ],
)
def test_a_plain_op_between_conversions_sees_only_the_integers(body):
    text = f"""(float[1,1,2,3] f) => (float[1,?,?,?] y) {PARAMS} {{
        shape = Shape(f)  q = QuantizeLinear(f, s, z)  {body}  y = DequantizeLinear(r, t, z) }}"""
    x = np.float32(CODES) / 4
    graph, (expected,) = assert_as_in_the_runtime(from_text(text), x)
    assert_same(oracle.outputs(saved(rewritten(graph)), [[x]], "onnx")[0][0], expected)


def test_an_input_that_is_read_both_raw_and_as_codes():
    text = f"(int8[1,1,2,3] q) => (int8[1,1,2,3] r, float[1,1,2,3] y) {PARAMS}"
    assert_as_in_the_runtime(
        from_text(text + "{ r = Relu(q)  y = DequantizeLinear(q, s, z) }"), CODES
    )


def test_a_backward_slice_to_the_largest_end_goes_to_the_start():
    stored = np.int64([[2], [2**63 - 1], [0], [-1]])
    assert_as_in_the_runtime(
        one_node("Slice", [x := np.float32([1, 2, 3])], stored, ["float32"]), x
    )


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_flattening_nothing(axis, shape):
    x = np.zeros(shape, np.float32)
    assert_as_in_the_runtime(one_node("Flatten", [x], [], ["float32"], axis=axis), x)


def test_the_mask_of_a_dropout_keeps_everything():
    x = np.float32([1, 2])
    assert_as_in_the_runtime(one_node("Dropout", [x], [], ["float32", "bool"]), x)


@pytest.mark.parametrize("body", ["y, i = MaxPool<kernel_shape=[1]>(x)", "y, m = Dropout(x)"])
def test_an_output_that_nobody_reads_is_no_obstacle(body):
    model = from_text(f"(float[1,1,2] x) => (float[1,1,2] y) {{ {body} }}", opset=9)
    graph, _ = assert_as_in_the_runtime(model, np.float32([[[1, 2]]]))
    assert onnx.load_model_from_string(saved(graph)).graph.node == model.graph.node


@pytest.mark.parametrize("alpha", [0.3, 2.0])
def test_qgemm_scales_its_multiplier_by_alpha(alpha):
    rng, zero = np.random.default_rng(0), np.uint8(128)
    x, w = rng.integers(0, 256, (2, 50, 50), np.uint8)
    stored = [
        np.float32(0.02),
        zero,
        w,
        np.float32(0.01),
        zero,
        np.int32(range(50)),
        np.float32(0.2),
        zero,
    ]
    model = one_node("QGemm", [x], stored, ["uint8"], domain="com.microsoft", alpha=alpha)
    assert_as_in_the_runtime(model, x)


IMAGE, ONE = np.ones((1, 2, 4, 4), np.float32), np.float32(1)


@pytest.mark.parametrize(
    ("kind", "x", "stored", "attrs", "cause"),
    [
        ("ArgMax", IMAGE, [], {"select_last_index": 1}, "select_last_index=1"),
        ("ConvTranspose", IMAGE, [IMAGE[0, :, None]], {"group": 2}, "group=2"),
        ("Dropout", IMAGE, [ONE / 2, np.array(True)], {}, "training_mode"),
        ("Gelu", IMAGE, [], {"approximate": "sigmoid"}, "approximate='sigmoid'"),
        ("LayerNormalization", IMAGE, [IMAGE[0, 0, 0]], {"stash_type": 16}, "stash_type=16"),
        ("LSTM", IMAGE[0], [IMAGE[0]] * 2, {"input_forget": 1}, "input_forget=1"),
        ("GRU", IMAGE[0], [IMAGE[0]] * 2, {"activations": ["Relu"] * 2}, "activations="),
        ("QuantizeLinear", np.int32(IMAGE), [np.int32(1)], {}, "int32"),
        ("Relu", IMAGE.astype("bfloat16"), [], {}, "bfloat16"),
        (
            "Resize",
            np.uint8(IMAGE),
            [None, np.float32([1, 1, 2, 2])],
            {"mode": "cubic"},
            "on integers",
        ),
        ("Cast", IMAGE, [], {"to": onnx.TensorProto.STRING}, "string"),
        (
            "QLinearSigmoid",
            np.uint8(IMAGE),
            [ONE, np.uint8(0)] * 2,
            {"domain": "com.microsoft", "from_next_year": 1},
            "from_next_year=1",
        ),
    ],
)
def test_an_option_that_is_not_implemented_is_named(kind, x, stored, attrs, cause):
    model = one_node(kind, [x], stored, ["float32"], version=21, **attrs)
    model.graph.output[0].ClearField("type")
    with pytest.raises(qlab.Error, match=f"cannot run it, because .*{cause}"):
        qlab.run(load_model(model), x)


def test_a_setting_that_comes_late_is_refused_by_name_too():
    feed = {"in0": IMAGE, "in1": np.array(ONE / 2), "in2": np.array(True)}
    model = one_node("Dropout", list(feed.values()), [], ["float32"])
    with pytest.raises(qlab.Error, match="training_mode"):
        qlab.run(load_model(model), feed)


@pytest.mark.parametrize("attrs", [{"kernel_shape": [3, 3]}, {"group": 2}])
def test_a_convolution_that_contradicts_its_weights(attrs):
    with pytest.raises(qlab.Error, match="kernel_shape|groups"):
        load_model(one_node("Conv", [IMAGE], [np.ones((2, 2, 1, 1), "f")], ["float32"], **attrs))


def test_external_data_needs_no_length(tmp_path):
    text = "(float[2] x) => (float[2] y) { a = Add(x, b)  y = Mul(a, c) }"
    model = from_text(text, {"b": np.float32([1, 2]), "c": np.float32([3, 4])})
    (tmp_path / "w.bin").write_bytes(b"".join(each.raw_data for each in model.graph.initializer))
    for offset, each in zip((0, 8), model.graph.initializer, strict=True):
        onnx.external_data_helper.set_external_data(each, "w.bin", offset)
        each.ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert qlab.run(qlab.load(tmp_path / "m.onnx"), np.float32([1, 1])).outputs[0].tolist() == [
        6,
        12,
    ]


def test_a_form_from_before_opset_7_is_kept_but_not_run():
    model = from_text("(float[2] x) => (float[2] y) { y = Add<broadcast=1>(x, x) }", opset=6)
    with pytest.raises(qlab.Error, match="opset 6 is too old"):
        qlab.run(load_model(model), np.float32([1, 2]))
    assert onnx.load_model_from_string(saved(load_model(model))).graph.node == model.graph.node
