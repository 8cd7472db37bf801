"""The notebooks as teaching material. nbval checks their outputs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import qlab
from qlab import exercises
from qlab.course import lessons
from support.commands import qlab_command

NOTEBOOKS = lessons.notebooks()
LESSONS = NOTEBOOKS[1:]


def cells_of(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [{**cell, "source": "".join(cell["source"])} for cell in cells]


def exercises_of(path):
    """Give (name, the cell to fill in, the solution's code, the notebook's first code)."""
    cells = cells_of(path)
    setup = next(cell["source"] for cell in cells if cell["cell_type"] == "code")
    for task, solution in zip(cells, [*cells[1:], None], strict=True):
        if asked := re.search(r'^check\("(\w+)"', task["source"], re.MULTILINE):
            assert solution["metadata"]["tags"] == ["solution"]
            code = re.fullmatch(
                r"<details>.*```python\n(.*)```.*</details>", solution["source"], re.DOTALL
            )
            yield asked[1], task["source"], code[1], setup


EXERCISES = {name: parts for path in LESSONS for name, *parts in exercises_of(path)}


def feedback(name, code):
    space = {}
    with qlab.Registry().activate():  # a lesson may register an op, which must not last
        exec(f"{EXERCISES[name][2]}\n{code}", space)
        return exercises.check(name, space[name])


def test_every_exercise_is_in_a_lesson_and_each_lesson_has_two_or_three():
    assert list(EXERCISES) == exercises.names()
    assert {len(list(exercises_of(path))) for path in LESSONS} <= {2, 3}


@pytest.mark.parametrize("name", EXERCISES)
def test_the_solution_passes_and_the_blank_does_not(name):
    blank, solution, _ = EXERCISES[name]
    assert feedback(name, solution).passed
    assert not feedback(name, blank).passed


@pytest.mark.parametrize(
    ("name", "right", "wrong", "hint"),
    [
        ("to_code", "qlab.quant.round_to_whole", "round", "tie to the even"),
        ("to_code", "qlab.quant.round_to_whole", "int", "cut off"),
        ("to_code", "min(max(code, -128), 127)", "code", "Clamp"),
        ("to_code", "zero_point + ", "-zero_point + ", "added here"),
        ("choose_parameters", "255", "256", "255 steps"),
        ("choose_parameters", "-128 - ", "-", "not 0"),
        ("choose_parameters", "round", "", "Round it"),
        ("to_real", ".astype(np.int32)", "", "wrapped around"),
        ("to_real", "- zero_point", "+ zero_point", "subtracted here"),
        ("to_real_rows", "[:, None]", "", "one per row"),
        ("runs_once", "all(", "any(", "One input that varies"),
        ("runs_once", " or name in fixed", "", "is a constant too"),
        ("relu6_on_codes", "zero_point, min(six, 127)", "0, 6", "real values"),
        ("relu6_on_codes", "six = zero_point + ", "six = ", "needs the zero point too"),
        ("relu6_on_codes", "qlab.quant.round_to_whole", "", "nearest code"),
        ("minmax_code", "qlab.quant.round_to_whole", "round", "tie to the even"),
        ("minmax_code", "min(max(code, 0), 255)", "code", "Clamp"),
        ("real_test", " and ", " or ", "Join them"),
        ("real_test", "<= 6", "< 6", "exactly on a bound"),
        ("integer_test", "qlab.quant.round_to_whole", "", "Round 6 / scale"),
        ("integer_test", "six >= 127", "six == 127", "beyond 127"),
        ("remove_idle_relu6", '"<=", 6', '"<=", 60', "highest value too"),
        ("remove_idle_relu6", '!= "relu6"', '== "none"', "Return None unless"),
        ("output_type", "None in input_types", "False", "waits"),
        ("output_type", 'op == "split"', "False", "first input"),
        ("rounds_needed", "return rounds", "return rounds + 1", "last round"),
        ("best_types", "inputs[0]", '"float32"', "type of the scores"),
        ("best_types", '[inputs[0], "int32"]', "inputs[0]", "position is int32"),
        ("relu_for_any_scale", "scale >= 0", "True", "high codes"),
        ("accumulate", ".astype(np.int32)", "", "wrapped around"),
        ("split_multiplier", "round(", "int(", "cuts off"),
        ("round_twice", "(abs(high) + 2 ** (shift - 1))", "abs(high)", "once"),
        ("round_up_twice", " + 2**30", "", "once"),
        ("round_up_twice", "2 ** (shift - 1)", "2**shift - 1", "Only a tie"),
        ("own_errors", "[i for", "[i + 1 for", "position 0"),
        ("shared_range", "max(0, ", "max(", "are negative"),
        ("bias_code", "round", "", "whole number"),
        ("moved_bounds", " + zero_point", "", "Add the zero point"),
        ("channel_codes", "np.round", "", "whole number"),
        ("sqnr", "np.sum((found - right) ** 2)", "np.sum(found - right) ** 2", "Square each"),
        ("own_errors", "theirs[i + 1]]", "theirs[i + 1]][:1]", "Several ops"),
        ("choose_parameters", "round", "int", "cuts off"),
        ("shared_range", "0, ", "", "hold 0"),
        ("bias_code", "input_scale * ", "", "product of both"),
        ("moved_bounds", "+ zero_point", "- zero_point", "is added"),
        ("dot_on_codes", ".astype(np.int32)", "", "wrapped around"),
        (
            "shift_toward_zero",
            "np.sign(values) * (np.abs(values) >> bits)",
            "values >> bits",
            "toward minus",
        ),
        ("abs_on_codes", ".astype(np.int32)", "", "wrapped around"),
        (
            "abs_on_codes",
            "np.minimum(zero_point + distance, 127)",
            "zero_point + distance",
            "Clamp",
        ),
        ("relu_first", ".min()", "[0]", "Every channel"),
        ("relu_first", '">="', '">"', "scale of 0"),
        ("relu_first", ' or mul.op != "mul"', "", "unless a mul"),
        ("squared_error", "(codes - 1)", "codes", "three steps"),
        ("squared_error", "step, high)", "step, np.inf)", "clipped"),
        ("squared_error", "np.sum", "np.mean", "not the mean"),
        ("trimmed_range", "np.sort", "", "Sort"),
        ("trimmed_range", "-1 - spare", "-spare", "index -1"),
        ("trimmed_range", "min(ordered[spare], 0)", "ordered[spare]", "hold 0"),
        ("sqnr", "log10", "log", "natural"),
        ("sqnr", "10 * ", "20 * ", "factor is 10"),
        ("sqnr", "right**2", "found**2", "the right values"),
        ("combined_sqnr", "sum(", "max(", "other layers"),
        ("combined_sqnr", "-10 * ", "10 * ", "signal by the noise"),
        ("channel_codes", "axis=1, ", "", "of its own"),
        ("channel_codes", ", keepdims=True", "", "form a column"),
        ("channel_codes", "np.abs", "", "may be negative"),
        ("bias_change", "weights - rounded", "rounded - weights", "must cancel"),
        ("bias_change", ".mean", ".sum", "not the sum"),
        ("round_with_feedback", "weight + lost", "weight - lost", "leaves more"),
        ("round_with_feedback", "weight + lost", "weight", "nearest codes"),
        ("round_with_feedback", "lost = wanted", "lost = weight", "handed to it"),
    ],
)
def test_a_typical_slip_fails_and_is_named(name, right, wrong, hint):
    solution = EXERCISES[name][1]
    assert right in solution
    result = feedback(name, solution.replace(right, wrong))
    assert not result.passed
    assert re.search(f"input: .*\n.*expected: .*\n.*yours: .*\n.*likely: .*{hint}", str(result))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda x: 0, "yours:    TypeError"),
        (lambda *_: "seven", "yours:    'seven'"),
        (lambda *_: np.zeros((2, 2)), "Wrong on 8 of 8"),
        (16, "without calling it"),
    ],
)
def test_the_checker_survives_anything(answer, message):
    assert message in str(exercises.check("to_code", answer))


@pytest.mark.parametrize(
    ("number", "layer", "cause", "cure"),
    [
        (1, "depthwise_conv2d_1", "clipping", {"high": 4.0}),
        (2, "conv2d_2", "activation rounding", {"low": -6.0, "high": 6.0}),
        (3, "conv2d_0", "weight rounding", {"bits": 8}),
    ],
)
def test_a_broken_model_is_found_and_cured_as_the_lesson_says(number, layer, cause, cure):
    graph, twin = exercises.broken_model(number), qlab.examples.load("digits-float")
    images, labels = qlab.examples.samples()
    worst = qlab.compare(twin, graph, images).worst_first[0]
    assert (worst.name, worst.cause) == (layer, cause)

    view = qlab.widgets.what_if(graph, images, labels, twin=twin, layer=layer)
    assert view.score.accuracy < 0.92
    assert view.set(**cure).score.accuracy >= 0.97


def test_an_unknown_broken_model_is_refused():
    with pytest.raises(qlab.Error, match=r"no broken model 4\. Choose from \[1, 2, 3\]"):
        exercises.broken_model(4)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_small_and_shows_its_pictures_without_a_kernel(path):
    text = path.read_text(encoding="utf-8")
    assert len(text.encode()) < 400_000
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
        assert "def " in eval(cell["source"]).code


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
