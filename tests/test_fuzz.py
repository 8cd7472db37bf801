"""A quick run of the fuzzer in tools/."""

import math
import os
import random
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import qlab
from support import corpus

sys.path.append(str(Path(__file__).parent.parent / "tools"))

from fuzzing.cases import damaged
from fuzzing.seeds import SEEDS, case_of
from fuzzing.target import tried

pytest.importorskip("onnx")

SMALL_MODELS = ["hello_world_int8", "mnist_lstm_int8", "micro_speech_int8", "mnist_f32.onnx"]
DIGITS = case_of(qlab.examples.path("digits-int8"))


def damaged_trial(case, seed, *, compiles=True, draws=False):
    with qlab.set_limits(tensor_bytes=1 << 22):
        case = damaged(case, random.Random(seed))
        trial = tried(case, compiles=compiles, draws=draws, seconds=math.inf)
    assert not trial.faults, f"seed {seed}: {trial.faults[0].kind}\n{trial.faults[0].details}"
    return trial


@pytest.mark.parametrize("name", [*qlab.examples.names(), *SMALL_MODELS])
def test_damaged_models(name):
    for seed in range(7):
        damaged_trial(case_of(corpus.path(name)), f"{name} {seed}", draws=seed == 0)


def test_damaged_models_of_one_op():
    for case in list(SEEDS["tflite"]())[::2]:
        damaged_trial(case, case.name)


@pytest.mark.large
@pytest.mark.parametrize("reader", [n for n in SEEDS if n not in ("examples", "tflite", "onnx")])
def test_each_reader_refuses_some_cases_and_runs_others(reader):
    seeds, rng = list(SEEDS[reader]()), random.Random(reader)
    trials = [damaged_trial(rng.choice(seeds), f"{reader} {n}", compiles=False) for n in range(30)]
    assert {"run" in trial.worked for trial in trials} == {True, False}


def test_a_crash_in_a_kernel_counts_as_a_fault():
    def crash(site, *inputs):
        raise ZeroDivisionError

    with qlab.Registry().activate():
        qlab.register(qlab.Kernel("softmax", crash))
        faults = tried(DIGITS, compiles=False, draws=False).faults
    assert any(fault.kind.startswith("ZeroDivisionError") for fault in faults)


def test_a_saved_model_that_gives_other_values_counts_as_a_fault(monkeypatch):
    def save_without_the_softmax(graph, path, save=qlab.save):
        save(replace(graph, outputs=graph.nodes[-1].inputs), path)

    monkeypatch.setattr(qlab, "save", save_without_the_softmax)
    (fault,) = tried(DIGITS, compiles=False, draws=False).faults
    assert fault.kind.startswith("saving changes")


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_a_process_that_dies_is_a_fault_and_the_run_goes_on(monkeypatch, tmp_path):
    from fuzz_readers import fuzz

    monkeypatch.setattr(qlab, "load_data", lambda *_: os._exit(3))
    assert fuzz("tables", range(2), tmp_path) == {"cases": 2, "faulty": 2}
    assert (tmp_path / "tables-1" / "table.csv").exists()
