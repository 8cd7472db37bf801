"""The gradient at the rounding and at the clamp, worked by hand."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.training.backward import backward
from qlab.training.float_nodes import nodes_between
from qlab.training.forward import Forward
from qlab.training.samples import Sample, shifted
from qlab.training.weights import Weights


def test_an_activation_and_its_scale():
    b = qlab.Builder()
    codes = b.op("quantize", b.input("x", "float32", (1, 5)), quant=QuantParams(0.5, 0), name="q")
    graph = b.build(b.op("dequantize", codes, name="y"))
    x, dy = np.float32([[[0.2, -1.1, 63.6, 70, -90]]]), np.float32([[[1, 2, 3, 4, 5]]])
    values = Forward(graph, ["y"], keep_all=True)([x])
    assert values["y"].ravel().tolist() == [0, -1, 63.5, 63.5, -64]

    found, of_scales = backward(
        nodes_between(graph, ["x"], ["y"]), graph.tensors, values, {"y": dy}
    )
    assert found["x"].ravel().tolist() == [1, 2, 3, 0, 0]
    rounding, clamping = -0.2 * 1 + 0.1 * 2 - 0.1 * 3, 63.5 * 4 - 64 * 5
    assert of_scales == {"q": pytest.approx(rounding + clamping, abs=1e-4)}


def test_weights_and_their_scales():
    tensor = qlab.Tensor("w", "int4", quant=QuantParams([0.5, 2], axis=0), data=[[1, 0], [-1, 1]])
    weights, latent = Weights.of(tensor, owns_scale=True), np.float32([[1.4, 0.6], [-1.6, 0.4]])
    rounded = weights.rounded(latent, np.log([2, 1]))
    assert (rounded.data.tolist(), rounded.quant.scale.tolist()) == ([[1, 1], [-1, 0]], [1, 2])

    d_latent, d_scales = weights.gradients(np.float32([[1, 2], [3, 4]]), latent, rounded)
    assert d_latent.tolist() == [[1, 2], [0, 8]]
    assert d_scales.tolist() == pytest.approx([1 * 1 + 2 * 1, 3 * -2 + 4 * 0])


@pytest.mark.parametrize("shape", [(1, 32, 16, 3), (1, 3, 32, 16)])
def test_an_image_moves_along_its_sides_only(shape):
    x, rng = np.arange(32 * 16 * 3.0).reshape(shape), np.random.default_rng(0)
    centre = tuple(size // 2 for size in shape)
    sources = {int(shifted(Sample((x,)), rng).inputs[0][centre]) for _ in range(200)}
    moves = np.ptp(np.unravel_index(list(sources), shape), axis=1)
    assert moves.tolist() == [{32: 4, 16: 2}.get(size, 0) for size in shape]


@pytest.mark.parametrize(("labels", "places"), [(1, 9), (16 * 16, 1)])
def test_an_image_stays_under_the_labels_of_its_pixels(labels, places):
    sample = Sample((np.arange(256.0).reshape(1, 16, 16, 1),), np.zeros(labels, int))
    rng = np.random.default_rng(0)
    assert len({shifted(sample, rng).inputs[0][0, 8, 8, 0] for _ in range(200)}) == places
