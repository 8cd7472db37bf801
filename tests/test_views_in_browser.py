"""The live views in a plain JupyterLab, in a window of 1,024 pixels with its side bar open."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from itertools import count

import pytest

from support.jupyterlab import browser_page, command, lab_server, run_all_cells, write_notebook

pytestmark = pytest.mark.large

SETUP = """
import qlab
from qlab import widgets

graph, twin = qlab.examples.load("digits-int8"), qlab.examples.load("digits-float")
images = qlab.examples.samples().x[:8]
"""
LANGUAGE = """
llama = qlab.examples.load("shakespeare")
small = qlab.quantize(llama, None, weights="q4_0", weight_rounding="nearest")
comparison = qlab.compare(llama, small, qlab.examples.text()[:100])
"""
SESSION = "jupyterapp.shell.currentWidget.sessionContext"
_numbers = count()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Give a page with JupyterLab, and its folder."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "lessons").mkdir()
    # Else JupyterLab leaves the cells that are off the screen empty.
    settings = folder / "JUPYTERLAB_SETTINGS/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    with browser_page() as page, lab_server(folder, through_qlab=False) as (address, token):
        page.set_viewport_size({"width": 1024, "height": 1400})
        page.goto(f"{address}?token={token}")
        wait_for_the_app(page)
        yield page, folder / "lessons"


def wait_for_the_app(page):
    page.wait_for_function("window.jupyterapp")
    page.evaluate("jupyterapp.restored.then(() => 0)")


@contextmanager
def opened(lab, path):
    page, _ = lab
    command(page, "docmanager:open", path=path.name)
    try:
        yield page
    finally:
        page.evaluate(f"{SESSION}.shutdown()")
        page.evaluate("jupyterapp.shell.currentWidget.dispose()")


@contextmanager
def running(lab, *cells):
    """Give the page, with a notebook that has run these cells."""
    write_notebook(path := lab[1] / f"{next(_numbers)}.ipynb", SETUP, *cells)
    with opened(lab, path) as page:
        run_all_cells(page)
        assert page.locator(".jp-RenderedText", has_text="Traceback").all_inner_texts() == []
        yield page


def control(page, title):
    """Give the row of the control with this title."""
    return page.locator(
        ".widget-inline-hbox:not(.widget-html):visible", has=page.get_by_text(title, exact=True)
    )


def words(page, text):
    return page.locator(".widget-html:visible", has_text=text)


def find(page, name):
    box = control(page, "find").locator("input")
    box.fill(name)
    box.press("Enter")


# Work survives

DEAD_OUTPUTS = """() => [...document.querySelectorAll(".jp-OutputArea-output")].filter(
    output => /model not found|Loading widget/.test(output.textContent))"""
LOADED = "image => image.complete && image.naturalWidth > 0"


def saved_pictures(page, views):
    """Wait until JupyterLab has given up on each view, and give the pictures that it shows."""
    page.wait_for_function(f"({DEAD_OUTPUTS})().length >= {views}")
    assert not page.evaluate(f"({DEAD_OUTPUTS})().some(output => output.checkVisibility())")
    pictures = page.locator("img[alt*='qlab.widgets.']:visible")
    assert [picture.evaluate(LOADED) for picture in pictures.all()] == [True] * views
    return [picture.get_attribute("alt") for picture in pictures.all()]


def test_a_lesson_shows_its_pictures_after_a_restart_and_with_no_kernel(lab):
    subprocess.run(
        [sys.executable, "-m", "qlab", "lab", ".", "--copy-only"], cwd=lab[1], check=True
    )
    path = next(lab[1].glob("04-*"))
    cells = json.loads(path.read_bytes())["cells"]
    views = sum("qlab.widgets." in "".join(c["source"]) for c in cells if c["cell_type"] == "code")
    with opened(lab, path) as page:
        run_all_cells(page)
        words(page, "qlab.widgets.").nth(views - 1).wait_for()
        assert page.locator("img[alt*='qlab.widgets.']:visible").count() == 0

        page.get_by_role("button", name="does nothing").first.click()
        words(page, "scale=0.02,").wait_for()
        # The picture to be saved follows the controls once they rest.
        page.locator("img[alt*='scale=0.02,']").wait_for(state="attached")
        command(page, "docmanager:save")
        page.evaluate(f"{SESSION}.restartKernel()")
        page.reload()
        wait_for_the_app(page)
        command(page, "docmanager:open", path=path.name)
        page.get_by_text("model not found").first.wait_for(state="attached")
        assert "scale=0.02," in saved_pictures(page, views)[0]

    (copy := lab[1] / "no kernel.ipynb").write_bytes(path.read_bytes())
    no_kernel = {"shouldStart": False, "shouldReuse": False}
    command(page, "docmanager:open", path=copy.name, kernelPreference=no_kernel)
    try:
        assert len(saved_pictures(page, views)) == views
        assert page.evaluate(f"{SESSION}.hasNoKernel")
    finally:
        page.evaluate("jupyterapp.shell.currentWidget.dispose()")


# The model stops at its third node for as long as the file "wait" is there.
GATE = """
import os, sys, time

sys.modules[qlab.progress.__module__]._QUIET_SECONDS = 0
program = sys.modules[type(qlab.prepare(graph)._program).__module__]
run_step = program._run_step

def gated(step, *arguments):
    if step.node.name == "conv2d_2" and os.path.exists("wait"):
        open("waiting", "w").close()
        while os.path.exists("wait"):
            time.sleep(0.02)
    run_step(step, *arguments)

program._run_step = gated
"""


@contextmanager
def held_up(lab, start):
    """Call `start`, and hold the run that it starts for the length of a `with` block."""
    page, folder = lab
    (folder / "wait").touch()
    try:
        start()
        while not (folder / "waiting").exists():
            page.wait_for_timeout(20)
        yield
    finally:
        (folder / "wait").unlink()
        (folder / "waiting").unlink(missing_ok=True)


def test_an_interrupted_what_if_says_so_and_shows_no_score(lab):
    with running(lab, GATE, "widgets.what_if(graph, images, twin=twin)") as page:
        before = words(page, "The model is at").locator("b").inner_text()
        with held_up(
            lab, lambda: control(page, "weight bits").locator(".noUi-handle").press("Home")
        ):
            page.locator(".widget-hprogress:visible", has_text="Running").wait_for()
            words(page, "Working on this setting").wait_for()
            command(page, "notebook:interrupt-kernel")
            assert "dB" not in words(page, "was interrupted").inner_text()
        assert page.locator(".widget-hprogress:visible").count() == 0

        page.get_by_role("button", name="try again").click()
        assert words(page, "The model is at").locator("b").inner_text() != before


def test_long_work_shows_one_bar_and_leaves_none_to_be_saved(lab):
    trace = 'qlab.transform(graph, "remove-trivial-activation")'
    calls = {
        "Running": "qlab.run(graph, images)",
        "Comparing": "qlab.diff(graph, images)",
        "Verifying": f"qlab.verify({trace}, images)",
    }
    with running(lab, GATE, *calls.values()) as page:
        for index, title in enumerate(calls, start=2):
            page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
            start = "void jupyterapp.commands.execute('notebook:run-cell')"
            with held_up(lab, lambda start=start: page.evaluate(start)):
                words(page, title).wait_for()
                assert page.locator(".widget-hprogress:visible").count() == 1
            page.wait_for_function(f"{SESSION}.kernelDisplayStatus == 'idle'")
        saved = page.evaluate("jupyterapp.shell.currentWidget.model.toString()")
        assert "widget-view" not in saved


# Views for real models

LONG_GRAPH = """
b = qlab.Builder()
x = b.input("x", "int8", (1,), qlab.QuantParams(0.1))
for _ in range(120):
    x = b.op("relu", x)
widgets.explorer(b.build(x), fold=False)
"""
MARKER_IS_IN_VIEW = """() => {
    const marker = [...document.querySelectorAll(".q-rows > *")].find(
        row => getComputedStyle(row).animationName == "qlab-snap");
    const [row, box] = [marker, marker.closest(".q-scroll")].map(
        each => each.getBoundingClientRect());
    return box.top <= row.top && row.bottom <= box.bottom;
}"""


def test_the_plot_follows_a_node_that_is_found_by_its_tensors_name(lab):
    with running(lab, LONG_GRAPH) as page:
        page.locator(".widget-dropdown select").select_option(label="relu_60")
        words(page, "node='relu_60'").wait_for()
        page.wait_for_function(MARKER_IS_IN_VIEW)
        find(page, "T101")
        words(page, "node='relu_100'").wait_for()
        page.wait_for_function(MARKER_IS_IN_VIEW)

        # The reader can still scroll away.
        page.wait_for_function(
            "document.getAnimations().every(a => a.animationName != 'qlab-snap')"
        )
        page.locator(".q-scroll").evaluate("box => box.scrollTo(0, 0)")
        page.wait_for_function(f"!({MARKER_IS_IN_VIEW})()")


def test_a_what_if_takes_the_other_layout_and_layers_that_share_a_range(lab):
    nchw = 'widgets.what_if(qlab.examples.load("digits-qdq"), images, twin=twin)'
    with running(lab, nchw, "widgets.what_if(graph, images)") as page:
        words(page, "against its float model").wait_for()
        words(page, "equal to the unchanged model").wait_for()
        box = page.locator(".widget-hbox:has(> .widget-slider label:text-is('max')) input").last
        for layer, high in (("conv2d_6", "5.5"), ("conv2d_7", "4.5")):
            control(page, "layer").locator("select").last.select_option(label=layer)
            words(page, f"layer='{layer}'").wait_for()
            box.fill(high)
            box.press("Enter")
            assert "The model is at" in words(page, f"'high': {high}").inner_text()


def test_the_stepper_labels_the_tensors_that_it_names_and_its_line_outlives_the_variable(lab):
    cells = (
        'trace = qlab.transform(twin, "observe-ranges", data=images)\nwidgets.stepper(trace)',
        'trace = qlab.transform(graph, "remove-trivial-activation")',
    )
    with running(lab, *cells) as page:
        words(page, "qlab.widgets.stepper(").wait_for()
        assert page.locator("svg text", has_text="serving_default_image:0").count() == 2
        assert "serving_default_image:0 in" in words(page, "qlab.widgets.stepper(").inner_text()

        line = words(page, "stepper(qlab.widgets.given").locator("pre").inner_text()
        command(page, "notebook:insert-cell-below")
        command(page, "notebook:replace-selection", text=line)
        command(page, "notebook:run-cell")
        first, second = (words(page, "qlab.widgets.stepper(").nth(index) for index in range(2))
        assert first.inner_text() == second.inner_text()


def test_the_grids_follow_a_layer_of_another_shape_and_a_dragged_outlier(lab):
    with running(lab, 'widgets.format_grids(twin, ["int4", "q4_0"])') as page:
        words(page, "12 rows of 9 values").wait_for()
        find(page, "connected")
        words(page, "-1.015 at row 0, column 49").wait_for()
        before = page.locator("img.widget-image").get_attribute("src")
        control(page, "outlier").locator(".noUi-handle").press("End")
        assert "row=0, column=49" in words(page, "outlier=50.0").inner_text()
        page.locator(f"img.widget-image:not([src='{before}'])").wait_for()
        control(page, "layer").locator("select").select_option(label="conv2d_2")
        assert "With the outlier" in words(page, "12 rows of 12 values").inner_text()


def test_the_views_of_a_language_model_follow_their_controls(lab):
    cells = (LANGUAGE, "widgets.tensor_map(comparison)", "widgets.next_tokens(comparison, token=5)")
    with running(lab, *cells) as page:
        before = page.locator("img.widget-image:visible").get_attribute("src")
        control(page, "tensor").locator("select").select_option(label="token_embd.weight")
        words(page, "token_embd.weight has 512 x 64 weights in q8_0").wait_for()
        control(page, "column").locator(".noUi-handle").press("End")
        words(page, "column=63)").wait_for()
        page.locator(f"img.widget-image:visible:not([src='{before}'])").wait_for()

        framed = page.locator("span[style*=outline]:visible")
        assert framed.get_attribute("title").startswith("token 5: KL")
        page.get_by_role("button", name="next").last.click()
        words(page, "token=6,").wait_for()
        assert framed.get_attribute("title").startswith("token 6: KL")


# Views for real screens

EVERY_VIEW = [
    "widgets.range_vs_clamp(zoom=1e5)",
    "widgets.quantizer()",
    "widgets.dequantizer()",
    "widgets.minmax_relu()",
    "widgets.dequantization_past_relu()",
    "widgets.fixed_point()",
    'widgets.atlas("fold-quantized-nodes")',
    "widgets.format_grids(twin, outlier=8)",
    "widgets.error_vs_bits(twin)",
    "widgets.explorer(graph)",
    "widgets.explorer(graph, qlab.profile(graph, images))",
    "widgets.explainer(graph, images[0])",
    "widgets.what_if(graph, images, twin=twin)",
    'widgets.stepper(qlab.transform(twin, "to-integer", data=images))',
    'widgets.stepper(qlab.transform(qlab.examples.load("digits-qdq"), "fold-qdq"), step=3)',
    LANGUAGE + "widgets.tensor_map(comparison)",
    "widgets.next_tokens(comparison, length=4)",
    'widgets.training(twin, images, steps=2, weight_rounding="nearest")',
]
CUT_OFF = """() => [...document.querySelectorAll(".jp-OutputArea-output, .jp-OutputArea-output *")]
    .filter(each => each.checkVisibility() && each.matches("div, label, button, pre"))
    .filter(each => !each.closest(".slider-container"))
    .filter(each => each.scrollWidth > each.clientWidth + 1)
    .map(each => `${each.className}: ${each.textContent.slice(0, 60)}`)"""
TOOLTIPS = """() => [...document.querySelectorAll(
        ".jp-OutputArea :is(button, select, input, .noUi-handle)")]
    .filter(each => each.checkVisibility())
    .map(each => {
        const row = each.closest("button, .widget-inline-hbox");
        const titled = [...row.querySelectorAll("label[title], label span[title]")].at(-1) ?? row;
        return [row.querySelector("label")?.textContent ?? row.textContent, titled.title];
    })"""


def test_the_keyboard_works_a_menu_and_a_number_box_steps_sensibly(lab):
    with running(lab, "widgets.range_vs_clamp(scale=0.05)", "widgets.quantizer()") as page:
        boxes = page.locator("input[type=number]:visible")
        for index, key, expected in (
            (0, "ArrowUp", "0.051"),
            (0, "ArrowDown", "0.05"),
            (2, "ArrowUp", "-2.9"),
            (3, "ArrowDown", "3.9"),
        ):
            boxes.nth(index).press(key)
            assert boxes.nth(index).input_value() == expected
            words(page, re.compile(rf"={expected},")).wait_for()

        control(page, "type").locator("select").press("ArrowDown")
        words(page, "dtype='uint8'").wait_for()
        page.keyboard.press("Control+s")  # this is still JupyterLab's
        page.wait_for_function("!jupyterapp.shell.currentWidget.model.dirty")


@pytest.fixture(scope="module")
def every_view(lab):
    """Give the page with all views. It stays open to the end, so its tests come last."""
    with running(lab, *EVERY_VIEW) as page:
        words(page, "qlab.widgets.").nth(len(EVERY_VIEW) - 1).wait_for()
        page.wait_for_function("[...document.images].every(image => image.complete)")
        yield page


def test_nothing_is_cut_off(every_view):
    assert every_view.evaluate(CUT_OFF) == []


def test_the_explorers_text_does_not_shrink_with_the_window(every_view):
    counts = every_view.locator(".q-rows").get_by_text("codes in use").first
    assert counts.evaluate("each => parseFloat(getComputedStyle(each).fontSize)") >= 12


def test_each_control_has_a_tooltip_that_says_more_than_its_title(every_view):
    tooltips = every_view.evaluate(TOOLTIPS)
    assert len(tooltips) > 70
    assert [title for title, tip in tooltips if len(tip) < len(title) + 10] == []


def test_each_control_keeps_the_focus(every_view):
    used = every_view.locator(".jp-OutputArea :is(button, select, input, .noUi-handle):visible")
    for each in used.element_handles():
        if each.is_visible():
            each.focus()
            every_view.keyboard.press("Enter" if each.inner_text() == "next" else "ArrowDown")
            # The kernel answers this after all that the keys have set off.
            every_view.evaluate(f"{SESSION}.session.kernel.requestKernelInfo().then(() => 0)")
            assert each.evaluate("e => e == document.activeElement || e.outerHTML") is True
