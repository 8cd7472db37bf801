"""Repeated blocks are found, and the drawing, the explorer and the report show one of them."""

import numpy as np
import pytest

import qlab
from qlab.plot.graph.repeats import repeats_to_fold

TRANSFORMER = qlab.examples.load("planted-transformer")


def residual_blocks(widths, *, odd_one=None, taps=()):
    """Each block is 5 nodes. `odd_one` is wired otherwise, and `taps` are outputs too."""
    b = qlab.Builder()
    x, outputs = b.op("abs", b.input("x", "float32", (1, 4))), []
    for index, width in enumerate(widths):
        up = b.op("matmul", x, b.constant(np.full((4, width), index, np.float32)))
        active = b.op("tanh", up)
        gated = b.op("mul", active, active if index == odd_one else up)
        x = b.op("add", x, b.op("matmul", gated, b.constant(np.ones((width, 4), np.float32))))
        outputs += [gated] * (index in taps)
    return b.build([*outputs, b.op("neg", x)])


def found(graph):
    repeats = repeats_to_fold(graph, True)
    return [(each.blocks[0][0].name, len(each.blocks), len(each.blocks[0])) for each in repeats]


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (residual_blocks([8] * 6), [("matmul_1", 6, 5)]),
        (residual_blocks([8] * 5 + [9] * 7), [("matmul_1", 5, 5), ("matmul_26", 7, 5)]),
        (residual_blocks([8, 9] * 3), [("matmul_1", 3, 10)]),
        (residual_blocks([8] * 8, odd_one=1), [("matmul_11", 6, 5)]),
        (residual_blocks(range(1, 9)), []),
        (residual_blocks([8] * 3), []),  # too few nodes to be worth a fold
        (TRANSFORMER, [("mean_9", 3, 50)]),
    ],
)
def test_the_blocks_that_are_found(graph, expected):
    assert found(graph) == expected


def test_the_drawing_folds_a_large_graph_or_when_asked():
    svg = qlab.plot.graph_svg(TRANSFORMER)
    assert ">2 more blocks like the grey one<" in svg
    assert ">100 nodes: mean_59 to add_158<" in svg
    assert [f">{node.name}<" in svg for node in TRANSFORMER.nodes[57:61]] == [1, 1, 0, 0]
    assert "more blocks" not in qlab.plot.graph_svg(TRANSFORMER, fold=False)
    small = residual_blocks([8] * 6, taps=[3])
    assert "more blocks" not in qlab.plot.graph_svg(small)
    assert qlab.plot.graph_svg(small, fold=True).count(">output<") == 2


def test_the_explorer_shows_the_block_of_the_chosen_node():
    view = qlab.widgets.explorer(residual_blocks([8] * 25))
    heights = [len(view.set(node=n).pictures()[0]) for n in ("tanh_2", "tanh_12")]
    assert heights[0] == heights[1]
    assert "3 of 25; in each, this is tanh_2, tanh_7, tanh_12," in repr(view)
    assert "120 nodes in blocks" in repr(view)
    view.set(fold=False, whole=False)
    assert len(view.pictures()[0]) > heights[0]
    assert "120 nodes" not in repr(view)
    view.close()


def test_the_report_folds_its_pictures_but_not_its_tables(tmp_path):
    qlab.report(residual_blocks([8] * 6), path := tmp_path / "report.html", fold=True)
    page = path.read_text("utf-8")
    assert page.count(">5 more blocks like the grey one<") == 2  # whole, and in parts
    assert ">tanh_12</text>" not in page
    assert ">tanh_12</td>" in page
