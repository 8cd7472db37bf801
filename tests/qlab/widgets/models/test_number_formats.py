"""The two views of number formats. What they draw is compared with oracles, and with hand work."""

import gguf
import ml_dtypes
import numpy as np
import pytest
from matplotlib.transforms import Bbox

import qlab
from qlab import widgets
from qlab.plot.kit.live import label_width
from qlab.quant import TableGrid
from support.student import row
from support.views import curve, marks, span, sweep

X = np.random.default_rng(0).normal(size=(4, 256)).astype(np.float32)
GRAPH = qlab.examples.load("digits-float")
TERNARY = qlab.NumberFormat("ternary", TableGrid((-1, 0, 1)), block=(1, 4))


def through_gguf(x, name):
    """Return the values that come back, and the bits for each."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    packed = gguf.quantize(x, kind)
    return gguf.dequantize(packed, kind), 8 * packed.size / x.size


def across(view, name, lane=0):
    """Give where each upright line of a mark stands."""
    return curve(view, name, lane)[0][::3]


def heights(view, name, lane=0):
    return marks(view, name)[lane].get_xy()[1:-2:2, 1]


def test_the_grids_follow_each_control():
    x = X.copy()
    view = widgets.format_grids(x, ["q4_0"], outlier=6)
    view.controls["format_1"].options = ["q4_0"]  # the oracle's; the next test has the others
    for settings in sweep(view):
        at, column = settings["row"], settings["column"]
        values = X[at].copy()
        values[column] += settings["outlier"] * np.sqrt(np.mean(X**2))
        decoded, _ = through_gguf(values, "q4_0")
        block = slice(column // 32 * 32, column // 32 * 32 + 32)
        scale = float(np.float16(values[block][np.abs(values[block]).argmax()] / -8))
        levels, (left, right) = np.sort(scale * np.arange(-8, 8)), view.figure.axes[0].get_xlim()

        np.testing.assert_allclose(across(view, "clamp"), levels[[0, -1]])
        np.testing.assert_allclose(across(view, "levels"), levels[np.abs(levels) <= right])
        np.testing.assert_allclose(span(view, "range"), np.clip(levels[[0, -1]], left, right))
        assert settings["zoom"] > 1 or left < levels[0] < levels[-1] < right
        kinds = {kind: curve(view, kind)[0] for kind in ("rounded", "zeroed", "clipped")}
        np.testing.assert_allclose(
            np.sort(np.hstack([*kinds.values()])), np.sort(values[block]), 1e-5
        )
        assert len(kinds["zeroed"]) == np.sum(decoded[block] == 0)
        assert len(kinds["clipped"]) == np.sum(values[block] / scale > 7.5)

        near = slice(column // 128 * 128, column // 128 * 128 + 128)
        np.testing.assert_allclose(heights(view, "errors"), abs(decoded - values)[near], atol=1e-5)
        added = heights(view, "errors") > heights(view, "errors before")
        assert set(np.arange(256)[near][added] // 32) <= {column // 32}
        assert span(view, "block") == (block.start - 0.5, block.stop - 0.5)
    assert np.array_equal(x, X)


@pytest.mark.large
def test_in_every_format_a_value_becomes_a_level_that_is_drawn():
    view = widgets.format_grids(X, "q4_0")
    for name in view.controls["format_1"].options:
        view.set(format_1=name)
        levels, pixel = across(view, "levels"), np.ptp(view.figure.axes[0].get_xlim()) / 500
        for becomes in curve(view, "rounded to")[0][1::3]:
            assert np.abs(levels - becomes).min() < pixel, name


def test_a_case_by_hand():
    # The largest, 7.5, has the exponent of the top level 6, so the scale is 1 and it is clipped.
    view = widgets.format_grids([7.5, 0.2, -2.4, 1.0], ["mxfp4", "float8_e4m3fn"])
    half = [0.5, 1, 1.5, 2, 3, 4, 6]
    assert across(view, "levels").tolist() == [*np.negative(half[::-1]), 0, *half]
    assert curve(view, "clipped to")[0][:2].tolist() == [7.5, 6]
    assert curve(view, "zeroed")[0] == pytest.approx([0.2])
    # 17 bytes for 4 values. The squares add up to 63.05, and those of the errors to 2.45.
    assert (
        row(view, "mxfp4") == "34 bits with padding, 14.1 dB, 1 clipped. This block: clamp -6 to 6"
    )
    assert {"← -448", "448 →"} <= {
        m.get_text() for m in view.figure.marks if hasattr(m, "get_text")
    }
    assert view.scene.verdict.startswith("float8_e4m3fn has the least error")


def test_the_verdict_leaves_out_the_outlier_itself():
    # The root mean square is 4, so 7 becomes 14. Steps of 2 lose 0.8 of 1.2, where 1 lost 0.2.
    values = [7, 1.2, 1.2, 1.2, np.sqrt(80 - 49 - 3 * 1.44)]
    others = np.array(values[1:])
    before, now = (np.linalg.norm(others - step * np.round(others / step)) for step in (1, 2))
    view = widgets.format_grids(values, "int4", outlier=7 / 4)
    assert view.scene.verdict.endswith(f"values is {now / before:.2f} times as large in int4.")


@pytest.mark.large
def test_the_grids_of_each_layer_start_at_its_largest_weight():
    view = widgets.format_grids(GRAPH, "int4_channel")
    for layer in view.controls["layer"].options:
        weights = GRAPH.tensors[GRAPH.node(layer).inputs[1]].data
        rows = weights.reshape(9, 12).T if "depth" in layer else weights.reshape(len(weights), -1)
        view.controls["layer"].value = layer
        assert abs(rows[view.settings["row"], view.settings["column"]]) == np.abs(rows).max()
        assert across(view, "clamp")[1] == pytest.approx(np.abs(rows).max())
        assert view.controls["column"].max == rows.shape[1] - 1


def test_each_point_is_where_an_oracle_puts_it():
    expected = {name: through_gguf(X, name) for name in ("q4_0", "q4_1", "q5_0", "q8_0")}
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"):
        expected[name] = X.astype(name).astype(np.float32), ml_dtypes.finfo(name).bits
    view = widgets.error_vs_bits(X, list(expected))
    for name, (decoded, bits) in expected.items():
        error = np.linalg.norm(decoded - X) / np.linalg.norm(X)
        np.testing.assert_allclose(curve(view, name).ravel(), [bits, error], 1e-5)
    assert row(view, "best for their bits") == (
        "float4_e2m1fn, q4_0, q4_1, q5_0, float8_e4m3fn, q8_0, bfloat16"
    )

    for settings in sweep(view):
        name = settings["chosen"]
        errors = np.abs(expected[name][0] - X)
        assert curve(view, "chosen").tolist() == curve(view, name).tolist()
        at = "at row {}, column {}".format(*np.unravel_index(errors.argmax(), X.shape))
        assert any(at in mark.get_text() for mark in view.figure.marks if hasattr(mark, "get_text"))
        is_beaten = "float8_e4m3fn does better" in view.scene.verdict
        assert is_beaten == (name == "float8_e5m2")


def test_a_points_name_stands_beside_it_and_covers_no_other():
    view = widgets.error_vs_bits(X, chosen="q8_0")
    axes, boxes = view.figure.axes[0], {}
    for label in axes.texts:
        name, (left, baseline) = label.get_text(), axes.transData.transform(label.get_position())
        boxes[name] = Bbox.from_bounds(left, baseline - 1, label_width(name), 10)
        assert boxes[name].padded(15).contains(*axes.transData.transform(curve(view, name).T[0]))
    assert {"q8_0", "bfloat16", "int6_tensor"} <= set(boxes)
    assert [box.count_overlaps(boxes.values()) for box in boxes.values()] == [1] * len(boxes)


def test_thousands_are_written_out():
    view = widgets.format_grids([[3372.0, 1, -2]], "int8_tensor")
    lane = view.figure.axes[0]
    assert {"-3,399", "3,372"} <= {label.get_text() for label in lane.texts}  # 3372 * 128 / 127
    assert "2,000" in [label.get_text() for label in lane.get_xticklabels()]


def test_a_students_format_is_in_both_views_once_it_is_registered():
    with qlab.Registry().activate():
        qlab.register(TERNARY)
        points, grids = widgets.error_vs_bits([1, 0.4, -0.6, 0]), widgets.format_grids(X, "int4")
    # A byte of codes and a float32 for four values, of which two lose 0.4.
    np.testing.assert_allclose(curve(points, "ternary").ravel(), [10, np.sqrt(0.32 / 1.52)], 1e-6)
    assert len(across(grids.set(format_1="ternary"), "levels")) == 3


@pytest.mark.parametrize("make", [widgets.format_grids, widgets.error_vs_bits])
def test_a_format_need_not_be_registered(make):
    view = make(X, [TERNARY, "int4"])
    assert "formats=[ternary, 'int4']" in view.code
    assert repr(eval(view.code, {"qlab": qlab, "values": X, "ternary": TERNARY})) == repr(view)


def test_a_format_that_cannot_hold_the_values_says_why_and_leaves_the_others():
    view = widgets.error_vs_bits([5e6, 1], ["q4_0", "int8"])
    assert view.scene.verdict == "q4_0 cannot hold these values."
    assert "as float16" in row(view, "q4_0")
    assert (len(marks(view, "q4_0")), len(marks(view, "int8"))) == (0, 1)


def test_a_large_tensor_is_sampled_unless_it_is_to_be_exact():
    x = np.random.default_rng(1).laplace(size=(300, 1024)).astype(np.float32)
    error = np.linalg.norm(through_gguf(x, "q4_0")[0] - x) / np.linalg.norm(x)
    view = widgets.error_vs_bits(x, "q4_0")
    assert "estimated from a sample" in row(view, "tensor")
    assert curve(view, "q4_0")[1] == pytest.approx(error, rel=0.02)
    assert row(view.set(exact=True), "tensor") == "300 rows of 1,024 values"
    assert curve(view, "q4_0")[1] == pytest.approx(error, rel=1e-4)


@pytest.mark.large
@pytest.mark.parametrize(
    "values", [0.0, np.zeros((3, 40)), [1e-40, 3e-42], np.ones((5, 1)), [3e38]]
)
def test_odd_values_are_drawn(values):
    formats = ["int8", "mxfp4", "bfloat16"]
    for view in (widgets.format_grids(values, formats), widgets.error_vs_bits(values, formats)):
        assert marks(view, "clamp")
        assert "nan" not in repr(view)


@pytest.mark.parametrize("make", [widgets.format_grids, widgets.error_vs_bits])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [[1, np.nan]]}, r"value at \(0, 1\) is nan"),
        ({"values": []}, "some real numbers"),
        ({"values": X, "formats": ["q4_o"]}, "Did you mean 'q4_"),
        ({"values": X, "formats": []}, "at least one"),
        ({"values": X, "layer": 0}, "Leave it out for an array"),
        ({"values": GRAPH, "layer": "add_3"}, "no layer with weights 'add_3'"),
    ],
)
def test_bad_input_is_named(make, arguments, message):
    with pytest.raises(qlab.Error, match=message):
        make(**arguments)
