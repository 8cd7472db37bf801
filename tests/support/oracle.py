"""The real runtimes, which supply the expected values."""

import atexit
import pickle
import platform
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest


class RefusedError(Exception):
    """The runtime rejected the model, or aborted on it."""


def require(kernels="reference"):
    """Skip the test if this machine lacks the runtime."""
    package = "tflite_micro" if kernels == "micro" else "ai_edge_litert"
    for needed in ["onnxruntime"] if kernels.startswith("onnx") else {package, "ai_edge_litert"}:
        if find_spec(needed) is None:
            pytest.skip(f"{needed} has no wheel for this machine")
    if kernels in ("xnnpack", "optimized", "onnx") and platform.machine() not in (
        "x86_64",
        "AMD64",
    ):
        pytest.skip(f"the {kernels} kernels round differently on processors other than x86-64")


@cache
def _worker():
    script = Path(__file__).with_name("oracle_worker.py")
    pipe = subprocess.PIPE
    # -P keeps the modules beside the script from hiding installed ones.
    worker = subprocess.Popen(
        [sys.executable, "-P", script], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
    )
    atexit.register(worker.communicate)  # it ends when its input does
    return worker


def _ask(model, calls, kernels, every_tensor):
    require(kernels)
    worker = _worker()
    try:
        pickle.dump((model, calls, kernels, every_tensor), worker.stdin)
        worker.stdin.flush()
        answer = pickle.load(worker.stdout)
    except (EOFError, BrokenPipeError):
        _worker.cache_clear()
        assert worker.wait() != 1, "the worker script itself failed"
        raise RefusedError(f"aborted with status {worker.returncode}") from None
    if isinstance(answer, str):
        raise RefusedError(answer)
    return answer


def outputs(model, calls, kernels="reference"):
    """Give the list of outputs for each call, which is a list of inputs. State carries over."""
    return _ask(model, calls, kernels, None)


def tensors(model, calls, indexes, kernels="reference"):
    """Give, for each call, the tensors at these indexes of the file."""
    return _ask(model, calls, kernels, list(indexes))
