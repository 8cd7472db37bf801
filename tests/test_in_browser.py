"""A user's first minutes: `qlab lab`, the tour, and a slider."""

import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.jupyterlab import browser_page, command, lab_server, run_all_cells, write_notebook

pytestmark = pytest.mark.large


@contextmanager
def running(source, folder):
    """Give a page on which a notebook of one cell has run."""
    with browser_page() as page, lab_server(folder) as (address, token):
        page.goto(f"{address}?token={token}")
        page.get_by_role("heading", name="A tour of qlab").wait_for()

        write_notebook(folder / "lessons" / "slider.ipynb", source)
        command(page, "docmanager:open", path="slider.ipynb")
        run_all_cells(page)
        yield page


def drag_to_the_left_end(page, title):
    handle = page.locator(".widget-slider", has_text=title).locator(".noUi-handle")
    handle.hover()
    page.mouse.down()
    page.mouse.move(0, handle.bounding_box()["y"], steps=8)
    page.mouse.up()


def test_a_slider_changes_the_picture_and_the_verdict(tmp_path):
    source = "import qlab\nqlab.widgets.range_vs_clamp(scale=0.02, zero_point=0)"
    with running(source, tmp_path) as page:
        page.get_by_text("Remove the fused relu6? No.").wait_for()
        picture = page.locator("img.widget-image")
        before = picture.get_attribute("src")

        drag_to_the_left_end(page, "zero point")
        page.get_by_text("Remove the fused relu6? Yes.").wait_for()
        page.locator(f'img.widget-image:not([src="{before}"])').wait_for()

        # A range stays where it is when the type changes.
        page.get_by_role("button", name="clamps", exact=True).click()
        menu = page.locator(".widget-dropdown", has_text="type").locator("select")
        for dtype, zero_point in (("uint8", 128), ("int8", 0)):
            menu.select_option(label=dtype)
            page.get_by_text(f"dtype='{dtype}', scale=0.05, zero_point={zero_point},").wait_for()

        # The browser must not snap a preset's exact scale to the slider's steps.
        page.get_by_role("button", name="[0, 6] in a file").click()
        page.get_by_text("The integer test says yes.").wait_for()
        page.locator(".widget-dropdown", has_text="activation").locator("select").select_option(
            label="relu"
        )
        page.get_by_text("scale=0.0235294122248888, zero_point=-128, activation='relu',").wait_for()


WHAT_IF = """
import qlab

b = qlab.Builder()
x = b.input("$a$ <b>x", "float32", (1,))
for _ in range(30):
    x = b.op("neg", x)
display(b.build(x))

images = qlab.examples.samples().x[:8]
qlab.widgets.what_if(qlab.examples.load("digits-int8"), images)
"""


def test_choosing_a_layer_changes_no_range_and_a_long_graph_keeps_its_names(tmp_path):
    with running(WHAT_IF, tmp_path) as page:
        menu = page.locator(".widget-dropdown", has_text="layer").locator("select")
        for layer in ("fully_connected_11", "conv2d_0", "conv2d_7", "depthwise_conv2d_1"):
            menu.select_option(label=layer)
            page.get_by_text(f"layer='{layer}', changes={{}})").wait_for()

        # The kernel hears of this drag after all else that the browser has sent.
        drag_to_the_left_end(page, "min")
        line = page.get_by_text("changes={'depthwise_conv2d_1': {'low': -")
        assert line.inner_text().count(":") == 2

        assert page.locator("svg text", has_text="$a$ <b>x: float32[1]").count() == 1


IN_A_TERMINAL = """async line => {
    const terminal = await jupyterapp.serviceManager.terminals.startNew();
    const closed = new Promise(resolve => terminal.disposed.connect(() => resolve()));
    terminal.send({type: "stdin", content: [line + "; exit\\r"]});
    await closed;
}"""

LONG_WORK = """
import qlab

qlab.support.progress._QUIET_SECONDS = 0
unfinished = qlab.progress("Pondering", 2, " steps")
unfinished.__enter__()(1)
"""


def test_a_terminal_finds_qlab_and_a_person_sees_a_progress_bar(tmp_path):
    with running(LONG_WORK, tmp_path) as page:
        page.locator(".widget-html", has_text="Pondering").wait_for()
        page.evaluate(IN_A_TERMINAL, "command -v qlab > found")
    found = (tmp_path / "lessons" / "found").read_text().strip()
    assert Path(found) == Path(sysconfig.get_path("scripts"), "qlab")
