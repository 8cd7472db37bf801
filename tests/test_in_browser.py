"""A user's first minutes: `qlab lab`, the tour, and a slider."""

import json

from support.jupyterlab import browser_page, lab_server, run_all_cells


def test_a_slider_changes_the_picture_and_the_verdict(tmp_path):
    source = "import qlab\nqlab.widgets.range_vs_clamp(scale=0.02, zero_point=0)"
    cell = {
        "cell_type": "code",
        "metadata": {},
        "source": source,
        "outputs": [],
        "execution_count": None,
    }
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 4}

    with browser_page() as page, lab_server(tmp_path) as (address, token):
        page.goto(f"{address}?token={token}")
        page.get_by_role("heading", name="A tour of qlab").wait_for()

        (tmp_path / "lessons" / "slider.ipynb").write_text(json.dumps(notebook))
        page.evaluate(
            "jupyterapp.commands.execute('docmanager:open', {path: 'slider.ipynb'}).then(() => 0)"
        )
        run_all_cells(page)
        page.get_by_text("Remove the fused relu6? No.").wait_for()
        picture = page.locator("img.widget-image")
        before = picture.screenshot()

        slider = page.locator(".widget-slider", has_text="zero point").locator(".noUi-handle")
        slider.hover()
        page.mouse.down()
        page.mouse.move(0, slider.bounding_box()["y"], steps=8)
        page.mouse.up()
        page.get_by_text("Remove the fused relu6? Yes.").wait_for()
        assert picture.screenshot() != before

        # The browser must not snap a preset's exact scale to the slider's steps.
        page.get_by_role("button", name="[0, 6] in a file").click()
        page.get_by_text("The integer test says yes.").wait_for()
        page.locator(".widget-dropdown", has_text="activation").locator("select").select_option(
            label="relu"
        )
        page.get_by_text("scale=0.0235294122248888, zero_point=-128, activation='relu',").wait_for()
