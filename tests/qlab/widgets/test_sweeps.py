"""Each control goes to both ends, and what is plotted is compared with the formula by hand."""

import math

import numpy as np
import pytest

import qlab
from qlab import widgets
from support import corpus
from support.views import curve, marks, span, sweep

BOUNDS = {"relu": (0, math.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1)}
INT8 = np.arange(-128, 128)


def away(x):
    return np.sign(x) * np.floor(np.abs(x) + 0.5)


def is_impossible(view):
    return "This setting is impossible" in view.words.value and not view.figure.marks


@pytest.mark.parametrize(
    "start", [{}, {"scale": 0.02, "zero_point": -128, "test": "real"}, {"low": 0, "high": 5}]
)
def test_range_vs_clamp(start):
    view, verdicts = widgets.range_vs_clamp(**start), set()
    for settings in sweep(view):
        info, (floor, ceiling) = np.iinfo(settings["dtype"]), BOUNDS[settings["activation"]]
        if "low" in settings:
            if not settings["low"] <= 0 <= settings["high"] != settings["low"]:
                assert is_impossible(view)
                continue
            scale = (settings["high"] - settings["low"]) / (info.max - info.min)
            zero = away(info.min - settings["low"] / scale)
        else:
            scale, zero = settings["scale"], settings["zero_point"]
        whole = (info.min - zero) * scale, (info.max - zero) * scale
        first, last = np.clip(zero + away(np.array([floor, ceiling]) / scale), info.min, info.max)
        np.testing.assert_allclose(span(view, "range"), whole, atol=1e-9)
        np.testing.assert_allclose(
            span(view, "used"), [(first - zero) * scale, (last - zero) * scale], atol=1e-9
        )
        assert curve(view, "bounds")[0].tolist() == [b for b in (floor, ceiling) if b < math.inf]
        assert view.figure.axes[2].get_xlim()[1] == pytest.approx(2.5 / settings["zoom"])

        by_codes = (first, last) == (info.min, info.max)
        goes = floor <= whole[0] and whole[1] <= ceiling if settings["test"] == "real" else by_codes
        assert ("? Yes." in view.words.value) == goes
        assert f"{info.max - info.min - int(last - first):,} of" in view.words.value
        verdicts.add(goes)
    assert False in verdicts


@pytest.mark.parametrize(
    ("preset", "verdict", "bound_in_steps"),
    [
        ("[0, 6] in float64", "Yes.", 0),
        ("[0, 6] in a file", "No. The integer test says yes.", -4.99e-6),
        ("the tests disagree", "No. The integer test says yes.", 255 * 6 / 6.01 - 255),
        ("just too wide", "No.", 255 * 6 / 6.02 - 255),
    ],
)
def test_the_zoom_shows_the_band_where_the_tests_disagree(preset, verdict, bound_in_steps):
    view = widgets.range_vs_clamp(dtype="int16", low=-1, high=1)
    next(b for b in view.children[1].children if b.description == preset).click()
    assert view.scene.verdict == f"Remove the fused relu6? {verdict}"
    ((bound,), _), upper_end = curve(view, "bounds", 2), view.figure.axes[2]
    assert bound == pytest.approx(bound_in_steps, rel=0.01)
    pixels = abs(bound) / np.ptp(upper_end.get_xlim()) * upper_end.bbox.width
    assert bound == 0 or pixels > 20


def test_another_type_keeps_the_range():
    view = widgets.range_vs_clamp(scale=0.05, zero_point=-28).set(dtype="int16")
    np.testing.assert_allclose(span(view, "range"), (-5, 7.75))


@pytest.mark.parametrize("start", [{}, {"low": 0.0, "bits": 4}, {"symmetric": True}])
def test_quantizer(start):
    view = widgets.quantizer(**start)
    rounders = {
        "half-away": away,
        "half-even": np.rint,
        "half-up": lambda x: np.floor(x + 0.5),
        "floor": np.floor,
        "toward-zero": np.trunc,
    }
    for settings in sweep(view):
        low, high, top = settings["low"], settings["high"], 2 ** (settings["bits"] - 1) - 1
        if low == high:
            assert is_impossible(view)
            continue
        scale = max(-low, high) / top if settings["symmetric"] else (high - low) / (2 * top + 1)
        zero = 0 if settings["symmetric"] else away(-top - 1 - low / scale)
        x, y = curve(view, "staircase")
        steps = rounders[settings["rounding"]](np.float64(np.float32(x) / np.float32(scale)))
        np.testing.assert_allclose(y, scale * np.clip(steps, -top - 1 - zero, top - zero), 1e-6)
        np.testing.assert_allclose(curve(view, "error")[1], y - x, atol=1e-6)


def test_the_two_errors_on_flat_data():
    # Half of [-4, 4] lies in [0, 4], with steps of 4/15. The other half is clipped to 0.
    view = widgets.quantizer(low=0, high=4, bits=4, distribution="flat")
    assert span(view, "rounding")[1] == pytest.approx(4 / 15 / math.sqrt(12 * 2), rel=1e-3)
    assert span(view, "clipping")[1] == pytest.approx(4 / math.sqrt(3 * 2), rel=1e-3)


@pytest.mark.parametrize("data", [[0.0], [1e-9, 3e-9], [-5e6, -1.0]])
def test_quantizer_on_odd_data(data):
    view = widgets.quantizer(data)
    assert all(is_impossible(view) or marks(view, "data") for _ in sweep(view))


def test_dequantizer():
    view = widgets.dequantizer(wrap=True)
    for settings in sweep(view):
        scale, zero, code = settings["scale"], settings["zero_point"], settings["code"]
        np.testing.assert_allclose(curve(view, "kernel")[1], scale * (INT8 - zero), 1e-6)
        np.testing.assert_allclose(curve(view, "chosen"), [[code], [scale * (code - zero)]], 1e-6)
        if settings["wrap"]:
            wrapped = (INT8 - zero + 128) % 256 - 128
            np.testing.assert_allclose(curve(view, "wrapped")[1], scale * wrapped, 1e-6)


@pytest.mark.parametrize("start", [{"low": -3, "high": 10}, {"low": 1, "high": 7}])
def test_minmax_relu(start):
    view = widgets.minmax_relu(**start)
    for settings in sweep(view):
        low, high = settings["low"], settings["high"]
        if low > high:
            assert is_impossible(view)
            continue
        k = 256 / ((high - low) * (256 / 255))
        bounds = np.clip(away(np.array(BOUNDS[settings["activation"]]) * k) - away(low * k), 0, 255)
        assert curve(view, "min/max")[1].tolist() == np.clip(np.arange(256), *bounds).tolist()
        assert span(view, "range") == (low, high)
        assert bool(marks(view, "zero point")) == (low <= 0 <= high)


@pytest.mark.parametrize(
    ("preset", "codes"),
    [("misses 0", "0 to 127"), ("above 6", "0 to 0"), ("below 0", "255 to 255")],
)
def test_ranges_that_miss_a_bound(preset, codes):
    view = widgets.minmax_relu()
    assert f"codes {codes} through" in view.set(**view.presets[preset]).words.value
    assert "the range misses" in view.words.value


def test_where_the_conventions_part():
    view = widgets.minmax_relu()
    assert not marks(view, "parting")
    view.set(**view.presets["the conventions part"])
    assert (curve(view, "min/max")[1][0], curve(view, "zero point")[1][0]) == (127, 128)
    assert marks(view, "parting")


@pytest.mark.parametrize("zero_point", [0, 20])
def test_dequantization_past_relu(zero_point):
    view = widgets.dequantization_past_relu(zero_point=zero_point)
    for settings in sweep(view):
        scales, steps = [settings[f"scale_{i}"] for i in range(3)], INT8 - settings["zero_point"]
        for channel, scale in enumerate(scales):
            original, moved = (curve(view, name, channel)[1] for name in ("original", "moved"))
            np.testing.assert_allclose(original, np.maximum(scale * steps, 0), 1e-6)
            np.testing.assert_allclose(moved, scale * np.maximum(steps, 0), 1e-6)
        blocked = settings["subtract"] == "decline" and settings["zero_point"] != 0
        assert ("? Yes." in view.words.value) == (min(scales) >= 0 and not blocked)


@pytest.mark.parametrize("name", ["digits-int8", "digits-float", "digits-mixed"])
def test_explorer(name):
    graph = qlab.examples.load(name)
    view, markers = widgets.explorer(qlab.examples.path(name)), set()
    for settings in sweep(view):
        node = graph.node(settings["node"])
        markers.add(view.marker.value)
        assert graph.tensors[node.outputs[0]].describe() in view.words.value
        assert (view.scene.decision is None) == (node.attrs.get("activation", "none") == "none")
        weights = graph.tensors[node.inputs[1]] if "conv" in node.op or "conn" in node.op else None
        if weights is None or weights.data is None:
            assert view.picture.layout.display == "none"
            continue
        rows = np.moveaxis(weights.data, 3 if "depthwise" in node.op else 0, 0)
        scales = np.broadcast_to(weights.quant.scale if weights.quant else 1, len(rows))
        bars = [path.vertices[:, 1] for path in marks(view, "weights")[0].get_paths()]
        expected = [(row.min() * s, row.max() * s) for row, s in zip(rows, scales, strict=True)]
        np.testing.assert_allclose([(bar.min(), bar.max()) for bar in bars], expected, 1e-6)
    assert len(markers) == len(graph.nodes)


@pytest.mark.parametrize(
    "name", ["audio_preprocessor_custom_ops", "mnist_lstm_int8", "mlperf_vww_int8"]
)
def test_explorer_on_odd_models(name):
    view = widgets.explorer(corpus.load(name))
    assert all(view.scene.verdict.startswith(settings["node"]) for settings in sweep(view))


def test_fixed_point():
    view = widgets.fixed_point(accumulator=5, multiplier=0.25)
    # The accumulators 4, 5, 6 and 7 give 1, 2, 2 and 2.
    assert curve(view, "errors")[1][15:19].tolist() == [0, 0.75, 0.5, 0.25]
    for settings in sweep(view.set(rule="real")):
        products = (settings["accumulator"] + np.arange(-16, 17)) * settings["multiplier"]
        results = curve(view, "errors")[1] + products
        np.testing.assert_allclose(results, np.rint(results), atol=1e-9)
        assert f"gives {round(results[16])}." in view.words.value
        if settings["rule"] == "real":
            np.testing.assert_allclose(results, away(products), atol=1e-9)


@pytest.mark.parametrize("name", ["digits-int8", "digits-mixed"])
def test_explainer(name):
    graph, x = qlab.examples.load(name), qlab.examples.samples().x[0]
    view = widgets.explainer(graph, x)
    for settings in sweep(view):
        tensor = graph.node(settings["node"]).outputs[0]
        values = qlab.run(graph, x, arithmetic=settings["arithmetic"], keep=[tensor])[tensor]
        index = tuple(settings.get(f"axis_{axis}", 0) for axis in range(values.ndim))
        plane, cell = marks(view, "plane")[0].get_array(), marks(view, "cell")[0]
        row, column = np.rint(np.multiply(cell.get_xy()[::-1], plane.shape)).astype(int)
        assert plane[row, column] == values[index]
        assert f"{list(index)} is {values[index].item():.9g}" in view.words.value


@pytest.mark.parametrize(
    "start", [{"low": 0, "high": 0.5}, {"low": -500, "high": 500, "bits": 2, "rounding": "floor"}]
)
def test_the_quantizers_axes_hold_large_errors(start):
    view = widgets.quantizer(distribution="flat", **start)
    stairs, _, totals = view.figure.axes
    assert 1 < max(span(view, name)[1] for name in ("rounding", "clipping")) < totals.get_xlim()[1]
    assert np.abs(curve(view, "staircase")[1]).max() <= stairs.get_ylim()[1]


def test_fixed_point_draws_a_large_error_as_it_is():
    # float32 has steps of 128 here.
    view = widgets.fixed_point(accumulator=2**30 + 40, multiplier=1, rule="float32")
    assert curve(view, "chosen")[1].tolist() == [-40]
    assert view.figure.axes[0].get_ylim()[0] < -56


@pytest.mark.parametrize("zoom", 10.0 ** np.arange(7))
def test_the_zoomed_ends_have_ticks_that_stand_alone(zoom):
    figure = widgets.range_vs_clamp(zoom=zoom).figure
    assert figure.axes[1].xaxis.get_offset_text().get_text() == ""
