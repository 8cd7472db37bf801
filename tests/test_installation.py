"""qlab as users get it: installed outside the checkout, with no runtime beside it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import qlab
import qlab_example
from support import corpus, oracle

CHECKOUT = Path(__file__).parent.parent

pytestmark = pytest.mark.large


@pytest.fixture(autouse=True, scope="module")
def nothing_from_the_checkout():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        yield


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder)
    return folder / ("Scripts" if sys.platform == "win32" else "bin")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("qlab_toolkit-*-py3-none-any.whl"))


@pytest.fixture
def git_url(tmp_path):
    """Commit the files as they are now to a repository of their own."""
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    repository = tmp_path / "repository"
    shutil.copytree(CHECKOUT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        call("git", *command, cwd=repository)
    return f"git+{repository.as_uri()}"


def test_the_wheel_holds_the_packages_the_lessons_and_nothing_else(wheel):
    packages = [CHECKOUT / "qlab", *CHECKOUT.glob("plugins/qlab_*")]
    expected = {
        file.relative_to(package.parent).as_posix()
        for package in packages
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    lessons = CHECKOUT.glob("notebooks/[0-9][0-9]-*.ipynb")
    expected |= {f"share/qlab/notebooks/{file.name}" for file in lessons}
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    assert {name.rpartition(".data/data/")[2] for name in names} == expected


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_installed_qlab_runs_a_model_and_has_its_notebooks(
    source, environment, tmp_path, request
):
    pip = (environment / "python", "-m", "pip")
    call(*pip, "uninstall", "--yes", "qlab-toolkit")
    call(*pip, "install", "--no-compile", request.getfixturevalue(source))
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


@pytest.fixture(scope="module")
def installed(environment, wheel):
    """Give the environment with qlab in it, whichever tests ran before."""
    if not (environment / "qlab").exists():
        call(environment / "python", "-m", "pip", "install", "--no-compile", wheel)
    return environment


def test_the_base_install_is_silent_and_says_how_to_get_each_extra(installed, tmp_path):
    def outcome(*command):
        done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)
        return done.returncode, done.stderr

    script = "import qlab; qlab.run(qlab.examples.load('digits-int8'), qlab.examples.samples().x)"
    assert outcome(installed / "python", "-c", script) == (0, "")
    assert outcome(installed / "qlab", "audit", "digits-int8") == (0, "")
    for arguments, extra, package in (
        (["audit", "digits-qdq"], "onnx", "onnx"),
        (["info", "shakespeare"], "llm", "gguf"),
        (["lab"], "lab", "jupyterlab"),
    ):
        status, message = outcome(installed / "qlab", *arguments)
        assert status == 2
        assert re.fullmatch(rf"qlab: .*extra \[{extra}\].*pip install {package}.*\n", message)


def test_the_code_of_the_readme_needs_no_extra(installed, tmp_path):
    code = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text("utf-8"), re.DOTALL
    )
    assert "multiply-adds" in call(installed / "python", "-c", "\n".join(code), cwd=tmp_path)


def test_the_views_work_with_ipywidgets_7(tmp_path, monkeypatch):
    version = "7.7.1"  # Colab's
    wanted = (f"ipywidgets=={version}", "ipython_genutils")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, *wanted)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [tmp_path, CHECKOUT / "plugins"])))
    assert version in call(sys.executable, "-c", "import ipywidgets as w; print(w.__version__)")
    tests = ("tests/qlab/widgets", "notebooks/00-tour.ipynb")
    call(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *tests, cwd=CHECKOUT)


def model_with_the_custom_op(folder):
    """Give the corpus's selfie model and a photograph, or else one op and random values."""
    if os.environ.get("QLAB_CORPUS"):
        photo = Image.fromarray(corpus.sample("grace_hopper.bmp")).resize((256, 256))
        return corpus.path("selfie_segmentation_f16"), np.float32(photo)[np.newaxis] / 255
    with qlab.register(qlab_example):
        b = qlab.testing.Draw(seed=0, size=1)
        weights, bias = (b.constant(b.values("float32", s)) for s in ((2, 2, 2, 3), (2,)))
        x = b.tensor("float32", (1, 4, 4, 3))
        y = b.op("mediapipe_transpose_conv", x, weights, bias, stride=2, padding="same")
        qlab.save(b.build(y), folder / "one.tflite")
    return folder / "one.tflite", b.values("float32", (1, 4, 4, 3))


def test_a_custom_op_runs_once_its_plugin_is_installed(installed, tmp_path):
    model, x = model_with_the_custom_op(tmp_path)
    np.save(tmp_path / "x.npy", x)
    command = (installed / "qlab", "run", model, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    refusal = subprocess.run(command, capture_output=True, text=True, check=False)
    assert refusal.returncode == 2
    assert "no kernel for the op 'Convolution2DTransposeBias'" in refusal.stderr

    call(installed / "python", "-m", "pip", "install", CHECKOUT / "plugins" / "example")
    call(*command)
    ((expected,),) = oracle.outputs(model.read_bytes(), [[x]], "xnnpack")
    (found,) = np.load(tmp_path / "y.npz").values()
    # Float error adds up over some 250 nodes, and a steep logistic ends the model.
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_new_plugin_installs_is_listed_and_passes_its_own_checks(installed, tmp_path):
    call(installed / "qlab", "new-plugin", "My-chip", cwd=tmp_path)
    python, folder = installed / "python", tmp_path / "My-chip"
    call(python, "-m", "pip", "install", "--no-compile", "pytest", folder)
    assert "my_chip, from My-chip" in call(installed / "qlab", "plugins")
    assert "4 passed" in call(python, "-m", "pytest", cwd=folder)
    call(sys.executable, "-m", "mypy", "--python-executable", python, cwd=folder)
    cells = json.loads((folder / "demo.ipynb").read_text("utf-8"))["cells"]
    call(python, "-c", "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"))
