"""The view of a layer's outliers draws what the pass would do."""

import numpy as np
import pytest

import qlab

GRAPH = qlab.examples.load("planted-transformer")
DATA = {name: rows[:8] for name, rows in qlab.examples.token_samples().calibration.items()}


def drawn(axes, name):
    return [np.asarray(line.get_ydata(), float) for line in axes.lines if line.get_gid() == name]


def reach(axes):
    return np.abs(drawn(axes, "bars")[0].reshape(-1, 3)[:, :2]).max(axis=1)


def test_alpha_moves_the_outlier_from_the_input_into_the_weights():
    view = qlab.widgets.outliers(GRAPH, DATA, layer="0.key")
    assert view.settings["layer"] == GRAPH.node("0.query").name
    _, _, inputs, weights, _ = view.figure.axes
    ratios = []
    for alpha in (0, 0.5, 1):
        view.set(alpha=alpha)
        ratios.append([reach(axes)[7] / np.median(reach(axes)) for axes in (inputs, weights)])
    of_inputs, of_weights = np.transpose(ratios)
    assert (np.diff(of_inputs) < 0).all()
    assert (np.diff(of_weights) > 0).all()
    assert of_weights[0] == pytest.approx(1)

    smoothed = qlab.transform(GRAPH, "smooth-quant", data=DATA, alpha=1).graph
    seen = qlab.profile(smoothed, DATA)[smoothed.node("0.key").inputs[0]]
    (low, _), (high, _) = drawn(inputs, "clamp")
    assert low / high == pytest.approx(seen.lowest / seen.highest, rel=1e-4)

    for layer in view.controls["layer"].options[-1:]:
        assert layer in repr(view.set(layer=layer))
    view.close()


def test_the_plot_has_the_clamp_and_a_bar_for_each_channel_and_token():
    found = qlab.examples.minilm_outliers()[0]
    channels, tokens = qlab.plot.outliers(found).axes
    assert (len(reach(channels)), reach(channels).argmax()) == (384, 99)
    assert (len(reach(tokens)), reach(tokens).argmax()) == (12, 0)
    assert [bound for bound, _ in drawn(channels, "clamp")] == list(found.clamp)
    assert [text.get_text() for text in (*channels.texts, *tokens.texts)] == [
        "channel 99",
        "token 0",
    ]


def test_what_is_refused():
    with pytest.raises(qlab.Error, match="Give the float model"):
        qlab.widgets.outliers(qlab.examples.load("digits-int8"), qlab.examples.samples().x)
    with pytest.raises(qlab.Error, match="from 0 to 1"):
        qlab.widgets.outliers(GRAPH, DATA, alpha=2)
    with pytest.raises(qlab.Error, match="There is no layer"):
        qlab.widgets.outliers(GRAPH, DATA, layer="shape_0")
    with pytest.raises(qlab.Error, match=r"qlab\.profile"):
        qlab.plot.outliers(GRAPH)
