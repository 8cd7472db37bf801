"""Screening must rank as measuring every layer does, at a linear cost, and own up to estimates."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import qlab
from qlab.analysis.compare import run, screening, sums
from qlab.analysis.compare.layer_runner import LayerRunner
from support import corpus
from support.commands import qlab_command
from support.deep_models import FAULTS, MODELS, deep_model, planted


@pytest.fixture(scope="module")
def model():
    return deep_model("gated", 30, samples=4)


@pytest.fixture(scope="module")
def screened(model):
    return qlab.compare(*model, screen=True)


@pytest.fixture
def low_threshold(monkeypatch):
    """Let the small model count as a deep one."""
    for module in (run, sums):
        monkeypatch.setattr(module, "MOST_LAYERS_UNSCREENED", 20)


def misses_of_the_estimates(monkeypatch, twin, graph, x):
    """Give, in dB, how far each layer's bare estimate is from its measured effect."""
    measured = qlab.compare(twin, graph, x, screen=False)
    monkeypatch.setattr(run, "measure_likely_layers", lambda estimates, *_: estimates)
    pairs = zip(qlab.compare(twin, graph, x, screen=True).layers, measured.layers, strict=True)
    return np.abs([a.output_sqnr - b.output_sqnr for a, b in pairs if b.output_sqnr < 100])


@pytest.mark.large
@pytest.mark.parametrize("kind", MODELS)
def test_a_planted_fault_is_found_whenever_measuring_all_layers_finds_it(kind):
    (twin, graph, x), rng, hits = deep_model(kind, 48, samples=4), np.random.default_rng(0), 0
    for fault in FAULTS:
        damaged, culprit = planted(graph, fault, rng)
        first = qlab.compare(twin, damaged, x, screen=True).ranking[0]
        hits += first.name == culprit
        if first.name != culprit:  # a mild fault may do less harm than a sound layer
            assert first == qlab.compare(twin, damaged, x, screen=False).ranking[0]
    assert hits >= len(FAULTS) / 2


@pytest.mark.large
@pytest.mark.parametrize("kind", MODELS)
def test_estimates_are_near_the_measured_effects(kind, monkeypatch):
    misses = misses_of_the_estimates(monkeypatch, *deep_model(kind, 24))
    assert np.median(misses) < 1.5
    assert misses.max() < 4


@pytest.fixture
def many_probes(monkeypatch):
    """Take most of the chance out of the estimates, so that a wrong gradient shows."""
    monkeypatch.setattr(screening, "_FEWEST_PROBES", 50)
    monkeypatch.setattr(screening, "_MOST_PROBES", 50)


@pytest.mark.large
@pytest.mark.usefixtures("many_probes")
def test_gradients_go_back_through_another_layout(monkeypatch):
    models = corpus.load("digits-float"), corpus.load("digits-qdq")
    assert misses_of_the_estimates(monkeypatch, *models, qlab.examples.samples().x[:16]).max() < 2


@pytest.mark.large
@pytest.mark.usefixtures("many_probes")
def test_gradients_go_back_through_smoothed_channels(monkeypatch):
    twin, tokens = qlab.examples.load("planted-transformer"), qlab.examples.token_samples()
    x = {name: values[:2] for name, values in tokens.calibration.items()}
    assert misses_of_the_estimates(monkeypatch, twin, qlab.quantize(twin, x), x).max() < 2


@pytest.mark.large
def test_by_default_a_deep_model_runs_each_layer_only_a_few_times(monkeypatch):
    calls, call = [], LayerRunner.__call__
    monkeypatch.setattr(LayerRunner, "__call__", lambda *given: calls.append(1) or call(*given))
    found = qlab.compare(*deep_model("classifier", 150, samples=2))
    # To measure them all would run a layer 75 times on average, and more in a deeper model.
    assert len(calls) < 30 * len(found.layers)


def test_all_that_is_not_marked_is_as_measured_in_full(model, screened):
    full = qlab.compare(*model)
    assert (screened.sqnr, screened.ranking[:3]) == (full.sqnr, full.ranking[:3])
    assert not any(layer.is_estimate for layer in (*full.layers, *screened.worst_first[:3]))
    for layer, measured in zip(screened.layers, full.layers, strict=True):
        assert (layer.own_sqnr, layer.errors) == (measured.own_sqnr, measured.errors)
        assert (layer.output_sqnr == measured.output_sqnr) != layer.is_estimate


def test_an_estimate_is_marked_in_text_and_json_and_in_the_plot(screened):
    marks = [layer.is_estimate for layer in screened.worst_first]
    note = f"{sum(marks)} of the 31 layers are only estimated"
    assert note in repr(screened)
    assert note in screened._repr_html_()
    assert ["estimated" in repr(layer) for layer in screened.worst_first] == marks
    assert [row[1].startswith("~") for row in screened.table()[1:]] == marks
    assert sum(layer["is_estimate"] for layer in screened.to_dict()["layers"]) == sum(marks) > 5

    axes = qlab.plot.ranking(screened).axes[0]
    assert ["estimated" in text.get_text() for text in axes.texts] == marks[:20]
    assert f"{sum(marks)} of 31 are estimated" in axes.get_xlabel()


@pytest.mark.large
def test_an_estimate_is_marked_in_the_report(model, screened, tmp_path):
    (twin, graph, x), count = model, sum(layer.is_estimate for layer in screened.layers)
    qlab.report(graph, path := tmp_path / "report.html", x, twin=twin, screen=True)
    assert f"{count} of the 31 layers are only estimated" in path.read_text("utf-8")
    assert path.read_text("utf-8").count(">~") == count


def test_layers_before_an_op_with_no_gradient_are_measured():
    b, rng = qlab.Builder(), np.random.default_rng(0)
    x = b.input("x", "float32", (1, 2, 2, 4))
    for _ in range(25):
        x = b.op("conv2d", x, b.constant(rng.normal(0, 0.5, (4, 1, 1, 4)), dtype="float32"))
    twin = b.build(b.op("resize_bilinear", x, b.constant([3, 3], dtype="int32")))
    data = rng.normal(size=(4, 2, 2, 4))
    graph = qlab.quantize(twin, data, bias_correction=False)
    assert not any(each.is_estimate for each in qlab.compare(twin, graph, data, screen=True).layers)


def test_an_iterator_and_an_executor_give_the_same_result(model, screened):
    twin, graph, x = model
    with ThreadPoolExecutor(2) as pool:
        found = qlab.compare(twin, graph, iter([x]), pool, screen=True)
    assert found.to_dict() == screened.to_dict()


@pytest.mark.usefixtures("low_threshold")
def test_a_metric_scores_every_layer_unless_screening_is_asked_for(model):
    compare = partial(qlab.compare, *model, metric=lambda middle, last: -np.abs(last).mean())
    assert all(layer.score is not None for layer in compare().layers)
    found = compare(screen=True)
    assert {(each.is_estimate, each.score is None) for each in found.layers} == {
        (True, True),
        (False, False),
    }
    assert "not measured" in [row[-1] for row in found.table()]


@pytest.mark.large
@pytest.mark.usefixtures("low_threshold")
def test_the_command_sets_no_status_by_an_estimate(model, tmp_path):
    paths = [tmp_path / name for name in ("float.tflite", "int8.tflite", "x.npy")]
    qlab.save(model[0], paths[0])
    qlab.save(model[1], paths[1])
    np.save(paths[2], model[2])

    def estimates(*flags):
        out = qlab_command("compare", *paths[:2], "--data", paths[2], "--json", *flags).out
        return any(layer["is_estimate"] for layer in json.loads(out)["layers"])

    assert estimates()
    assert not estimates("--no-screen")
    assert not estimates("--min-layer-sqnr", 10)


def test_screen_is_a_switch(model):
    with pytest.raises(qlab.Error, match="screen must be True, False or None"):
        qlab.compare(*model, screen="no")
