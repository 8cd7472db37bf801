import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure

import qlab
from qlab import QuantParams
from support import corpus


def three_adds():
    b = qlab.Builder()
    x = b.input("x", "uint8", (1,), QuantParams(1.0))
    for activation, params in (("relu", (0.02, 0)), ("relu6", (0.1, 20)), ("none", (0.05, 100))):
        x = b.op("add", x, x, activation=activation, quant=QuantParams(*params))
    return b.build(b.op("dequantize", x))


def spans(bars):
    return [(bar.get_center()[1], bar.get_x(), bar.get_x() + bar.get_width()) for bar in bars]


def test_ranges_bounds_and_waste_are_drawn_where_they_are():
    figure = qlab.plot.ranges(three_adds())
    assert isinstance(figure, Figure)
    reals, codes = figure.axes
    wasted, used, _ = reals.containers
    np.testing.assert_allclose(spans(used), [(0, 0, 5.1), (1, 0, 6), (2, -5, 7.75)], atol=1e-9)
    np.testing.assert_allclose(spans(wasted), [(1, -2, 23.5)])
    assert reals.lines[0].get_xydata().tolist() == [[0, 0], [0, 1], [6, 1]]
    np.testing.assert_allclose(spans(codes.containers[1])[1], (1, 20 / 256, 81 / 256))
    assert [text.get_text() for text in codes.texts] == [
        "relu does nothing",
        "relu6 wastes 195 of 256 codes",
        "no activation",
        "float32 output, no codes",
    ]
    assert repr(figure) == "<Figure: graph: 1 activation does nothing, 1 really clamps>"


@pytest.mark.parametrize("name", [*qlab.examples.names(), *corpus.ALL_MODELS])
def test_every_model_is_drawn_with_legible_labels(name):
    graph = corpus.load(name)
    figure = qlab.plot.ranges(graph, nodes=range(min(len(graph.nodes), 70)))
    figure.canvas.draw()
    for labels in (figure.axes[0].get_yticklabels(), figure.axes[1].texts):
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
        assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))


def test_invalid_parameters_and_opaque_nodes_are_shown():
    b = qlab.Builder()
    x = b.op("relu", b.input("x", "int8", (1,)), quant=QuantParams(0.0))
    graph = b.build(b.op("$magic$", x, output_types=["int8"], quant=QuantParams(0.5)))
    figure = qlab.plot.ranges(graph)
    assert [t.get_text() for t in figure.axes[1].texts] == ["invalid parameters", "no activation"]
    assert figure._repr_png_().startswith(b"\x89PNG")
