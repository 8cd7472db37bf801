"""The explorer's rows, which are HTML."""

import re

import pytest

import qlab
from qlab.widgets.models import explorer, range_rows

GRAPH, X = qlab.examples.load("digits-int8"), qlab.examples.samples().x[:4]


def chain(nodes):
    b = qlab.Builder()
    x = b.input("x", "int8", (1,), qlab.QuantParams(0.1))
    for _ in range(nodes):
        x = b.op("relu", x)
    return b.build(x)


def rows(view):
    """Give each row's HTML by its node's name."""
    return dict(
        re.findall(r'<div class="q-row"><span>(.*?)</span>(.*?)</div>', view.overview.value)
    )


def marked(view):
    return list(rows(view))[int(re.search(r"nth-child\((\d+)\)", view.marker.value)[1]) - 1]


def bars(row, kind):
    """Give the left and the right end of each bar of a kind, in percent of its axis."""
    found = re.findall(rf'class="{kind}" style="left:(.*?)%;width:(.*?)%"', row)
    return [(float(left), float(left) + float(width)) for left, width in found]


def test_choosing_a_node_draws_no_row_again(monkeypatch):
    view = qlab.widgets.explorer(chain(210), fold=False)
    monkeypatch.delattr(range_rows.RangeRows, "page")
    monkeypatch.delattr(explorer, "draw_ranges")
    assert [marked(view.set(node=index)) for index in (205, 3)] == ["relu_205", "relu_3"]


def test_a_long_graph_comes_in_pages(monkeypatch):
    monkeypatch.setattr(explorer, "_MOST_ROWS", 20)
    view = qlab.widgets.explorer(chain(45), node=44, whole=True)
    assert (marked(view), len(rows(view))) == ("relu_44", 5)
    assert (marked(view.set(node=25)), len(rows(view))) == ("relu_25", 20)
    assert (marked(view.set(whole=False)), len(rows(view))) == ("relu_25", 14)


def test_bars_stand_where_the_ticks_say():
    view = qlab.widgets.explorer(chain(1))
    ticks = re.findall(r'<span style="left:([\d.]+)%">([-\d.]+)</span>', view.overview.value)
    places = {float(value): float(place) for place, value in ticks}
    zero, unit = places[0], (places[max(places)] - places[0]) / max(places)
    # The codes stand for -12.8 to 12.7, and the ReLU wastes their lower half.
    (waste, _), (used, codes) = (bars(rows(view)["relu_0"], k) for k in ("q-waste", "q-range"))
    assert waste == pytest.approx((zero - 12.8 * unit, zero + 12.7 * unit), abs=0.2)
    assert used == pytest.approx((zero, zero + 12.7 * unit), abs=0.2)
    assert codes == (50, 100)


def test_a_profile_shows_what_each_node_clips():
    profile = qlab.profile(GRAPH, X * 2)
    shown = rows(qlab.widgets.explorer(GRAPH, profile))
    assert all(profile[name].verdict in row for name, row in shown.items())
    drawn = {name for name, row in shown.items() if 'class="q-clipped"' in row}
    assert {name for name in shown if profile[name].harm} <= drawn < set(shown)
