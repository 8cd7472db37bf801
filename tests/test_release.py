"""What was written against the released commit keeps working."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
RELEASE = "07ca9a6"
SURFACE = Path(__file__).with_name(f"released_surface_{RELEASE}.txt")


def test_the_released_surface_is_frozen_and_all_still_pinned():
    """test_public_surface.py holds the code to public_surface.txt, which can be regenerated."""
    released = SURFACE.read_text("utf-8")
    digest = hashlib.sha256(released.encode()).hexdigest()
    assert digest == "8d39590cdb48672d0bcad46fcda78f06420e98a4fb0d642b8cd1b466d1866fc1"
    pinned = SURFACE.with_name("public_surface.txt").read_text("utf-8")
    assert set(released.splitlines()) - set(pinned.splitlines()) == set()


def released(path, folder):
    """Unpack a folder of the released commit, and return where it is."""
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    command = ["git", "archive", "--format=zip", RELEASE, path]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, check=False)
    if done.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}: {done.stderr.decode().strip()}")
    zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(folder)
    return folder / path


def check_with_pytest(folder, *arguments):
    shutil.copy(CHECKOUT / "conftest.py", folder)  # for its patience
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    environment = os.environ | {"QLAB_PROGRESS": "0"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.large
def test_the_released_lessons_run_unchanged(tmp_path):
    # Lax: a cell must not raise, but a message may have been reworded since.
    check_with_pytest(released("notebooks", tmp_path), "--nbval-lax", "--nbval-current-env")


@pytest.mark.large
def test_the_released_example_plugin_passes_its_own_tests(tmp_path):
    check_with_pytest(released("plugins/example", tmp_path))
