"""Statistics over a data set are the same on any executor."""

import multiprocessing
import pickle
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import qlab

pytestmark = pytest.mark.large

X, Y = qlab.examples.samples()
TWIN, GRAPH = qlab.examples.load("digits-float"), qlab.examples.load("digits-int8")


@pytest.fixture(scope="module", params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        distributed = pytest.importorskip("distributed")
        local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
        waits = ["distributed.comm.timeouts.connect", "distributed.comm.timeouts.tcp"]
        with (
            pytest.importorskip("dask").config.set(dict.fromkeys(waits, "1h")),  # on a busy machine
            distributed.LocalCluster(n_workers=2, **local) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client.get_executor()
        return
    spawn = multiprocessing.get_context("spawn")
    with (
        ThreadPoolExecutor(2)
        if request.param == "threads"
        else ProcessPoolExecutor(2, spawn) as pool
    ):
        yield pool


def test_profile_compare_and_calibration_equal_the_serial_run(executor):
    for graph in (TWIN, GRAPH, qlab.examples.load("digits-qdq")):
        assert qlab.profile(graph, X, executor).to_dict() == qlab.profile(graph, X).to_dict()
    data, metric = X[:140], lambda scores: np.mean(scores.argmax(1) == Y[:140])
    serial = qlab.compare(TWIN, GRAPH, data, metric=metric)
    assert qlab.compare(TWIN, GRAPH, data, executor, metric=metric).to_dict() == serial.to_dict()
    options = {"calibrator": "mse", "bias_correction": False}
    assert qlab.quantize(TWIN, X, executor=executor, **options) == qlab.quantize(TWIN, X, **options)


def test_a_workers_error_arrives_as_it_is(executor):
    with pytest.raises(qlab.Error, match="Sample 360 of the input"):
        qlab.profile(GRAPH, [X, X[:1] * np.nan], executor)


def bumped():
    b = qlab.Builder()
    return b.build(b.op("bump", b.input("x", "float32", (1, 1)), name="y"))


def test_a_plugin_from_a_cell_goes_along(executor):
    source = "lambda site, x: qlab.Plan(lambda x: x + amount)"
    for amount in (1, 2):  # as when the cell is changed and run again
        prepare = eval(source, {"qlab": qlab, "amount": amount, "__name__": "__main__"})
        with qlab.register([qlab.OpDef("bump"), qlab.Kernel("bump", prepare)]):
            assert qlab.profile(bumped(), [[5.0]], executor)["y"].highest == 5 + amount


class Elsewhere(Executor):
    """One worker on a machine that does not share this one's files."""

    def __init__(self):
        self.models_sent = 0

    def submit(self, function, job, *arguments):
        self.models_sent += job.content is not None
        future, message = Future(), pickle.dumps((replace(job, file=""), *arguments))
        future.set_result(function(*pickle.loads(message)))
        return future


def test_the_model_is_sent_once_and_few_batches_are_in_flight(monkeypatch):
    monkeypatch.setattr("qlab.runtime.executors._BATCHES_IN_FLIGHT", 3)
    made = []

    def batches():
        for index in range(30):
            made.append(index)
            yield X[index : index + 1]

    remote = Elsewhere()
    answers = qlab.runtime.executors.map_batches(
        lambda: lambda batch: batch.first, GRAPH, batches(), remote, ""
    )
    assert [(first, len(made) - first <= 3) for first in answers] == [(i, True) for i in range(30)]
    assert remote.models_sent == 1


def test_a_plugin_that_cannot_be_sent_gets_advice():
    lock = threading.Lock()
    kernel = qlab.Kernel("bump", lambda site, x: lock and qlab.Plan(lambda x: x))
    with (
        qlab.register([qlab.OpDef("bump"), kernel]),
        pytest.raises(qlab.Error, match="installed package"),
    ):
        qlab.profile(bumped(), [[5.0]], Elsewhere())


def test_a_profile_object_keeps_its_built_in_rules_on_the_way():
    arithmetic = qlab.current_registry().arithmetics["xnnpack"]
    assert pickle.loads(pickle.dumps(arithmetic)) == arithmetic
