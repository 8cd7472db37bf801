"""Real JupyterLab on loopback, in a real browser."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

_PATIENCE = 900_000  # milliseconds. It only ends a wait for something that will never come.
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_OFFLINE_SERVER = [
    "--no-browser",
    "--ip=127.0.0.1",
    "--expose-app-in-browser",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
]
_OWN_FOLDERS = ("JUPYTER_CONFIG", "JUPYTER_RUNTIME", "JUPYTERLAB_SETTINGS", "JUPYTERLAB_WORKSPACES")


@contextlib.contextmanager
def browser_page():
    executable = next(filter(None, map(shutil.which, _BROWSERS)), None)
    if executable is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=_OFFLINE_BROWSER, timeout=_PATIENCE
        )
        page = browser.new_page(viewport={"width": 1300, "height": 1400})
        page.set_default_timeout(_PATIENCE)
        yield page
        browser.close()


@contextlib.contextmanager
def lab_server(folder, *, through_qlab=True):
    """Run `qlab lab`, or else plain JupyterLab, on `folder`/lessons. Give its address and token."""
    settings = {f"{name}_DIR": str(folder / name) for name in _OWN_FOLDERS}
    settings["PATH"] = os.defpath  # as after `make lab`, which activates no environment
    notices = folder / "JUPYTERLAB_SETTINGS/@jupyterlab/apputils-extension"
    notices.mkdir(parents=True)
    quiet = {"checkForUpdates": False, "fetchNews": "false"}  # else a question covers the page
    (notices / "notification.jupyterlab-settings").write_text(json.dumps(quiet))
    line = [sys.executable, "-m", "qlab", "lab", folder / "lessons", *_OFFLINE_SERVER]
    if not through_qlab:
        line[2:4] = ["jupyterlab", "--allow-root"]
    log = folder / "server.log"
    with log.open("w") as stream:
        server = subprocess.Popen(line, env=os.environ | settings, stdout=stream, stderr=stream)
    try:
        notes = []  # the server writes its address into a file, which is empty at first
        while not (any(notes) and "is running at" in log.read_text()):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
            notes = [file.read_text() for file in folder.glob("JUPYTER_RUNTIME/jpserver-*.json")]
        info = json.loads(notes[0])
        yield info["url"], info["token"]
    finally:
        server.terminate()
        server.wait()


def write_notebook(path, *sources):
    """Write a notebook of code cells that have not run."""
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**blank, "source": source} for source in sources]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    path.write_text(
        json.dumps({"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 4})
    )


def command(page, name, **arguments):
    """Carry out one of JupyterLab's commands, and wait until it is done."""
    page.evaluate("([n, a]) => jupyterapp.commands.execute(n, a).then(() => 0)", [name, arguments])


def run_all_cells(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
    )
    command(page, "notebook:run-all-cells")
