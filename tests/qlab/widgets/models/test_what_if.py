import numpy as np
import pytest

import qlab
from qlab.analysis.compare.what_if import Experiment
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


def test_layers_that_share_a_range_change_together():
    view = qlab.widgets.what_if(GRAPH, X[:8], layer="conv2d_6").set(low=-1.0, high=4.0)
    assert view.set(layer="conv2d_7").settings["high"] == 4
    graph = view.set(high=4.1, bits=4).graph
    for node in ("conv2d_6", "conv2d_7", "concat_8"):
        assert graph.tensors[graph.node(node).outputs[0]].quant.scale == pytest.approx(5.1 / 255)
    assert eval(view.code, {"qlab": qlab, "graph": GRAPH, "data": X[:8]}).graph == graph
    view.children[1].children[0].click()
    assert view.graph == GRAPH

    both = {"conv2d_6": {"low": -1.0}, "conv2d_7": {"high": 4.1, "bits": 4}}
    assert qlab.widgets.what_if(GRAPH, X[:8], changes=both).graph == graph
    with pytest.raises(
        qlab.Error, match=r"share one range, so its high end cannot be both 4 and 5"
    ):
        qlab.widgets.what_if(GRAPH, X[:8], changes={6: {"high": 4}, 7: {"high": 5}})


def test_layers_with_the_same_weights_get_their_own_bits():
    b, params = qlab.Builder(), qlab.QuantParams(0.1)
    weights = b.constant(np.int8([[70, 10], [-30, 70]]), quant=qlab.QuantParams(0.01))
    x = b.input("x", "int8", (1, 2), params)
    for _ in range(2):
        x = b.op("fully_connected", x, weights, quant=params)
    changes = {0: {"bits": 4}, 1: {"bits": 2}}
    graph = qlab.widgets.what_if(b.build(x), np.float32([[1, 2]]), changes=changes).graph
    codes = [graph.tensors[node.inputs[1]].data.tolist() for node in graph.nodes]
    assert codes == [[[7, 1], [-3, 7]], [[1, 0], [0, 1]]]


def test_a_float_model_in_the_other_layout_gives_the_score_that_the_same_layout_does():
    graph = corpus.load("digits-qdq")
    view = qlab.widgets.what_if(graph, X[:8], twin=TWIN)
    exact, found = qlab.run(TWIN, X[:8]).outputs[0], qlab.run(view.graph, X[:8]).outputs[0]
    by_hand = 10 * np.log10(np.sum(exact**2) / np.sum((found - exact) ** 2))
    assert view.score.sqnr == pytest.approx(by_hand, abs=0.01)
    for layer in view.controls["layer"].options:  # weights in a wrong order would ruin the score
        assert view.set(layer=layer, bits=7).score.sqnr > 20


def test_images_and_outputs_are_turned_for_a_float_model_in_the_other_layout():
    draw = np.random.default_rng(0)
    weights, x = draw.normal(size=(3, 3, 3, 3)), np.float32(draw.normal(size=(4, 5, 6, 3)))

    def model(layout, order):
        b = qlab.Builder()
        image = b.input("x", "float32", x[:1].transpose(order).shape)
        own = b.constant(np.float32(weights.transpose(order)))
        return b.build(b.op("conv2d", image, own, layout=layout))

    same, other = model("NHWC", (0, 1, 2, 3)), model("NCHW", (0, 3, 1, 2))
    graph = qlab.quantize(same, x)
    first, second = (qlab.widgets.what_if(graph, x, twin=t).set(bits=6) for t in (same, other))
    assert first.graph == second.graph
    assert 25 < first.score.sqnr == pytest.approx(second.score.sqnr, abs=0.01)


def test_an_interrupt_leaves_no_score(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    view = qlab.widgets.what_if(GRAPH, X[:8], Y[:8])
    with monkeypatch.context() as patch:
        patch.setattr("qlab.analysis.compare.what_if.run", interrupt)
        with pytest.raises(KeyboardInterrupt):
            view.set(bits=2)
    assert view.score is None
    assert "was interrupted" in view.words.value
    assert "right" not in repr(view)
    assert not view.pictures()


def test_a_range_beyond_the_histogram_is_drawn_whole():
    view = qlab.widgets.what_if(GRAPH, X[:8]).set(high=90.0)
    assert 90 < view.figure.axes[0].get_xlim()[1] < 200


def test_choosing_another_layer_does_not_run_the_model_again(monkeypatch):
    view = qlab.widgets.what_if(GRAPH, X, Y, layer="conv2d_2").set(high=0.2)
    score = view.score
    monkeypatch.delattr(Experiment, "score")
    assert view.set(layer="conv2d_5").score == score
