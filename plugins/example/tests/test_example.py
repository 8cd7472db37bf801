import numpy as np
import pytest

import qlab
import qlab_example
from qlab.testing import check_format, check_kernel, check_pass


@pytest.fixture(autouse=True)
def _registered():
    with qlab.register(qlab_example):
        yield


def layer(draw, paddings=("same", "valid")):
    shape, (filters, *window) = draw.shape(4), draw.shape(3)
    weights = draw.constant(draw.values("float32", (filters, *window, shape[3])))
    bias, x = draw.constant(draw.values("float32", [filters])), draw.tensor("float32", shape)
    attrs = {"stride": (draw.pick(1, 2), draw.pick(1, 2, 3)), "padding": draw.pick(*paddings)}
    return draw.build(draw.op("mediapipe_transpose_conv", x, weights, bias, **attrs))


def pixel_by_pixel(x, weights, bias, *, stride):
    (_, height, width, _), (down, across) = weights.shape, stride
    size = ((x.shape[1] - 1) * down + height, (x.shape[2] - 1) * across + width)
    y = np.zeros((len(x), *size, len(bias))) + bias
    for sample, row, column in np.ndindex(x.shape[:3]):
        window = y[sample, row * down :, column * across :][:height, :width]
        window += np.moveaxis(weights @ x[sample, row, column], 0, -1)
    return y


def test_the_kernel():
    check_kernel(lambda draw: layer(draw, ["valid"]), pixel_by_pixel)


def test_the_options_survive_saving():
    check_format(".tflite", layer)


def test_the_pass():
    check_pass("use-builtin-transpose-conv", layer)


def test_the_atlas_shows_both_outcomes():
    view = qlab.widgets.atlas("use-builtin-transpose-conv")
    assert view.scene.decision.applied
    assert not view.set(height="open").scene.decision.applied


def test_the_audit_rule_is_content_after_the_pass():
    graph = layer(qlab.testing.Draw(seed=0, size=3))
    assert [finding.kind for finding in qlab.audit(graph).findings] == ["needs-mediapipe"]
    assert not qlab.audit(qlab.transform(graph, "use-builtin-transpose-conv").graph).findings


@pytest.mark.parametrize(
    ("values", "activations", "params"),
    [
        ([0, 3], "int8", (2**-6, -128)),
        ([-3, 1], "int8", (2**-5, 0)),
        ([0, 3], "int16", (2**-13, 0)),
    ],
)
def test_the_calibrator(values, activations, params):
    b = qlab.Builder()
    graph = b.build(b.op("abs", b.input("x", "float32", (1, 2))))
    integer = qlab.quantize(graph, [values], calibrator="power-of-two", activations=activations)
    assert integer.tensors["x"].quant == qlab.QuantParams(*params)
