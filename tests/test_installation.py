"""qlab as users get it: installed outside the checkout, with no runtime beside it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qlab

CHECKOUT = Path(__file__).parent.parent


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder)
    return folder / ("Scripts" if sys.platform == "win32" else "bin")


def built_wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("qlab_toolkit-*-py3-none-any.whl"))


def git_url(folder):
    """Commit the files as they are now to a repository of their own."""
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    repository = folder / "repository"
    shutil.copytree(CHECKOUT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        call("git", *command, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_qlab_runs_a_model_and_has_its_notebooks(source, environment, tmp_path):
    pip = (environment / "python", "-m", "pip")
    call(*pip, "uninstall", "--yes", "qlab-toolkit")
    call(*pip, "install", "--no-compile", source(tmp_path))
    assert not any(word in call(*pip, "freeze") for word in ("litert", "tensorflow", "micro"))

    x, y = qlab.examples.samples()
    np.save(tmp_path / "x.npy", x[:5])
    shutil.copy(qlab.examples.path("digits-int8"), tmp_path / "model.tflite")
    printed = call(
        environment / "qlab", "run", "model.tflite", "-i", "x.npy", "--json", cwd=tmp_path
    )
    assert np.argmax(json.loads(printed)["outputs"][0]["values"], 1).tolist() == y[:5].tolist()

    call(environment / "qlab", "lab", "lessons", "--copy-only", cwd=tmp_path)
    copied, written = (
        sorted(file.name for file in folder.glob("*.ipynb"))
        for folder in (tmp_path / "lessons", CHECKOUT / "notebooks")
    )
    assert copied == written != []
