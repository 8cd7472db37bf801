"""What a file keeps when it is loaded, perhaps changed, and saved."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.agreement import assert_same
from support.onnx_files import (
    from_text,
    load_model,
    onnx,
    passes_the_checker,
    saved,
    with_a_node_of_opset_21,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 4)).astype(np.float32)
WEIGHTS = {name: RNG.normal(size=(4, 4)).astype(np.float32) for name in ("w1", "w2")}


def again(graph):
    return onnx.load_model_from_string(saved(graph))


def run(model, *inputs):
    return oracle.outputs(model.SerializeToString(), [list(inputs)], "onnx")[0][0]


def documented():
    text = """(float[batch,4] x, float[4] b) => (float[batch,4] y) <float[batch,4] a> {
        [first] a = MatMul(x, w1)
        [half] c = Constant<value = float {0.5}>()
        [second] m = MatMul(a, w2)
        [odd] s = Selu(m)
        [bias] h = Add(s, b)
        [scale] y = Mul(h, c)
    }"""
    model = from_text(text, WEIGHTS | {"b": X[0], "idle": X[1]}, opset=13)
    model.ir_version, graph = 7, model.graph
    for index, message in enumerate(
        (model, graph, graph.node[0], graph.input[0], graph.initializer[0])
    ):
        message.doc_string = f"note {index}"
        message.metadata_props.add(key="key", value=f"value {index}")
    return model


def by_name(messages):
    return {message.name: message for message in messages}


def test_an_unchanged_file_comes_back_whole():
    model = documented()
    after = again(load_model(model))
    for field in ("node", "initializer"):
        assert by_name(getattr(after.graph, field)) == by_name(getattr(model.graph, field))
        after.graph.ClearField(field)
        model.graph.ClearField(field)
    assert after == model


def test_names_and_notes_survive_quantizing():
    after = again(qlab.quantize(load_model(documented()), X, float_edges=True, skip=["bias"]))
    nodes = by_name(after.graph.node)
    assert len(nodes) == len(after.graph.node)
    assert {"first", "second", "odd", "bias", "scale"} <= nodes.keys()
    assert (nodes["first"].op_type, nodes["first"].doc_string) == ("Gemm", "note 2")
    assert (after.graph.name, after.graph.doc_string, after.doc_string) == (
        "model",
        "note 1",
        "note 0",
    )
    assert [info.name for info in after.graph.input] == ["x", "b"]
    assert after.graph.input[0] == documented().graph.input[0]
    assert (after.opset_import[0].version, after.ir_version) == (13, 7)


def test_a_node_is_found_by_its_name_in_the_file_and_by_its_output():
    graph = load_model(documented())
    assert graph.node("second") is graph.node("m") is graph.node("matmul_1")
    quantized = qlab.quantize(graph, X, skip=["second"])
    assert quantized.tensors[quantized.node("first").outputs[0]].is_quantized
    assert not quantized.tensors[quantized.node("second").outputs[0]].is_quantized


def test_skipping_a_node_of_the_file_skips_all_that_it_became():
    text = "(float[N,4] x) => (float[N,4] y) { a = Relu(x) [g] y = Gemm<alpha=2.0>(a, w1, b) }"
    quantized = qlab.quantize(load_model(from_text(text, WEIGHTS | {"b": X[0]})), X, skip=["g"])
    outputs = [quantized.tensors[node.outputs[0]] for node in quantized.nodes_named("g")]
    assert [output.type_name for output in outputs] == ["float32"] * 4


def test_a_default_that_a_rewrite_relied_on_is_no_input_any_more():
    text = "(float[N,4] x, float[4,4] w1) => (float[N,4] y) { y = MatMul(x, w1) }"
    after = again(qlab.quantize(load_model(from_text(text, WEIGHTS)), X))
    assert [info.name for info in after.graph.input] == ["x"]


@pytest.mark.parametrize(
    ("options", "opset", "ir_version"),
    [({"per_channel": False}, 11, 6), ({}, 13, 7), ({"activations": "int16"}, 21, 10)],
)
def test_the_versions_rise_only_as_far_as_new_nodes_need(options, opset, ir_version):
    model = from_text("(float[N,4] x) => (float[N,4] y) { y = MatMul(x, w1) }", WEIGHTS, opset=9)
    after = again(qlab.quantize(load_model(model), X, bias_correction=False, **options))
    assert ([each.version for each in after.opset_import], after.ir_version) == (
        [opset],
        ir_version,
    )


def test_an_op_that_cannot_follow_is_refused_with_the_reason():
    text = "(int64[2] i, int64 n, float[2] v) => (float[2,3] y) { y = OneHot(i, n, v) }"
    graph = load_model(from_text(text, opset=9))
    with pytest.raises(
        qlab.Error, match="OneHot changed in opset 11.*QuantizeLinear needs opset 21"
    ):
        saved(with_a_node_of_opset_21(graph))


BRANCHES = """(float[N,4] x) => (float[N,4] y) <bool yes = {1}> {
    a = MatMul(x, w1)
    b = Identity(a)
    y = If(yes) <
        then_branch = g1 () => (float[N,4] t9) { MANY t9 = Softmax<axis=0>(b) },
        else_branch = g2 () => (float[N,4] q0) { q0 = com.microsoft.Gelu(b) }
    >
}""".replace("MANY", " ".join(f"{stem}{n} = Abs(b)" for stem in "tqc" for n in range(1, 9)))


def test_subgraphs_keep_their_names_domains_and_meaning():
    model = from_text(BRANCHES, WEIGHTS, opset=11)
    model.opset_import.add(domain="com.microsoft", version=1)
    after = again(qlab.quantize(load_model(model), X, float_edges=True))
    assert [each.version for each in after.opset_import] == [13, 1]
    np.testing.assert_allclose(run(after, X), run(model, X), atol=0.01)


def test_a_subgraph_follows_the_tensor_that_it_reads():
    model = from_text(BRANCHES, WEIGHTS, opset=11)
    model.opset_import.add(domain="com.microsoft", version=1)
    graph = load_model(model)
    nodes = (graph.nodes[0], replace(graph.nodes[2], inputs=("yes", "a")))
    assert_same(run(again(replace(graph, nodes=nodes)), X), run(model, X))


def test_a_function_moves_along_or_is_refused():
    def with_function(body):
        model = from_text("(float[N,4] x) => (float[N,4] y) { y = own.F(x) }", opset=11)
        header = '<domain: "own", opset_import: ["": 11]> F (a) => (b)'
        model.functions.append(onnx.parser.parse_function(f"{header} {{ {body} }}"))
        model.opset_import.add(domain="own", version=1)
        return with_a_node_of_opset_21(load_model(model))

    assert_same(run(again(with_function("b = Abs(a)")), X, np.float32([0])), np.abs(X))
    with pytest.raises(qlab.Error, match="Softmax in its function 'F' has another form"):
        saved(with_function("b = Softmax<axis=0>(a)"))


def test_a_changed_scale_is_written_and_not_the_old_one():
    text = """(float[4] x) => (int8[4] y) <float s = {0.5}, int8 z = {0}> {
        y = QuantizeLinear(x, s, z) }"""
    graph = load_model(from_text(text))
    finer = replace(graph.tensors["y"], quant=qlab.QuantParams(0.25))
    after = again(replace(graph, tensors={**graph.tensors, "y": finer}))
    assert run(after, np.float32([1, 2, 3, 4])).tolist() == [4, 8, 12, 16]


def test_a_changed_input_shape_is_declared():
    graph = load_model(from_text("(float[1,4] x) => (float[1,4] y) { y = Abs(x) }"))
    opened = replace(graph.tensors["x"], shape=("rows", 4))
    after = again(replace(graph, tensors={**graph.tensors, "x": opened}))
    assert after.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "rows"
    assert_same(run(after, X), np.abs(X))


def test_scales_per_column_of_a_stack_of_matrices():
    text = """(uint8[2,3,4] x) => (uint8[2,3,2] y)
        <float s = {0.02}, uint8 z = {128}, float[2] sw = {0.01, 0.02}, int8[2] zw = {0, 0}> {
        a = DequantizeLinear(x, s, z)
        b = DequantizeLinear<axis=2>(w, sw, zw)
        c = MatMul(a, b)
        y = QuantizeLinear(c, s, z) }"""
    model = from_text(text, {"w": RNG.integers(-60, 60, (2, 4, 2), np.int8)})
    folded, x = (
        qlab.transform(load_model(model), "fold-qdq").graph,
        RNG.integers(0, 256, (2, 3, 4), np.uint8),
    )
    after = again(folded)
    assert [node.op_type for node in after.graph.node] == ["QLinearMatMul"]
    assert_same(run(after, x), qlab.run(folded, x).outputs[0])
    assert_same(run(after, x), qlab.run(load_model(after), x).outputs[0])


@pytest.mark.parametrize(
    "name",
    [
        "espcn_qonnx.onnx",
        "mlperf_resnet8_quant.onnx",
        "mlperf_vww_f32.onnx",
        "mnist_f32.onnx",
        "retinaface_qdq.onnx",
        "shufflenet_v2_qoperator.onnx",
    ],
)
def test_real_models_go_out_as_they_came(name, tmp_path):
    qlab.save(graph := corpus.load(name), tmp_path / name)
    before, after = onnx.load(corpus.path(name)), onnx.load(tmp_path / name)
    assert passes_the_checker(after) or not passes_the_checker(before)
    if "qonnx" not in name:  # ONNX Runtime lacks its Quant
        (inputs,) = corpus.varied_inputs(graph, 1)
        assert_same(run(after, *inputs), run(before, *inputs))
    for model in (before, after):
        model.graph.node.sort(key=lambda node: node.output[0])
    assert after.graph.node == before.graph.node
    assert by_name(after.graph.input) == by_name(before.graph.input)
    constants = [by_name(model.graph.initializer) for model in (after, before)]
    assert constants[0].keys() == constants[1].keys()
    for key in constants[0]:
        assert_same(*(onnx.numpy_helper.to_array(each[key]) for each in constants))
