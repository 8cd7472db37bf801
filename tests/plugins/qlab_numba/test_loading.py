"""Starting up. Each test needs a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qlab
import qlab_numba
from qlab_numba.processors import PROCESSORS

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


def test_a_small_job_does_not_load_the_compiler():
    script = f"""{START}
qlab.runtime.program.time = type("Clock", (), {{"perf_counter": iter([0, 0.01]).__next__}})
assert 0 < qlab.current_registry().kernels["conv2d"][0].startup() < math.inf
qlab.run(graph, x)
b = qlab.Builder()
qlab.run(b.build(b.op("relu", b.input("x", "float32", x.shape))), x, backend="numba")
assert "llvmlite" not in sys.modules
"""
    python("-c", script)


def test_without_numba_the_kernels_decline_and_say_how_to_get_it():
    script = f"""{START}
sys.modules["numba"] = sys.modules["llvmlite"] = None
assert startup() == math.inf
assert all("/numpy/" in name for name in qlab.run(graph, x, backend="numba").kernels.values())
node = next(node for node in graph.nodes if node.op == "conv2d")
print(qlab.runtime.Planner(graph, None, "numba").choose_as_declared(node).declined)
"""
    assert "pip install numba" in python("-c", script)


@pytest.mark.large
@pytest.mark.parametrize("kind", PROCESSORS, ids=lambda kind: kind.name)
def test_exact_and_within_bounds_on_each_kind_of_processor(kind):
    from qlab_numba.compiler.machine_code import host_features

    if not set(kind.features) <= set(host_features()):
        pytest.skip(f"this processor cannot run code for {kind.name}")
    settings = {"QLAB_PROCESSOR": kind.name, "NUMBA_BOUNDSCHECK": 1, "QLAB_TRIALS": 4}
    files = [Path(__file__).with_name(name) for name in ("kernels", "test_stretches.py")]
    python("-m", "pytest", "-xq", "-p", "no:cacheprovider", *files, **settings)


def test_the_check_of_bounds_stops_a_read_past_the_end():
    script = """
import sys, numpy as np
from qlab_numba.compiler import Buffer, Value, bind
def read(x: Buffer, at: Value):
    return x[at]
x = np.arange(9, dtype=np.uint8)
print(bind(read).with_first(x[:8])(int(sys.argv[1])))
"""
    assert python("-c", script, 7, NUMBA_BOUNDSCHECK=1) == "7"
    with pytest.raises(AssertionError):
        python("-c", script, 8, NUMBA_BOUNDSCHECK=1)


@pytest.fixture
def copy(tmp_path):
    """A copy of the plugin, which may be edited."""
    package = tmp_path / "source/qlab_numba"
    source = Path(qlab_numba.__file__).parent
    return shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))


def use(package, cache):
    """Run a ReLU. Give the seconds that were guessed, the pieces compiled, and the answer."""
    script = """
import numpy as np, qlab
from qlab_numba.loading import startup
from llvmlite.binding import TargetMachine
guess, compiled, emit = startup(), [], TargetMachine.emit_object
TargetMachine.emit_object = lambda *arguments: compiled.append(1) or emit(*arguments)
b = qlab.Builder()
graph = b.build(b.op("relu", b.input("x", "int8", (1,), qlab.QuantParams(1.0, 3))))
answer = qlab.run(graph, np.int8([-5]), backend="numba").outputs[0]
assert startup() == 0
print(guess, len(compiled), answer.item())
"""
    path = os.pathsep.join([str(package.parent), os.environ.get("PYTHONPATH", "")])
    words = python("-B", "-c", script, PYTHONPATH=path, NUMBA_CACHE_DIR=cache).split()
    return float(words[0]), int(words[1]), int(words[2])


@pytest.mark.large
def test_the_cache_is_used_unless_it_is_damaged_or_out_of_date(copy, tmp_path):
    cache, installed = tmp_path / "cache", set(copy.rglob("*"))
    cold, warm = use(copy, cache), use(copy, cache)
    assert (cold[1:], warm[1:]) == ((2, 3), (0, 3))  # only a clamp, and the loop that calls it
    assert 0 < warm[0] < cold[0]

    for file in cache.glob("*/*/*"):
        file.write_bytes(file.read_bytes()[:-1])
    assert use(copy, cache)[1:] == (2, 3)

    loops = copy / "compiled/elementwise.py"
    loops.write_text(loops.read_text().replace(".clip(low, high)", ".clip(low + 1, high)"))
    assert use(copy, cache) == (cold[0], 2, 4)
    assert set(copy.rglob("*")) == installed  # so that folder may be read-only


def test_it_works_with_nowhere_to_write(copy, tmp_path):
    (tmp_path / "file").touch()
    assert use(copy, tmp_path / "file/cache")[1:] == (2, 3)


def test_a_failure_to_compile_leaves_the_numpy_kernels():
    script = f"""{START}
import warnings
from qlab_numba.compiler import machine_code
def fail(*_):
    raise RuntimeError("no such intrinsic")
machine_code.load = fail
with warnings.catch_warnings(record=True) as caught:
    assert all("/numpy/" in name for name in qlab.run(graph, x, backend="numba").kernels.values())
assert startup() == math.inf
print(*(warning.message for warning in caught))
"""
    assert "no such intrinsic" in python("-c", script)


def test_a_job_that_is_done_starts_no_faster_kernel_but_the_next_one_does(monkeypatch):
    monkeypatch.setattr("qlab.runtime.program.time.perf_counter", iter([0, 10]).__next__)
    prepared = []

    def prepare(site, x):
        prepared.append(site.node.op)
        return qlab.Plan(np.abs)

    b = qlab.Builder()
    graph, x = b.build(b.op("abs", b.input("x", "float32", (1,)))), np.float32([-2])
    with qlab.block("qlab_numba"), qlab.register(qlab.Kernel("abs", prepare, "own", lambda: 1)):
        runner = qlab.prepare(graph)
        assert (runner(x).outputs[0], prepared) == (2, [])
        assert (runner(x).outputs[0], prepared) == (2, ["abs"])
