import numpy as np
import pytest

import qlab
from qlab.analysis.compare.what_if import Experiment
from support import oracle
from support.agreement import assert_same
from support.branching import STREAMING, streaming_model
from support.draws import Draw
from support.onnx_files import check_against_runtime, from_text, load_model, saved

DRAW = Draw(1)


def feed(rate, batch=3, high=1):
    x = DRAW.values("float32", (batch, 6), -1, high)
    return {"x": x, "state": DRAW.values("float32", (1, batch, 4), -1, 1), "rate": np.array(rate)}


@pytest.mark.parametrize(("rate", "high"), [(16000, 1), (8000, 1), (8000, -0.1)])
def test_each_branch_runs_and_is_saved(rate, high):
    check_against_runtime(streaming_model(), list(feed(rate, high=high).values()))


def test_one_runner_takes_either_branch_at_any_batch_size():
    model, feeds = streaming_model(), [feed(16000), feed(8000), feed(16000, batch=1)]
    runner = qlab.prepare(graph := load_model(model))
    assert graph.tensors["z"].describe() == "float32[batch,4]"
    calls = [list(each.values()) for each in feeds]
    expected = oracle.outputs(model.SerializeToString(), calls, "onnx")
    for each, (y, _) in zip(feeds, expected, strict=True):
        assert_same(runner(each).outputs[0], y)


def test_quantize_works_round_it_and_the_tools_take_both_models():
    twin = load_model(streaming_model())
    data = [feed(rate, batch=20) for rate in (16000, 8000)]
    with pytest.warns(qlab.QualityWarning, match="partly float"):
        graph = qlab.quantize(twin, data, float_edges=True)
    layers = [node for node in graph.nodes if node.op == "fully_connected"]
    assert [graph.tensors[node.outputs[0]].type_name for node in layers] == ["int8", "int8"]
    ((y, state),) = oracle.outputs(saved(graph), [list(data[0].values())], "onnx")
    for found, expected in zip(qlab.run(graph, data[0]).outputs, (y, state), strict=True):
        assert_same(found, expected)
    np.testing.assert_allclose(y, qlab.run(twin, data[0]).outputs[0], atol=0.05)
    assert {"heard", "z", "next"} <= qlab.profile(twin, data).tensors.keys()
    assert "y" in str(qlab.compare(twin, graph, data).to_dict()["layers"])
    what_if = Experiment(graph, data, None, twin)
    assert what_if.score(graph) == what_if.first_score


def test_the_branches_may_give_different_shapes():
    body = """(float[1, N] x) => (float y) <int64[1] last = {1}, int64[1] one = {1}> {
        size = Shape<start = 1>(x)
        is_one = Equal(size, one)
        z = If(is_one) <
            then_branch = g1 () => (float[1] a) { a = Squeeze(x, last) },
            else_branch = g2 () => (float[1, N] b) { b = Identity(x) }
        >
        y = Neg(z)
    }"""
    runner = qlab.prepare(load_model(from_text(body)))
    assert runner(np.float32([[2]])).outputs[0].tolist() == [-2]
    assert runner(np.float32([[2, 3]])).outputs[0].tolist() == [[-2, -3]]


def test_an_opaque_op_in_a_branch_is_named():
    model = streaming_model(STREAMING.replace("Tanh", "Hardmax"))
    with pytest.raises(qlab.Error, match="the Hardmax in one of its branches is opaque"):
        qlab.run(load_model(model), feed(16000))
