"""Handing the lessons out."""

import json
import os
from pathlib import Path

import nbformat
import pytest

import qlab
from qlab.commands import lab
from qlab.course import lessons
from support.commands import qlab_command
from support.lessons import LESSONS, cells_of, exercises_of


def test_a_hand_out_has_no_solutions(tmp_path):
    assert qlab_command("lab", tmp_path, "--without-solutions", "--copy-only").status == 0
    for path in LESSONS:
        kept = [cell for cell in cells_of(path) if "<details>" not in cell["source"]]
        assert cells_of(tmp_path / path.name) == kept != cells_of(path)


def test_a_hand_out_may_have_no_outputs(tmp_path):
    assert qlab_command("lab", tmp_path, "--without-outputs", "--copy-only").status == 0
    cells = cells_of(tmp_path / LESSONS[0].name)
    assert len(cells) == len(cells_of(LESSONS[0]))
    assert not any(cell.get("outputs") for cell in cells)


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("--without-solution", "Did you mean --without-solutions?"),
        ("--without_solutions", "Did you mean --without-solutions?"),
        ("--Without-Solutions", "Did you mean --without-solutions?"),
        ("--no-solutions", "Did you mean --without-solutions?"),
        ("--solutions=false", "Did you mean --without-solutions?"),
        ("--without solutions", "Did you mean --without-solutions?"),
        ("--w", "Did you mean --without-solutions?"),
        ("-without-solutions", "Did you mean --without-solutions?"),
        ("\N{EM DASH}without-solutions", "Did you mean --without-solutions?"),
        ("without-solutions", "Did you mean --without-solutions?"),
        ("-- --without-solutions", "Put --without-solutions before it"),
        ("--without-output", "Did you mean --without-outputs?"),
        ("--copy", "Did you mean --copy-only?"),
        ("--no-browsr", "Did you mean --no-browser?"),
        ("--for-my-class", "no option --for-my-class."),
    ],
)
def test_a_mistyped_option_stops_before_anything_is_copied(tmp_path, typed, advice):
    status, out, err = qlab_command("lab", tmp_path / "class", "--copy-only", *typed.split())
    assert (status, out) == (2, "")
    assert advice in err
    assert not (tmp_path / "class").exists()


@pytest.mark.parametrize(
    "typed",
    [
        "--no-browser --port=9000",
        "--port 9000 --port-retries 0 -y",
        "--no-b --debug --custom-css",
        "--sock-mode=0600 --log-level=WARN --preferred-dir=.",
        "--ServerApp.base_url=/class --LabApp.news_url None",
    ],
)
def test_jupyters_options_reach_it(tmp_path, monkeypatch, typed):
    pytest.importorskip("jupyterlab")
    started = []
    monkeypatch.setenv("PATH", os.environ["PATH"])  # the command changes it
    monkeypatch.setattr(lab, "_replace_process", lambda command, _: started.append(command))
    assert qlab_command("lab", tmp_path, "--without-solutions", *typed.split()).status == 0
    assert typed in " ".join(started[0])


def test_a_folder_may_be_named_like_an_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert qlab_command("lab", "--copy-only", "without-solutions").status == 0
    assert (tmp_path / "without-solutions" / LESSONS[0].name).exists()


@pytest.mark.parametrize("what", ["solutions", "outputs"])
@pytest.mark.parametrize(
    "place",
    [
        LESSONS[0].name,
        "my copy.ipynb",
        f".ipynb_checkpoints/{LESSONS[0].stem}-checkpoint.ipynb",
        f"last year/{LESSONS[0].name}.bak",
        ".0123.part",
    ],
)
def test_a_folder_that_holds_what_is_left_out_stops_the_teacher(tmp_path, what, place):
    (tmp_path / place).parent.mkdir(exist_ok=True)
    (tmp_path / place).write_bytes(LESSONS[0].read_bytes()[:-20])  # not even whole
    before = files_in(tmp_path)
    status, _, err = qlab_command("lab", tmp_path, f"--without-{what}", "--copy-only")
    assert status == 2
    assert f"already holds {what}, in {Path(place)}. Nothing was copied or changed." in err
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("what", ["solutions", "outputs"])
def test_a_full_copy_is_not_taken_for_one_without(tmp_path, what):
    lessons.hand_out(tmp_path)
    with pytest.raises(qlab.Error, match=rf"holds {what}, in .* and \d+ other files"):
        lessons.hand_out(tmp_path, for_oneself=True, **{what: False})


def test_a_learner_comes_back_to_their_own_outputs(tmp_path):
    lessons.hand_out(tmp_path, solutions=False, outputs=False)
    notebook = nbformat.read(tmp_path / LESSONS[0].name, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("stream")]))
    nbformat.write(notebook, tmp_path / LESSONS[0].name)
    handout = lessons.hand_out(tmp_path, solutions=False, outputs=False, for_oneself=True)
    assert handout.kept == (LESSONS[0].name,)
    assert qlab_command("lab", tmp_path, "--without-outputs", "--copy-only").status == 2
    told = qlab_command("lab", tmp_path, "--without-solutions", "--copy-only").out
    assert "answers that you typed in" in told


def test_a_partly_written_hand_out_is_completed(tmp_path):
    lessons.hand_out(tmp_path, solutions=False, outputs=False)
    whole = files_in(tmp_path)
    (tmp_path / LESSONS[3].name).unlink()
    handout = lessons.hand_out(tmp_path, solutions=False, outputs=False)
    assert (handout.copied, handout.kept) == ((LESSONS[3].name,), ())
    assert files_in(tmp_path) == whole


def test_no_solution_is_left_in_outputs_or_metadata(tmp_path):
    lessons.hand_out(tmp_path, solutions=False)
    for path in LESSONS:
        notebook = json.loads((tmp_path / path.name).read_bytes())
        text = json.dumps([notebook["metadata"], [c | {"source": ""} for c in notebook["cells"]]])
        assert "Right on all" not in text
        for _, blank, solution, _ in exercises_of(path):
            written = [line.strip() for line in solution.splitlines() if line not in blank]
            assert json.dumps(max(written, key=len))[1:-1] not in text


def test_what_widgets_showed_is_left_out_with_the_outputs(tmp_path, monkeypatch):
    notebook = nbformat.v4.new_notebook(metadata={"widgets": {"state": "a picture"}})
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    monkeypatch.setattr(lessons, "notebooks", lambda: [tmp_path / "lesson.ipynb"])
    lessons.hand_out(tmp_path / "class", outputs=False)
    assert "a picture" not in (tmp_path / "class/lesson.ipynb").read_text("utf-8")
