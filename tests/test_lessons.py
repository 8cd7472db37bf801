"""The notebooks as teaching material. nbval checks their outputs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import qlab
from support.lessons import ATLAS, LESSONS, NOTEBOOKS, cells_of


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_small_and_shows_its_pictures_without_a_kernel(path):
    text = path.read_text(encoding="utf-8")
    most = 35_000 * text.count('"image/png"') if path == ATLAS else 400_000
    assert len(text.encode()) < most
    assert "vnd.jupyter.widget" not in text
    assert '"stderr"' not in text  # a warning names a file of the machine that ran it
    for cell in cells_of(path):
        if re.search(r"^(qlab\.(widgets|plot)\.|(graph|view)$)", cell["source"], re.MULTILINE):
            assert "image/png" in cell["outputs"][-1]["data"]
    assert all(path.with_name(link).exists() for link in re.findall(r"\]\(([\w-]+\.ipynb)", text))


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_ends_at_real_code(path):
    """nbval does not compare that output, since it changes with every edit of a docstring."""
    cells = [cell for cell in cells_of(path) if cell["cell_type"] == "code"]
    showing = [cell for cell in cells if "qlab.source(" in cell["source"]]
    assert cells[-1] in showing
    for cell in showing:
        assert cell["metadata"]["tags"] == ["nbval-ignore-output"]
        assert "def " in eval(cell["source"], {"qlab": qlab}).code


@pytest.mark.large
def test_nbval_passes_in_another_folder_and_notices_a_changed_number(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)  # for its patience
    shutil.copy(LESSONS[2], tmp_path / "same.ipynb")
    text = LESSONS[2].read_text(encoding="utf-8")
    (tmp_path / "changed.ipynb").write_text(text.replace("lies at 6.078", "lies at 6.079"), "utf-8")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-rf"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert re.findall(r"^FAILED (\w+)", report.stdout, re.MULTILINE) == ["changed"]


def test_a_notebook_that_a_program_runs_gets_no_progress_bar(monkeypatch):
    monkeypatch.delenv("QLAB_PROGRESS", raising=False)
    source = """import qlab
qlab.support.progress._QUIET_SECONDS = 0  # as on the busiest machine
with qlab.progress("Working", 2, " steps") as advance:
    advance(1)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    NotebookClient(notebook, startup_timeout=3600, iopub_timeout=3600).execute()
    assert notebook.cells[0].outputs == []
