"""A quick run of the fuzzer in tools/, with seeded damage in place of its search."""

import math
import random
import sys
from pathlib import Path

import pytest

import qlab
from support import corpus

sys.path.append(str(Path(__file__).parent.parent / "tools"))

from fuzz_mutations import damaged
from fuzz_seeds import gguf_seeds, number_format_seeds, tflite_seeds
from fuzz_target import faults_of

pytest.importorskip("onnx")

SMALL_MODELS = ["hello_world_int8", "mnist_lstm_int8", "micro_speech_int8", "mnist_f32.onnx"]


def assert_no_fault(content, seed, *, draws=False):
    with qlab.set_limits(tensor_bytes=1 << 22):
        faults = faults_of(damaged(content, random.Random(seed)), draws=draws, seconds=math.inf)
    assert not faults, f"seed {seed}: {faults[0].kind}\n{faults[0].details}"


@pytest.mark.parametrize("name", [*qlab.examples.names(), *SMALL_MODELS])
def test_damaged_models(name):
    for seed in range(7):
        assert_no_fault(corpus.path(name).read_bytes(), f"{name} {seed}", draws=seed == 0)


def test_damaged_models_of_one_op():
    for name, content in list(tflite_seeds())[::2]:
        assert_no_fault(content, name)


@pytest.mark.large
def test_damaged_language_models():
    for name, content in gguf_seeds():
        for seed in range(8):
            assert_no_fault(content, f"{name} {seed}")


@pytest.mark.large
def test_damaged_models_in_number_formats():
    for name, content in number_format_seeds():
        for seed in range(8):
            assert_no_fault(content, f"{name} {seed}")


def test_a_crash_in_a_kernel_counts_as_a_fault():
    def crash(site, *inputs):
        raise ZeroDivisionError

    with qlab.Registry().activate():
        qlab.register(qlab.Kernel("softmax", crash))
        faults = faults_of(qlab.examples.path("digits-int8").read_bytes(), draws=False)
    assert any(fault.kind.startswith("ZeroDivisionError") for fault in faults)
