"""The built-in plugins pass the checks that others are asked to run."""

import numpy as np
import pytest

from qlab.testing import check_format, check_kernel, check_pass


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("add", np.add),
        ("sub", np.subtract),
        ("mul", np.multiply),
        ("relu6", lambda x: np.clip(x, 0, 6)),
    ],
)
def test_kernels_are_near_their_equations(op, reference):
    # Rounding twice can miss the nearest code by up to half a step more.
    check_kernel(op, reference, types=("float32", "int8", "uint8"), tolerance=1, backend="numpy")


def add_with_activation(draw):
    x, activation = draw.tensor("int8", draw.shape(2)), draw.pick("relu", "relu6")
    return draw.build(draw.op("add", x, x, activation=activation, quant=draw.params("int8")))


def relu_after_dequantize(draw):
    return draw.build(draw.op("relu", draw.op("dequantize", draw.tensor("int8", draw.shape(2)))))


@pytest.mark.parametrize(
    ("name", "graphs"),
    [
        ("remove-trivial-activation", add_with_activation),
        ("expand-dequantize", relu_after_dequantize),
    ],
)
def test_passes_keep_their_promises(name, graphs):
    check_pass(name, graphs, trials=8)


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_formats_give_back_what_they_got(suffix):
    check_format(suffix, relu_after_dequantize)
