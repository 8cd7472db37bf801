"""The report in a browser that is as narrow as a phone, and printed to a PDF."""

import re

import pytest

import qlab
from qlab import QuantParams
from support import corpus
from support.jupyterlab import browser_page

pytestmark = pytest.mark.large

PHONE = {"width": 360, "height": 740}

# The labels of the graph that its box shows without being scrolled, and their heights in pixels.
LABELS_IN_VIEW = """() => {
    const heading = [...document.querySelectorAll("h2")].find(h => h.innerText == "Graph");
    heading.scrollIntoView();
    return [...document.querySelectorAll("svg text")]
        .map(text => text.getBoundingClientRect())
        .filter(box => box.width && box.top >= 0 && box.bottom <= 600)
        .map(box => ({height: box.height, inside: box.left >= 0 && box.right <= innerWidth}));
}"""


def branches():
    """Give 40 nodes with long names, in four branches. Each wastes codes, so findings fold."""
    b = qlab.Builder("a_long_name_" * 8)
    x, ends = b.input("x" * 90, "int8", (1, 2), QuantParams(1.0)), []
    for _ in range(4):
        ends.append(x)
        for _ in range(10):
            ends[-1] = b.op("add", ends[-1], x, activation="relu", quant=QuantParams(1.0))
    return b.build(ends)


@pytest.fixture(scope="module", params=["branches", "digits-qdq", "movenet_lightning_int8"])
def report(request, tmp_path_factory):
    """Give a graph, and the address of its report."""
    graph = branches() if request.param == "branches" else corpus.load(request.param)
    path = tmp_path_factory.mktemp("report") / "r.html"
    if request.param == "digits-qdq":
        qlab.report(graph, path, qlab.examples.samples().x[:8], twin=corpus.load("digits-float"))
    else:
        qlab.report(graph, path, corpus.feed(graph, corpus.varied_inputs(graph, 1)[0]))
    return graph, path.as_uri()


def test_it_reads_on_a_phone(report):
    with browser_page() as page:
        page.set_viewport_size(PHONE)
        page.goto(report[1])
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        labels = page.evaluate(LABELS_IN_VIEW)
        assert len(labels) > 5
        assert all(label["inside"] and label["height"] >= 8 for label in labels)
        scale = "image => image.getBoundingClientRect().width / image.naturalWidth"
        assert min(page.evaluate(f"[...document.images].map({scale})")) >= 0.75


def test_it_prints_whole(report):
    pdfium = pytest.importorskip("pypdfium2")
    graph, address = report
    with browser_page() as page:
        page.goto(address)
        pictures = page.locator("img").count()
        sheets = list(pdfium.PdfDocument(page.pdf(format="A4")))

    text = "\n".join(sheet.get_textpage().get_text_range() for sheet in sheets)
    findings, _, drawing, _ = re.split(r"^(?:Size|Graph|Ranges)\s*$", text, flags=re.MULTILINE)
    names = {node.name for node in graph.nodes}
    drawn = set(re.findall(r"(?<!from )(?<!to )\b\w+", drawing))
    assert len(names & drawn) == len(names)
    others = {each.node.name for first in qlab.audit(graph).findings for each in first.similar}
    assert others <= set(re.findall(r"\w+", findings))

    # A picture that a page's end cuts would be on two pages.
    kind = [pdfium.raw.FPDF_PAGEOBJ_IMAGE]
    assert sum(len(list(sheet.get_objects(kind))) for sheet in sheets) == pictures
