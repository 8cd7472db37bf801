"""A table that is cut short keeps the row that its headline names."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.plot.figures.ranges import draw_ranges

X = np.int8([[100, -100]])


def chain(scales):
    """Give one requantize for each scale, after an input whose scale is 1."""
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 2), QuantParams(1.0))
    for scale in scales:
        x = b.op("quantize", x, quant=QuantParams(scale), dtype="int8")
    return b.build(x)


CLIPS_LATE = chain([1.0] * 50 + [0.25] * 10)  # 100 would need the code 400 at quantize_50


def rows_of(result):
    """Give the table, without its headline, as text and as HTML."""
    return repr(result).partition("\n")[2], result._repr_html_().partition("<table>")[2]


def test_a_profile_shows_the_node_that_clips_most():
    profile = qlab.profile(CLIPS_LATE, X)
    assert "quantize_50 clips most" in profile.summary
    assert all("quantize_50" in rows for rows in rows_of(profile))
    assert "(9 more)" in repr(profile)


def test_a_picture_has_the_row_that_its_title_names(monkeypatch):
    profile, figures = qlab.profile(CLIPS_LATE, X), []
    title = qlab.plot.ranges(CLIPS_LATE, profile, nodes=range(3)).summary
    assert title.endswith("no clipping to worry about here")

    def noted(*arguments):
        figures.append(draw_ranges(*arguments))
        return figures[-1]

    monkeypatch.setattr("qlab.widgets.models.explorer.draw_ranges", noted)
    view = qlab.widgets.explorer(CLIPS_LATE, profile, whole=False)
    title, rows = view.overview.value.split('class="q-rows"')
    assert "quantize_50 clips most" in title
    assert "<span>quantize_50</span>" in rows
    view.pictures()
    assert "quantize_50 clips most" in figures[0].summary
    assert figures[0].axes[0].get_yticklabels()[-1].get_text() == "quantize_50"


def test_a_diff_shows_the_first_node_with_an_error_of_its_own():
    graph = chain([1.0] * 60)
    dump = {node.name: X + 1 + (place >= 30) for place, node in enumerate(graph.nodes)}
    diff = qlab.diff(graph, X, {"x": X + 1, **dump})
    assert diff.explanation.node.name == "quantize_30"
    text = repr(diff).split("\n\n")[1]
    for table in (text, rows_of(diff)[1].partition("</table>")[0]):
        assert all(f"quantize_{place}" in table for place in (0, 30, 59))


@pytest.mark.parametrize("rare", ["applied", "declined"])
def test_a_trace_shows_each_outcome_that_it_counts(rare):
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 2), QuantParams(0.01, -128))
    # From 0 to 2.55, relu6 does nothing. From 0 to 25.5, it clamps.
    usual, last = (0.1, 0.01) if rare == "applied" else (0.01, 0.1)
    for scale in [usual] * 50 + [last]:
        x = b.op("add", x, x, quant=QuantParams(scale, -128), activation="relu6")
    trace = qlab.transform(b.build(x), "remove-trivial-activation")
    assert f" 1 {rare}" in trace.summary
    assert all("add_50" in rows for rows in rows_of(trace))


def test_a_comparison_shows_the_layer_that_its_verdict_points_to():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 2, 2, 1), QuantParams(1.0))
    for _ in range(12):
        x = b.op("add", x, x, quant=QuantParams(1.0))
    graph = b.build(b.op("reshape", x, new_shape=(1, 4)))
    layers = [
        qlab.LayerError(node, "", "", 0, 0, 10 + place, {"activation rounding": 1})
        for place, node in enumerate([graph.nodes[-1], *graph.nodes[:-1]])
    ]
    comparison = qlab.Comparison(graph, 1, tuple(layers), 5)
    assert "keeps the range of add_11" in comparison.verdict
    assert repr(comparison).splitlines()[-1].startswith("add_11")
    assert "add_11" in rows_of(comparison)[1]
