import numpy as np
import pytest

import qlab
from qlab import QuantParams


def dequantizing(dtype, params):
    b = qlab.Builder()
    return b.build(b.op("dequantize", b.input("q", dtype, (2, 128), params), name="y"))


@pytest.mark.parametrize(
    ("dtype", "params", "ops"),
    [
        ("uint8", QuantParams(0.1, 3), ["cast", "sub", "mul"]),
        ("int8", QuantParams(1 / 3), ["cast", "mul"]),
        ("int16", QuantParams([0.1, 0.7], [0, -5], axis=0), ["cast", "sub", "mul"]),
    ],
)
def test_the_chain_gives_the_same_bits(dtype, params, ops):
    graph, codes = dequantizing(dtype, params), (np.arange(256) * 251).astype(dtype).reshape(2, -1)
    expanded = qlab.transform(graph, "expand-dequantize").graph
    assert [node.op for node in expanded.nodes] == ops
    assert qlab.run(expanded, codes)["y"].tobytes() == qlab.run(graph, codes)["y"].tobytes()


@pytest.mark.parametrize(
    ("dtype", "params", "reason"),
    [
        ("int32", QuantParams(0.1), "type is int32"),  # float32 cannot hold every code
        ("float16", None, "type is float16"),
        ("int8", None, "quantization is missing"),
    ],
)
def test_declines(dtype, params, reason):
    (decision,) = qlab.transform(dequantizing(dtype, params), "expand-dequantize").decisions
    assert not decision.applied
    assert reason in str(decision)
