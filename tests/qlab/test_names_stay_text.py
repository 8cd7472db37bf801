"""A name from a file is shown as typed, and never acts as markup, code or a formula."""

import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import qlab
from support.commands import qlab_command

X = np.linspace(0, 1, 8).reshape(4, 2)
NAMES = ['<b id="x">&amp;\'', r"$\frac{$ $", "=1+1", "a\x1b[2J\x07\r\n\x00b", "*/ ??/ /*\\"]


def as_shown(name):
    return name.encode("unicode_escape").decode() if "\x1b" in name else name


@pytest.fixture(params=NAMES, ids=range(len(NAMES)))
def name(request):
    """Give a name that the model, its input, an op and so a node all have."""
    name = request.param
    with qlab.register(qlab.op(name)(lambda site, x: qlab.plan_over_reals(site, np.sqrt, x))):
        yield name


@pytest.fixture
def twin(name):
    b = qlab.Builder(name)
    return b.build(b.op(name, b.input(name, "float32", (1, 2)), name=f"{name}!"))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.ids = "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.ids += [value for key, value in attrs if key == "id"]

    def handle_data(self, data):
        self.text += data


def test_text_html_and_svg(name, twin, tmp_path):
    graph = qlab.quantize(twin, X)
    trace = qlab.transform(twin, "to-integer", data=X)
    rule = qlab.AuditRule("k", lambda graph: [qlab.Finding(graph.nodes[0], name)])
    results = [qlab.run(graph, X), trace, qlab.explain(graph, X), qlab.profile(graph, X)]
    results += [
        qlab.compare(twin, graph, X),
        qlab.audit(graph, rule),
        qlab.diff(graph, X, qlab.Arithmetic("chip", "", {name: qlab.Rounding(mode="floor")})),
    ]
    views = [qlab.widgets.explorer(graph), qlab.widgets.stepper(trace)]
    for result in [*results, *views, graph]:
        assert as_shown(name) in repr(result)
        assert not re.search("[\x00\x07\x1b\r]", repr(result))

    qlab.report(graph, tmp_path / "r.html", X, twin=twin)
    pages = [r._repr_html_() for r in results if hasattr(r, "_repr_html_")]
    pages += [view.words.value for view in views] + [(tmp_path / "r.html").read_text("utf-8")]
    for page in map(Page, pages):
        assert as_shown(name) in page.text
        assert "x" not in page.ids
    assert as_shown(name) in "".join(ElementTree.fromstring(qlab.plot.graph_svg(graph)).itertext())


def test_figures(name, twin):
    graph = qlab.quantize(twin, X)
    for figure in (
        qlab.plot.ranges(graph, qlab.profile(graph, X)),
        qlab.plot.ranking(qlab.compare(twin, graph, X)),
        qlab.plot.growth(qlab.diff(graph, X, "xnnpack")),
    ):
        figure.pixels()  # a broken formula would raise here
        labels = [
            t
            for t in figure.findobj(lambda a: hasattr(a, "get_parse_math"))
            if as_shown(name)[:8] in t.get_text()
        ]
        assert labels
        assert not any(label.get_parse_math() for label in labels)
    assert graph._repr_mimebundle_()["image/png"]


def test_a_c_header_compiles(twin, tmp_path):
    if (compiler := shutil.which("cc")) is None:
        pytest.skip("there is no C compiler")
    qlab.explain(qlab.quantize(twin, X), X).export(tmp_path / "case.h")
    (tmp_path / "main.c").write_text(
        '#include "case.h"\nint main(void) { return qlab_expected; }\n'
    )
    subprocess.run([compiler, "-std=c99", "-fsyntax-only", tmp_path / "main.c"], check=True)


def test_csv_and_the_terminal(name, twin, tmp_path):
    qlab.save(twin, model := tmp_path / "m.tflite")
    np.save(tmp_path / "x.npy", X)
    outcome = qlab_command("run", model, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.csv")
    assert as_shown(name) in outcome.out
    _, first, *others = csv.reader((tmp_path / "y.csv").read_text("utf-8").splitlines())
    assert first == ["'" * name.startswith("=") + f"{as_shown(name)}!", "0 0", "0.0"]
    assert len(others) == 7
    assert as_shown(name) in qlab_command("run", model).err.replace("\\'", "'").replace(
        "\\\\", "\\"
    )
