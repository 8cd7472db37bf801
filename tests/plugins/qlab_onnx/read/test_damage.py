import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import qlab
from qlab_onnx.read import shape_process
from support.blocked_onnx import matmul_nbits
from support.onnx_files import load_model, one_node, onnx, saved

helper, from_array = onnx.helper, onnx.numpy_helper.from_array
X = np.float32([[1, -2, 3]])


def adding():
    return one_node("Add", [X], [np.float32([1, 2, 3])], ["float32"])


def put(entries, *values):
    del entries[:]
    entries.extend(values)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: put(g.node[0].input, "in0", "out0"), "cycle"),
        (lambda g: put(g.node[0].input, "in0", "gone"), "reads 'gone', which is no input"),
        (lambda g: put(g.node[0].input, "in0"), "An input is missing"),
        (lambda g: put(g.node[0].input, "in0", "in0", "in1"), "3 inputs, but .* at most 2"),
        (lambda g: put(g.node[0].output, "in1"), "gets its value from 2 places"),
        (lambda g: put(g.node[0].attribute, helper.make_attribute("a", 1)), "no attribute 'a'"),
        (lambda g: put(g.initializer[0].dims, 4), r"does not fill the shape \(4,\)"),
        (lambda g: put(g.initializer[0].dims, -1), "negative size"),
    ],
)
def test_inconsistent_files(damage, message):
    model = adding()
    damage(model.graph)
    with pytest.raises(qlab.Error, match=f"Cannot load .*{message}"):
        load_model(model)


@pytest.mark.parametrize(
    ("kind", "attrs", "message"),
    [
        ("Concat", {}, "attribute 'axis' is missing"),
        ("Concat", {"axis": "first"}, "attribute 'axis' must have the type INT"),
        ("Softmax", {"axis": 7}, r"settings do not fit its inputs, which are float32\[1,3\]"),
    ],
)
def test_faulty_attributes(kind, attrs, message):
    with pytest.raises(qlab.Error, match=message):
        load_model(one_node(kind, [X], [], ["float32"], **attrs))


def test_a_name_that_is_no_text(tmp_path):
    (tmp_path / "m.onnx").write_bytes(adding().SerializeToString().replace(b"in1", b"i\xff1"))
    with pytest.raises(qlab.Error, match="damaged"):
        qlab.load(tmp_path / "m.onnx")


def test_nodes_may_come_in_any_order():
    model = adding()
    model.graph.node[0].input[0] = "negated"
    model.graph.node.append(helper.make_node("Neg", ["in0"], ["negated"]))
    assert qlab.run(load_model(model), X).outputs[0].tolist() == [[0, 4, 0]]


@pytest.mark.parametrize("indices", [[1, 3], [[0, 1], [1, 0]]])
def test_a_sparse_initializer(indices):
    model = adding()
    model.graph.ClearField("initializer")
    parts = from_array(np.float32([10, 20]), "in1"), from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert qlab.run(load_model(model), X).outputs[0].tolist() == [[1, 8, 3], [21, -2, 3]]


def test_a_constant_node_of_a_type_that_numpy_lacks_keeps_its_name():
    model = one_node("Cast", [X], [], ["float32"], to=onnx.TensorProto.FLOAT)
    value = helper.make_tensor("", onnx.TensorProto.BFLOAT16, [1], [1.0])
    model.graph.node[0].input[0] = "one"
    model.graph.node.insert(0, helper.make_node("Constant", [], ["one"], value=value))
    again = onnx.load_model_from_string(saved(load_model(model)))
    assert again.graph.node[0].output == ["one"]


def test_a_crash_of_shape_inference_is_an_error_and_the_next_load_works(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            shape_process, "_send", lambda *_: shape_process._process_of(os.getpid()).kill()
        )
        with pytest.raises(qlab.Error, match="shape inference crashes or hangs"):
            load_model(adding())
    selu = one_node("Selu", [X], [], ["float32"])  # only ONNX knows its shape
    assert load_model(selu).tensors["out0"].shape == (1, 3)


def test_threads_get_their_own_shapes():
    models = [one_node("Selu", [np.zeros(size, "float32")], [], ["float32"]) for size in range(9)]
    with ThreadPoolExecutor(4) as pool:
        shapes = [graph.tensors["out0"].shape for graph in pool.map(load_model, models)]
    assert shapes == [(size,) for size in range(9)]


QKV = np.ones((3, 1, 2, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("kind", "inputs", "attrs"),
    [
        ("ReduceSum", [X], {"keepdims": 2}),
        ("Attention", QKV, {"is_causal": 11}),
        ("Attention", QKV, {"softcap": -1.0}),
    ],
)
def test_a_value_that_runtimes_read_differently_is_not_guessed_at(kind, inputs, attrs):
    x, *stored = inputs
    graph = load_model(one_node(kind, [x], stored, ["float32"], version=23, **attrs))
    with pytest.raises(qlab.Error, match=f"attribute {next(iter(attrs))}=.* is not implemented"):
        qlab.run(graph, x)


def test_a_missing_input_that_onnx_does_not_insist_on():
    with pytest.raises(qlab.Error, match="input 2 is missing"):
        load_model(one_node("Resize", [X], [], ["float32"]))
    for position in (1, 2):
        model, _ = matmul_nbits(4, 32, None)
        model.graph.node[0].input[position] = ""
        with pytest.raises(qlab.Error, match=f"input {position} is missing"):
            load_model(model)


def test_what_nodes_unpack_counts_towards_the_file():
    """The 5 x 150 codes of the shared weights take a byte each, once for each node."""
    model, _ = matmul_nbits(4, 32, None)
    for index in range(19):
        model.graph.node.append(model.graph.node[0])
        model.graph.node[-1].output[0] = f"more{index}"
    with qlab.set_limits(file_bytes=20 * 750):
        assert len(load_model(model).nodes) == 40
    with qlab.set_limits(file_bytes=20 * 750 - 1), pytest.raises(qlab.Error, match="all unpacked"):
        load_model(model)


def test_sparse_initializers_and_nodes_count_together_towards_the_file():
    model = adding()
    sparse = helper.make_sparse_tensor(
        from_array(np.float32([1])), from_array(np.int64([0])), [999]
    )
    model.graph.node.append(helper.make_node("Constant", [], ["a"], sparse_value=sparse))
    sparse.values.name = "b"
    model.graph.sparse_initializer.append(sparse)
    with qlab.set_limits(file_bytes=5000), pytest.raises(qlab.Error, match="constants is 7,992"):
        load_model(model)


def test_the_scores_of_an_attention_count_as_a_tensor():
    q, k, v = np.ones((3, 1, 2, 100, 1), np.float32)
    graph = load_model(one_node("Attention", [q], [k, v], ["float32"], version=23))
    with qlab.set_limits(tensor_bytes=79_999), pytest.raises(qlab.Error, match="scores.* 80,000"):
        qlab.run(graph, q)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ab,ac,ad,bc,bd,cd->", "number of terms in its sums is 1,600,000,000"),
        (",".join(["ab"] * 33), "at most 32 factors"),
        ("ab,bc,cd,de,ef->af", None),
    ],
    ids=["no order helps", "many factors", "a chain"],
)
def test_an_einsum_that_would_not_end(equation, message):
    x = np.eye(200, dtype=np.float32)
    model = one_node("Einsum", [x], [x] * equation.count(","), ["float32"], equation=equation)
    with pytest.raises(qlab.Error, match=message) if message else nullcontext():
        assert np.array_equal(qlab.run(load_model(model), x).outputs[0], x)
