"""Starting up. Each test needs a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import qlab_numba

START = """
import math, sys
import qlab
from qlab_numba.loading import startup
graph, x = qlab.examples.load("digits-int8"), qlab.examples.samples().x[:2]
"""


def python(*arguments, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_a_small_job_does_not_import_numba():
    script = f"""{START}
qlab.runtime.program.time = type("Clock", (), {{"perf_counter": iter([0, 0.01]).__next__}})
assert 0 < qlab.current_registry().kernels["conv2d"][0].startup() < math.inf
qlab.run(graph, x)
qlab.run(qlab.examples.load("digits-float"), x, backend="numba")
assert "numba" not in sys.modules
"""
    python("-c", script)


def test_without_numba_the_kernels_decline_and_say_how_to_get_it():
    script = f"""{START}
sys.modules["numba"] = None
assert startup() == math.inf
assert all("/numpy/" in name for name in qlab.run(graph, x, backend="numba").kernels.values())
node = next(node for node in graph.nodes if node.op == "conv2d")
print(qlab.runtime.Planner(graph, None, "numba").choose_as_declared(node).declined)
"""
    assert "pip install numba" in python("-c", script)


@pytest.mark.large
def test_exact_and_within_bounds_without_modern_instructions():
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": 1}
    files = [Path(__file__).with_name(f"test_{n}.py") for n in ("layers", "pools", "elementwise")]
    python("-m", "pytest", "-xq", "-p", "no:cacheprovider", *files, QLAB_TRIALS=8, **settings)


@pytest.fixture
def tiny_copy(tmp_path):
    """A copy of the plugin with one small kernel, which calls a helper in another file."""
    package = tmp_path / "qlab_numba"
    shutil.copytree(Path(qlab_numba.__file__).parent, package)
    start = "from qlab_numba.compiled.jit import helper, kernel\n"
    (package / "compiled/inner.py").write_text(f"{start}@helper\ndef step(x): return x + 1\n")
    (package / "compiled/__init__.py").write_text(
        f"{start}from .inner import step\n@kernel\ndef outer(x: int): return step(x)\n"
    )
    return package


def use(package, cache):
    """Give the seconds that were guessed, whether the cache was used, and the kernel's answer."""
    script = """
from qlab_numba.loading import compiled_code, startup
guess, outer = startup(), compiled_code().outer
assert startup() == 0
print(guess, len(outer.stats.cache_hits), outer(1))
"""
    settings = {"NUMBA_CACHE_DIR": cache, "NUMBA_BOUNDSCHECK": 1}  # which leaves `stats` in reach
    words = python("-B", "-c", script, PYTHONPATH=package.parent, **settings).split()
    return float(words[0]), words[1] == "1", int(words[2])


@pytest.mark.large
def test_the_cache_is_used_unless_it_is_damaged_or_out_of_date(tiny_copy, tmp_path):
    cache, installed = tmp_path / "cache", set(tiny_copy.rglob("*"))
    cold, warm = use(tiny_copy, cache), use(tiny_copy, cache)
    assert (cold[1:], warm[1:]) == ((False, 2), (True, 2))
    assert 0 < warm[0] < cold[0]

    for file in cache.rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:20])
    assert use(tiny_copy, cache)[1:] == (False, 2)

    helper = tiny_copy / "compiled/inner.py"
    helper.write_text(helper.read_text().replace("x + 1", "x + 2"))
    assert use(tiny_copy, cache) == (cold[0], False, 3)
    assert set(tiny_copy.rglob("*")) == installed  # so that folder may be read-only


def test_a_failure_to_compile_leaves_the_numpy_kernels(tiny_copy, tmp_path):
    (tiny_copy / "compiled/__init__.py").write_text("raise TypeError('no such intrinsic')")
    script = f"""{START}
import warnings
with warnings.catch_warnings(record=True) as caught:
    assert all("/numpy/" in name for name in qlab.run(graph, x, backend="numba").kernels.values())
assert startup() == math.inf
print(*(warning.message for warning in caught))
"""
    assert "no such intrinsic" in python("-c", script, PYTHONPATH=tmp_path)


def test_it_works_with_nowhere_to_write(tiny_copy, tmp_path):
    (tmp_path / "file").touch()
    installed = set(tiny_copy.rglob("*"))
    assert use(tiny_copy, tmp_path / "file/cache")[1:] == (False, 2)
    assert set(tiny_copy.rglob("*")) == installed
