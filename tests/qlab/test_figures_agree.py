"""A figure that several views share is the same in all of them, and equals a count by hand."""

import re
from html import unescape

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.analysis.info.clamps import ranges_as_run
from support import corpus

TOTALS = r"(\d+) activations? do(?:es)? nothing, (\d+) really clamps?"


@pytest.fixture
def texts_of(monkeypatch, tmp_path):
    """Give a function that collects what the plot, the explorer and the report say of a model."""
    monkeypatch.setattr("qlab.plot.kit.figure.Figure._repr_png_", lambda _: b"")  # for speed

    def collect(graph, data=None):
        profile = None if data is None else qlab.profile(graph, data)
        explorer = unescape(qlab.widgets.explorer(graph, profile, whole=False).overview.value)
        qlab.report(graph, tmp_path / "r.html", data)
        report = unescape((tmp_path / "r.html").read_text("utf-8"))
        return [qlab.plot.ranges(graph, profile).summary, explorer, report]

    return collect


def totals_in(texts):
    found = [re.findall(TOTALS, text) for text in texts]
    assert all(found)
    return {(int(idle), int(busy)) for each in found for idle, busy in each}


def audited(graph):
    findings = qlab.audit(graph).findings
    kinds = [each.kind for first in findings for each in (first, *first.similar)]
    return kinds.count("trivial-activation"), kinds.count("wasted-codes")


def qdq_model(zero_points, reshaped):
    """Give an Add and a Relu in QDQ form for each zero point. Only at -128 is the Relu idle."""
    from support.onnx_files import from_text, load_model

    lines = ["q = QuantizeLinear (x, s, z0)", "d0 = DequantizeLinear (q, s, z0)"]
    stored = {"s": np.float32(0.1), "shape": np.int64([1, 2])}
    for i, zero_point in enumerate(zero_points):
        stored[f"z{i}"] = np.int8(zero_point)
        lines += [f"a{i} = Add (d{i}, d{i})", f"r{i} = Relu (a{i})"]
        lines += [f"m{i} = Reshape (r{i}, shape)"] if reshaped else []
        lines += [f"q{i} = QuantizeLinear ({'m' if reshaped else 'r'}{i}, s, z{i})"]
        lines += [f"d{i + 1} = DequantizeLinear (q{i}, s, z{i})"]
    head = f"(float[1, 2] x) => (float[1, 2] d{len(zero_points)})"
    return load_model(from_text(head + "{" + "\n".join(lines) + "}", stored))


@pytest.mark.parametrize("reshaped", [False, True])
def test_a_qdq_model_has_the_clamps_that_its_runtime_fuses(texts_of, reshaped):
    graph = qdq_model([0, -128, -28], reshaped)
    assert totals_in(texts_of(graph, np.float32([[1, -1]]))) == {(1, 2)} == {audited(graph)}
    assert [row.verdict for row in ranges_as_run(graph) if "relu" in row.verdict] == [
        "relu wastes 128 of 256 codes",
        "relu does nothing",
        "relu wastes 100 of 256 codes",
    ]


@pytest.mark.large
def test_every_picture_of_a_long_model_has_the_same_totals(texts_of):
    b = qlab.Builder()
    x = b.input("x", "int8", (1,), QuantParams(1.0))
    for zero_point in [-128] * 198 + [0] * 5:
        x = b.op("add", x, x, activation="relu", quant=QuantParams(1.0, zero_point))
    graph = b.build(x)
    part = qlab.plot.ranges(graph, nodes=[0, "add_202"]).summary
    assert part.endswith("in all 203 nodes")
    assert totals_in([part, *texts_of(graph)]) == {(198, 5)} == {audited(graph)}


def test_an_activation_that_rescales_is_not_said_to_do_nothing(texts_of):
    b = qlab.Builder()
    x = b.input("x", "int8", (1,), QuantParams(1.0))
    for _ in range(2):
        x = b.op("relu", x, quant=QuantParams(0.5, -128))
    graph = b.build(x)
    verdicts = [row.verdict for row in ranges_as_run(graph)]
    assert verdicts == ["relu only rescales", "relu does nothing"]
    assert totals_in(texts_of(graph)) == {(1, 0)} == {audited(graph)}


@pytest.mark.large
@pytest.mark.parametrize("name", [*corpus.ALL_MODELS, "retinaface_qdq.onnx"])
def test_the_rows_of_a_real_model_add_up_to_its_audit(name):
    graph = corpus.load(name)
    rows = ranges_as_run(graph)
    assert (sum(row.is_idle for row in rows), sum(row.clamps for row in rows)) == audited(graph)


def test_no_row_clips_more_than_the_node_that_clips_most(texts_of):
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 4), QuantParams(1.0))
    outputs = [
        # 2 x is -100, 64, 128 and 128. Half of it misses 127 by one code, and the ReLU cuts -100.
        b.op("add", x, x, activation="relu", quant=QuantParams(1.0)),
        # The codes would be -200, -36, 28 and 28: a quarter is far below -128.
        b.op("add", x, x, quant=QuantParams(1.0, -100)),
        # They would be -328, 0, 128 and 128, in a range that starts at 0.
        b.op("add", x, x, quant=QuantParams(0.5, -128)),
    ]
    graph, data = b.build(outputs), np.int8([[-50, 32, 64, 64]])
    profile = qlab.profile(graph, data)
    shares = ["0% (+50% by one code)", "25%", "0% (+25% at 0, +50% by one code)"]
    assert [profile[node.name].clipping for node in graph.nodes] == shares
    assert [profile[node.name].clipped for node in graph.nodes] == [2, 1, 3]

    texts = [repr(profile), unescape(profile._repr_html_()), *texts_of(graph, data)]
    assert all("add_1 clips most, 25%" in text for text in texts)
    assert all(share in text for share in shares for text in (*texts[:2], texts[-1]))

    figure = qlab.plot.ranges(graph, profile)
    rows = [text for text in figure.axes[1].texts if "codes in use" in text.get_text()]
    assert [row.get_text() for row in rows] == [
        "0% clipped (+50% by one code: 2), 3 codes in use",
        "25% clipped, 1 of 4 values, 3 codes in use",
        "0% clipped (+25% at 0: 1, +50% by one code: 2), 3 codes in use",
    ]
    assert all(row.get_window_extent().x1 < figure.bbox.x1 for row in rows)
    assert rows[0].get_text() in repr(qlab.widgets.explorer(graph, profile))


def test_a_long_title_stays_in_the_picture():
    b = qlab.Builder("W" * 48)
    graph = b.build(b.op("relu", b.input("x", "int8", (1,), QuantParams(1.0))))
    figure = qlab.plot.ranges(graph)
    assert figure.texts[0].get_window_extent().x1 < figure.bbox.x1
