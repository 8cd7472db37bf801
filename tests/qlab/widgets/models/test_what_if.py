import numpy as np
import pytest

import qlab
from support import corpus, oracle, views
from support.agreement import assert_identical

X, Y = (each[:60] for each in qlab.examples.samples())
GRAPH, TWIN = qlab.examples.load("digits-int8"), qlab.examples.load("digits-float")


def test_a_narrower_range_trades_rounding_for_clipping_and_costs_accuracy():
    view = qlab.widgets.what_if(GRAPH, X, Y, layer="conv2d_2")
    before = [views.span(view, name)[1] for name in ("rounding", "clipping")]
    assert view.graph == GRAPH
    view.set(low=-0.1, high=0.155)
    assert views.span(view, "range") == pytest.approx((-0.1, 0.155))
    assert views.span(view, "rounding")[1] < before[0]
    assert views.span(view, "clipping")[1] > before[1]
    accuracy = np.mean(qlab.run(view.graph, X).outputs[0].argmax(1) == Y)
    assert view.score.accuracy == accuracy < np.mean(qlab.run(GRAPH, X).outputs[0].argmax(1) == Y)


@pytest.mark.parametrize("twin", [None, TWIN])
def test_changes_add_up_and_the_graph_runs_in_litert(twin, tmp_path):
    view = qlab.widgets.what_if(GRAPH, X, twin=twin)
    view.set(layer="add_3", high=8.0).set(layer="conv2d_5", bits=4, low=-25.0).set(layer="add_3")
    assert view.changes == {"add_3": {"high": 8.0}, "conv2d_5": {"bits": 4, "low": -25.0}}
    assert view.settings["high"] == 8
    assert view.score.sqnr > 20
    graph = view.graph
    assert graph.tensors[graph.node("conv2d_5").inputs[1]].type_name == "int4"
    assert eval(view.code, {"qlab": qlab, "graph": GRAPH, "data": X, "twin": twin}).graph == graph

    qlab.save(graph, tmp_path / "m.tflite")
    run = qlab.run(graph, X[:1], keep=graph.inputs)
    ((expected,),) = oracle.outputs((tmp_path / "m.tflite").read_bytes(), [[run[graph.inputs[0]]]])
    assert_identical(run.outputs[0], expected)
    view.children[1].children[0].click()
    assert list(view.changes) == ["conv2d_5"]


@pytest.mark.parametrize("name", ["digits-int8", "digits-qdq"])
def test_every_position_gives_a_scene(name):
    view = qlab.widgets.what_if(corpus.load(name), X[:8], Y[:8])
    verdicts = [view.scene.verdict for _ in views.sweep(view)]
    assert all("right" in verdict or "from low to high" in verdict for verdict in verdicts)
    assert len(set(verdicts)) > 3


def test_uint8_weights_keep_their_type():
    graph = corpus.load("mobilenet_v1_025_128_uint8")
    changed = qlab.transform(graph, "change-weight-bits", overrides={2: {"weight_bits": 7}}).graph
    old, new = (each.tensors[each.nodes[2].inputs[1]] for each in (graph, changed))
    gap = qlab.quant.dequantize(old.data, old.quant) - qlab.quant.dequantize(new.data, new.quant)
    assert (new.type_name, new.quant.zero_point) == ("uint8", 128)
    assert np.abs(gap).max() <= 0.501 * new.quant.scale


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((TWIN, X), {}, "no quantized layer"),
        ((GRAPH, X, Y[:5]), {}, "5 labels for 60 samples"),
        ((GRAPH, X), {"layer": "softmax_12"}, "no layer with a range of its own"),
        ((GRAPH, X), {"changes": {"add_3": {"bits": 4}}}, "no setting of add_3 'bits'"),
    ],
)
def test_slips(arguments, options, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.widgets.what_if(*arguments, **options)


def test_a_twin_lends_no_transposed_weights():
    b = qlab.Builder()
    weights = b.constant([[7.0, 1.0], [-3.0, 7.0]])
    twin = b.build(b.op("fully_connected", b.input("x", "float32", (1, 2)), weights))
    b = qlab.Builder()
    turned = b.constant([[7.0, -3.0], [1.0, 7.0]])
    other = b.build(b.op("matmul", b.input("x", "float32", (1, 2)), turned))
    x = np.float32([[1, 0], [0, 1]])
    view = qlab.widgets.what_if(qlab.quantize(twin, x), x, twin=other, changes={0: {"bits": 4}})
    assert view.graph.tensors[view.graph.nodes[0].inputs[1]].data.tolist() == [[7, 1], [-3, 7]]
