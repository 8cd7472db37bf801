"""Concatenation: cases worked by hand."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams


def test_a_wide_input_crushes_a_narrow_one():
    b, wide = qlab.Builder(), QuantParams(640 / 255, -128)
    box, scores = b.input("box", "int8", (1,), wide), b.input("s", "int8", (2,), QuantParams(0.01))
    graph = b.build(b.op("concat", box, scores))
    run = qlab.run(graph, {"box": [640.0], "s": [0.9, 0.1]})
    assert run.outputs[0].tolist() == [127, -128, -128]


def test_shapes_must_agree_on_the_other_axes():
    b = qlab.Builder()
    parts = [b.constant(np.zeros(shape, np.float32)) for shape in ((1, 2), (2, 2))]
    with pytest.raises(qlab.Error, match="may differ only along axis 1"):
        b.build(b.op("concat", *parts, axis=1))
