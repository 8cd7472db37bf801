import errno
import os
import subprocess
import sys

import numpy as np
import pytest

import qlab

X, _ = qlab.examples.samples()
GRAPH = qlab.examples.load("digits-int8")
WRITERS = {
    "m.tflite": lambda path: qlab.save(GRAPH, path),
    "r.html": lambda path: qlab.report(GRAPH, path),
    "case.h": lambda path: qlab.explain(GRAPH, X[:1]).export(path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("trouble", "seen"),
    [
        (OSError(errno.ENOSPC, "No space left"), qlab.Error),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_an_old_file_outlives_a_failed_write(name, trouble, seen, tmp_path, monkeypatch):
    def fail(_):
        raise trouble

    (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(seen):
        WRITERS[name](tmp_path / name)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "old"}


def test_a_write_that_really_runs_out_of_room(tmp_path):
    resource = pytest.importorskip("resource")
    (output := tmp_path / "m.tflite").write_text("old")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "qlab", "transform", "digits-int8", "-o", output],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (2, f"qlab: Cannot write {output}: File too large.\n")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_report_does_not_replace_a_model(tmp_path):
    with pytest.raises(qlab.Error, match="must end in .html"):
        qlab.report(GRAPH, tmp_path / "model.tflite")


@pytest.mark.parametrize("threads", [1, 2])
def test_an_interrupted_runner_is_still_right(threads):
    interrupts = [KeyboardInterrupt()]

    @qlab.kernel("reshape")
    def interrupted_once(site, x, shape):
        def run(x, shape):
            if interrupts:
                raise interrupts.pop()
            return x.reshape(site.output.shape)

        return qlab.Plan(run)

    with qlab.register(interrupted_once):
        runner = qlab.prepare(GRAPH, threads=threads, backend="numpy")
        with pytest.raises(KeyboardInterrupt):
            runner(X)
        found = runner(X).outputs[0]
    assert np.array_equal(found, qlab.run(GRAPH, X).outputs[0])
