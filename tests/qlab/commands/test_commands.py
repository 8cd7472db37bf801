import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import qlab
from support.commands import qlab_command

X, Y = qlab.examples.samples()


@pytest.fixture(autouse=True)
def _in_a_folder_with_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(qlab.examples.path("digits-int8"), "model.tflite")
    np.save("x.npy", X[:3])
    np.save("pixels.npy", np.uint8(X[:3] * 255))
    np.save("objects.npy", np.array([{}]))
    np.savez("labelled.npz", images=X[:3], labels=Y[:3])


@pytest.mark.parametrize("data", ["x.npy", "labelled.npz"])
def test_run_writes_the_outputs(data):
    assert qlab_command("run", "model.tflite", "--input", data, "--output", "out.npz").status == 0
    (scores,) = np.load("out.npz").values()
    assert scores.dtype == np.int8
    assert scores.argmax(1).tolist() == Y[:3].tolist()


def test_run_prints_json():
    printed = json.loads(qlab_command("run", "digits-int8", "-i", "x.npy", "--json").out)
    assert np.argmax(printed["outputs"][0]["values"], 1).tolist() == Y[:3].tolist()


def test_transform_prints_each_decision():
    lines = qlab_command("transform", "model.tflite").out.splitlines()
    assert lines[0] == "remove-trivial-activation: 3 applied, 2 declined"
    assert len(lines) == 6
    arguments = ("model.tflite", "remove-trivial-activation", "-O", "test=real", "--json")
    decisions = json.loads(qlab_command("transform", *arguments).out)["decisions"]
    assert decisions[0]["checks"][0]["label"] == "the lowest representable value"


def test_transform_saves():
    assert qlab_command("transform", "model.tflite", "--output", "lean.tflite").status == 0
    assert qlab_command("transform", "lean.tflite").out.startswith(
        "remove-trivial-activation: 0 applied"
    )


def test_explain_prints_and_exports():
    line = "explain model.tflite -i x.npy --node 12 --index 0,7 -o case.json"
    assert qlab_command(*line.split()).out.startswith("softmax_12[0, 7] is 127")
    assert json.loads(Path("case.json").read_text())["value"] == 127


def test_diff_against_a_profile_and_against_a_dump():
    assert (
        "the first difference is at conv2d_0"
        in qlab_command("diff", "model.tflite", "-i", "x.npy").out
    )
    qlab_command(
        "run",
        "model.tflite",
        "-i",
        "x.npy",
        "--keep",
        "all",
        "--arithmetic",
        "xnnpack",
        "-o",
        "dump.npz",
    )
    found = json.loads(qlab_command("diff", "model.tflite", "--against", "dump.npz", "--json").out)
    assert (found["first"], found["rules"][0]) == ("conv2d_0", "float32")


def test_plugins_lists_the_built_in_ones():
    assert re.search(r"qlab_tflite, from built-in\s+formats: tflite", qlab_command("plugins").out)
    listed = json.loads(qlab_command("plugins", "--json").out)["plugins"]
    assert "conv2d" in next(p for p in listed if p["name"] == "qlab_ops")["provides"]["ops"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.tflite -i x.npy", "no file missing.tflite"),
        ("run x.npy -i x.npy", "NumPy array, which is data"),
        ("run model.tflite", "needs data for .*--input"),
        ("run model.tflite -i model.tflite", "no text, array or image"),
        ("run model.tflite -i pixels.npy", "uint8 data could mean two things"),
        ("run model.tflite -i objects.npy", "holds Python objects"),
        ("run model.tflite -i x.npy -i x.npy", "no input left"),
        ("run model.tflite -i x.npy -o x.npy", "would replace x.npy"),
        ("run model.tflite -i x.npy -o nowhere/out.npz", "Cannot write"),
        ("run model.tflite --inptu x.npy", "No such option"),
        ("transform model.tflite remove-trivial", "no pass 'remove-trivial'"),
        ("transform model.tflite -O real", "NAME=VALUE"),
        ("transform model.tflite -o model.tflite", "would replace model.tflite"),
        ("explain model.tflite -i x.npy --index one", "whole numbers with commas"),
        ("explain model.tflite -i x.npy -o case.txt", "End it in .json or .h"),
        ("diff model.tflite -i x.npy --against nowhere", "no arithmetic, file or folder"),
        ("runn", "No such command"),
    ],
)
def test_a_users_error_is_one_line_and_status_2(line, message):
    status, out, err = qlab_command(*line.split())
    assert (status, out) == (2, "")
    assert re.fullmatch(f"qlab: .*{message}.*\n", err)


def test_lab_never_replaces_a_changed_notebook(tmp_path):
    assert qlab_command("lab", "mine", "--copy-only").status == 0
    tour = min((tmp_path / "mine").glob("*.ipynb"))
    original = tour.read_bytes()
    tour.write_text("my notes")
    assert f"Kept your own {tour.name}" in qlab_command("lab", "mine", "--copy-only").out
    assert tour.read_text() == "my notes"
    tour.unlink()
    assert "Copied 1 notebook to" in qlab_command("lab", "mine", "--copy-only").out
    assert tour.read_bytes() == original


@pytest.mark.parametrize(("level", "status"), [("error", 0), ("warning", 1), ("info", 1)])
def test_audit_fails_on_a_severity(level, status):
    outcome = qlab_command("audit", "model.tflite", "--fail-on", level, "--json")
    assert (outcome.status, json.loads(outcome.out)["findings"][0]["kind"]) == (
        status,
        "wasted-codes",
    )


def test_quantize():
    options = ("--weight-bits", "4", "--override", "0:weight_bits=8", "--skip", "conv2d_2")
    assert (
        qlab_command(
            "quantize", "digits-float", "--data", "x.npy", "-o", "q.tflite", *options
        ).status
        == 0
    )
    graph = qlab.load("q.tflite")
    types = [graph.tensors[node.inputs[1]].type_name for node in graph.nodes if "conv" in node.op]
    assert types[:3] == ["int8", "int4", "float32"]


@pytest.mark.parametrize(
    "command",
    [
        "audit 模型.tflite",
        "report 模型.tflite -o 模型.html",
        "lab 模型 --copy-only",
    ],
)
def test_output_survives_an_encoding_that_lacks_a_name(command, monkeypatch):
    qlab.save(qlab.examples.load("digits-int8"), "模型.tflite")
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        qlab.cli.main(command.split())
    assert rb"\u6a21\u578b" in pipe.buffer.getvalue()
