import itertools
from xml.etree import ElementTree

import pytest

import qlab
from qlab.plot.graph.diagrams import change_drawing, graph_drawing
from qlab.plot.kit import style
from support import corpus


def words_of(svg):
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def assert_tidy(drawing):
    """No boxes overlap, all lie on the paper, and every arrow runs down."""
    boxes = sorted(drawing.boxes, key=lambda box: box.top)
    for index, box in enumerate(boxes):
        assert 0 <= box.left <= drawing.width - box.width
        assert 0 <= box.top <= drawing.height - box.height
        level = itertools.takewhile(
            lambda b, bottom=box.top + box.height: b.top < bottom, boxes[index + 1 :]
        )
        assert not any(b.left < box.left + box.width and box.left < b.left + b.width for b in level)
    for arrow in drawing.arrows:
        assert [y for _, y in arrow] == sorted(y for _, y in arrow)


@pytest.mark.parametrize("name", [*qlab.examples.names(), *corpus.ALL_MODELS])
def test_every_node_and_edge_of_a_real_model_is_drawn(name):
    graph = corpus.load(name)
    assert_tidy(graph_drawing(graph))
    words = "\n".join(words_of(qlab.plot.graph_svg(graph)))
    for node in graph.nodes:
        assert node.name[-10:] in words
        assert all(graph.tensors[output].describe() in words for output in node.outputs)


def test_there_is_one_arrow_per_edge():
    # 13 nodes read 16 tensors that are no constants, and there is one output.
    assert len(graph_drawing(qlab.examples.load("digits-int8")).arrows) == 17


@pytest.mark.parametrize("reach", [1, 3, 400])
def test_a_thousand_nodes_scroll_and_stay_narrow(reach):
    b = qlab.Builder()
    names = [b.input("x", "float32", (1,))]
    for _ in range(1000):
        names.append(b.op("add", names[-1], names[max(len(names) - reach, 0)]))
    graph = b.build(names[-1])
    drawing, forms = graph_drawing(graph), graph._repr_mimebundle_()
    assert_tidy(drawing)
    assert drawing.width < 800
    assert "overflow:auto" in forms["text/html"]
    assert len(forms["image/svg+xml"]) < 1_000_000


def test_names_stay_text():
    b = qlab.Builder()
    graph = b.build(b.op("<op>&$x$\x07", b.input("<b>\x00", "int8", ()), output_types=["bool"]))
    forms = graph._repr_mimebundle_()
    assert {"<b>\\x00: int8[]", "<op>&$x$\\x07_0"} <= set(words_of(forms["image/svg+xml"]))
    assert forms["image/png"].startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["digits-int8", "digits-mixed"])
def test_unchanged_nodes_stay_where_they_were(name):
    passes = ("remove-trivial-activation", "expand-dequantize", "move-dequantization-after-relu")
    trace = qlab.transform(qlab.examples.load(name), *passes, subtract="move")
    for step, decision in enumerate(trace.decisions):
        if not decision.applied:
            continue
        drawing = change_drawing(trace.before(step), trace.after(step), decision.node)
        assert_tidy(drawing)
        half = drawing.width / 2
        nodes = [box for box in drawing.boxes if box.outline == style.INK]
        before, after = (
            {
                (round(b.left % half), b.top, b.tip)
                for b in nodes
                if b.fill == style.PAPER and b.left // half == side
            }
            for side in (0, 1)
        )
        assert before == after != set()
        assert sum(b.fill == style.CHANGE and b.left > half for b in nodes) == len(
            decision.patch.nodes
        )
