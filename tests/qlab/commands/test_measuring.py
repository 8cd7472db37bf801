import json

import numpy as np
import pytest

import qlab
from support.commands import qlab_command


def dense(dtype, x_params=None, weights_params=None, y_params=None):
    """y = x, through a layer."""
    b = qlab.Builder()
    weights = b.constant(np.ones((1, 1), dtype), quant=weights_params)
    x = b.input("x", dtype, (1, 1), x_params)
    return b.build(b.op("fully_connected", x, weights, quant=y_params))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unit, half = qlab.QuantParams(1.0), qlab.QuantParams(0.5)
    qlab.save(dense("float32"), "float.tflite")
    qlab.save(dense("int8", unit, unit, half), "int8.tflite")
    # The output ends at 63.5, so one value in four is clipped, by 36.5.
    # That leaves 10 log10((100² + 3) / 36.5²) = 8.76 dB.
    np.save("x.npy", np.float32([[1], [1], [1], [100]]))
    np.save("nan.npy", np.float32([[np.nan]]))


PROFILE = "profile int8.tflite --data x.npy"
COMPARE = "compare float.tflite int8.tflite --data x.npy"


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (PROFILE, 0, ""),
        (f"{PROFILE} --max-clipped 25", 0, ""),
        (f"{PROFILE} --max-clipped 24", 1, "25% (1 of 4 values), which is over --max-clipped 24%"),
        (COMPARE, 0, ""),
        (f"{COMPARE} --min-sqnr 8.7 --min-layer-sqnr 8.7", 0, ""),
        (f"{COMPARE} --min-sqnr 8.8", 1, "The output has 8.75"),
        (f"{COMPARE} --min-layer-sqnr 8.8", 1, "fully_connected_0 alone leaves 8.75"),
    ],
)
def test_a_threshold_sets_the_status_and_the_json_stays_whole(line, status, words):
    outcome = qlab_command(*line.split(), "--json")
    assert (outcome.status, json.loads(outcome.out)["samples"]) == (status, 4)
    assert words in outcome.err if words else not outcome.err


def test_nan_crosses_any_threshold_of_a_profile():
    outcome = qlab_command("profile", "float.tflite", "-i", "nan.npy", "--max-clipped", 100)
    assert outcome.status == 1
    assert "NaN or infinity" in outcome.err


@pytest.mark.parametrize(
    "line",
    [
        "profile int8.tflite --max-clipped 1",
        f"{PROFILE} --max-clipped nan",
        f"{PROFILE} --max-clipped 101",
        f"{COMPARE} --min-sqnr nan",
        "compare missing.tflite int8.tflite --data x.npy --min-sqnr 1",
        "info int8.tflite --shape 1,a",
        "info int8.tflite --shape 1,2",
    ],
)
def test_an_error_is_status_2(line):
    outcome = qlab_command(*line.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize(("flags", "macs"), [("", 1), ("--shape 5,1", 5), ("--shape x=7,1", 7)])
def test_info(flags, macs):
    b = qlab.Builder()
    x = b.input("x", "float32", ("batch", 1))
    qlab.save(b.build(b.op("matmul", x, b.constant([[1.0]]))), "open.onnx")
    printed = json.loads(qlab_command("info", "open.onnx", "--json", *flags.split()).out)
    assert (printed["macs"], printed["peak_activation_bytes"]) == (macs, 8 * macs)
