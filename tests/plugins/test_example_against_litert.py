import numpy as np

import qlab
import qlab_example
from qlab.testing import Draw
from support import oracle
from support.agreement import assert_same


def test_the_custom_op_equals_litert_on_its_default_path(tmp_path):
    with qlab.register(qlab_example):
        for seed in range(60):
            draw = Draw(seed, 5)
            shape, (filters, *window) = draw.shape(4), draw.shape(3)
            weights = draw.constant(draw.values("float32", (filters, *window, shape[3])))
            bias, x = (
                draw.constant(draw.values("float32", [filters])),
                draw.tensor("float32", shape),
            )
            stride = [draw.pick(*range(1, size + 1)) for size in window]
            y = draw.op(
                "mediapipe_transpose_conv",
                x,
                weights,
                bias,
                stride=stride,
                padding=draw.pick("same", "valid"),
            )
            qlab.save(graph := draw.build(y), path := tmp_path / "m.tflite")
            values = draw.values("float32", shape)
            ((expected,),) = oracle.outputs(path.read_bytes(), [[values]], "xnnpack")
            assert_same(qlab.run(graph, np.float32(values))[y], expected, f"seed {seed}")
