"""Whatever the shape of the factor, `fold-integer-sums` keeps the output's shape and values."""

import numpy as np
import pytest

import qlab
from support import oracle

pytest.importorskip("onnx")
from support.onnx_files import from_text, load_model

RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(2, 4)))
BODY = (
    "q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z, zero_point) "
    "c = Cast<to=1>(p)  f = Mul(s, scales)  y = Mul(c, f)"
)


@pytest.mark.parametrize(
    ("scales", "shape", "is_folded"),
    [
        (0.1, [2, 2], True),
        ([0.1, 0.2], [2, 2], True),
        ([[0.1], [0.2]], [2, 2], False),
        ([0.1, -0.2], [2, 2], False),
        ([[[0.1, 0.2]]], [1, 2, 2], False),
    ],
    ids=["one", "per channel", "per row", "negative", "more axes"],
)
def test_factors(scales, shape, is_folded):
    stored = {
        "w": RNG.integers(256, size=(4, 2), dtype=np.uint8),
        "zero_point": np.array(100, np.uint8),
        "scales": np.array(scales, np.float32),
    }
    model = from_text(f"(float[2, 4] x) => (float{shape} y) {{ {BODY} }}", stored, 17)
    trace = qlab.transform(load_model(model), "fold-integer-sums")
    expected = oracle.outputs(model.SerializeToString(), [[X]], "onnx")[0][0].reshape(shape)
    np.testing.assert_allclose(qlab.run(trace.graph, X)["y"], expected, rtol=1e-6, strict=True)
    assert bool(trace.applied) == is_folded
