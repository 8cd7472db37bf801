import numpy as np
import pytest

import qlab
import qlab_onnx
from support import corpus, oracle
from support.agreement import assert_same
from support.onnx_files import load_model, one_node, onnx, saved

X = np.float32([[1, -2, 3]])


def dense():
    return one_node(
        "Gemm", [X], [np.float32([[1, 0], [0, 1], [1, 1]]), np.float32([1, 2])], ["float32"]
    )


def test_a_symbolic_batch_takes_any_size_and_keeps_its_name():
    model = dense()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    graph = load_model(model)
    assert (graph.nodes[0].op, graph.tensors["in0"].shape) == ("fully_connected", (None, 3))
    assert qlab.run(graph, np.repeat(X, 5, 0)).outputs[0].tolist() == [[5, 3]] * 5
    assert b"batch" in saved(graph)


def test_an_opaque_node_survives_saving():
    model = one_node("Selu", [X], [], ["float32"], version=13, alpha=2.0)
    graph = load_model(model)
    with pytest.raises(qlab.Error, match="no kernel for the op 'Selu'"):
        qlab.run(graph, X)
    assert_same(
        *(
            oracle.outputs(file, [[X]], "onnx")[0][0]
            for file in (saved(graph), model.SerializeToString())
        )
    )


def test_qonnx_quant_by_hand():
    stored = [np.float32(0.5), np.float32(0), np.float32(3)]
    x = np.float32([-9, 0.25, 0.75, 9])
    model = one_node("Quant", [x], stored, ["float32"], domain="onnx.brevitas", narrow=1, signed=1)
    assert qlab.run(load_model(model), x).outputs[0].tolist() == [-1.5, 0, 1, 1.5]


def test_the_qonnx_model_runs_and_reloads():
    graph = corpus.load("espcn_qonnx.onnx")
    (x,) = corpus.varied_inputs(graph, 1)[0]
    again = load_model(onnx.load_model_from_string(saved(graph)))
    assert qlab.run(graph, x).outputs[0].shape == (1, 3, 256, 256)
    assert_same(qlab.run(again, x).outputs[0], qlab.run(graph, x).outputs[0])


def test_a_float_model_without_images_converts():
    graph, x = qlab.examples.load("digits-float16"), qlab.examples.samples().x[:1]
    assert_same(oracle.outputs(saved(graph), [[x]], "onnx")[0][0], qlab.run(graph, x).outputs[0])


@pytest.mark.parametrize(
    ("name", "suffix", "message"),
    [
        ("digits-int8", "onnx", "rounds in other ways"),
        ("digits-qdq", "tflite", "rounds in other ways"),
        ("digits-float", "onnx", "needs images as NCHW"),
        ("mlperf_vww_f32.onnx", "tflite", "cannot say layout='NCHW'"),
    ],
)
def test_the_other_format_is_refused_where_it_would_be_wrong(name, suffix, message, tmp_path):
    with pytest.raises(qlab.Error, match=message):
        qlab.save(corpus.load(name), tmp_path / f"model.{suffix}")


def test_a_cut_off_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(qlab.examples.path("digits-qdq").read_bytes()[:5000])
    with pytest.raises(qlab.Error, match="cut off"):
        qlab.load(tmp_path / "m.onnx")


def test_without_the_package_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(qlab_onnx, "find_spec", lambda name: None)
    with pytest.raises(qlab.Error, match=r"extra \[onnx\].*pip install onnx"):
        qlab.examples.load("digits-qdq")
