"""`backend="auto"` waits for a compiler only when the job repays it. The clock here is a fake."""

from itertools import count

import numpy as np
import pytest

import qlab


@pytest.fixture
def runner(monkeypatch):
    """Give a runner whose every chunk takes a second, beside a kernel that needs ten to start."""
    monkeypatch.setattr("qlab.runtime.program.time.perf_counter", count().__next__)

    def prepare(site, x):
        return qlab.Plan(np.negative, (0,), footprint=1 << 30)  # so one sample is a chunk

    kernels = [
        qlab.Kernel("flip", prepare, "slow-start", lambda: 10.0),
        qlab.Kernel("flip", prepare),
    ]
    with qlab.register([qlab.OpDef("flip"), *kernels]):
        b = qlab.Builder()
        yield qlab.prepare(b.build(b.op("flip", b.input("x", "float32", (1, 1)))))


def backend_after(runner, samples):
    x = np.arange(samples, dtype=np.float32)[:, np.newaxis]
    result = runner(x)
    assert np.array_equal(result.outputs[0], -x)
    return result.kernels["flip_0"].split("/")[1]


def test_a_long_job_waits(runner):
    assert backend_after(runner, 25) == "slow-start"


def test_short_jobs_wait_only_once_they_add_up(runner):
    assert [backend_after(runner, 8) for _ in range(3)] == ["numpy", "numpy", "slow-start"]
