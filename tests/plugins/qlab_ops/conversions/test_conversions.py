"""quantize, dequantize and cast."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support.agreement import assert_identical, check_random_cases
from support.tflite_files import OneOp, result, stored


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "float16"])
def test_dequantize_equals_litert_bit_for_bit(dtype):
    def make_case(draw):
        return OneOp("DEQUANTIZE", [draw.tensor(dtype, (1, 300))], [result("float32")])

    check_random_cases(make_case, compare=assert_identical)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int4"])
def test_dequantize_per_channel_equals_litert_bit_for_bit(dtype):
    def make_case(draw):
        shape = draw.shape(2, 4)
        axis, narrow = draw.integer(0, len(shape) - 1), dtype == "int4"
        codes = draw.values("int8", shape, -8, 7) if narrow else draw.values(dtype, shape)
        scales = [draw.scale() for _ in range(shape[axis])]
        zeros = 0 if narrow else [draw.zero_point(dtype) for _ in scales]
        x = stored(codes, scales, zeros, axis, dtype=dtype)
        return OneOp("DEQUANTIZE", [x], [result("float32")])

    check_random_cases(make_case, compare=assert_identical)


def converting(op, dtype, input_params=None, **attrs):
    b = qlab.Builder()
    return b.build(b.op(op, b.input("x", dtype, (None,), input_params), **attrs))


def test_quantize_rounds_ties_away_from_zero():
    graph = converting("quantize", "float32", quant=QuantParams(1.0))
    assert qlab.run(graph, [0.5, 1.5, 2.5, -0.5]).outputs[0].tolist() == [1, 2, 3, -1]


def test_quantize_saturates_on_huge_values_and_refuses_nan():
    graph = converting("quantize", "float32", quant=QuantParams(0.1, 3))
    assert qlab.run(graph, [np.inf, -np.inf, 1e30, -1e30]).outputs[0].tolist() == [127, -128] * 2
    with pytest.raises(qlab.Error, match=r"quantize_0.*at \(1,\) is NaN"):
        qlab.run(graph, [0, np.nan])


def test_dequantize_int32_does_not_wrap():
    graph = converting("dequantize", "int32", QuantParams(0.5, -1))
    (y,) = qlab.run(graph, np.int32([2**31 - 1, -3])).outputs
    assert_identical(y, np.float32([2**30, -1]))


@pytest.mark.parametrize("dtype", ["float32", "bool", "int64"])
def test_dequantize_names_a_type_that_it_cannot_take(dtype):
    with pytest.raises(qlab.Error, match=f"dequantize_0.*the input is {dtype}, not int8, uint8"):
        qlab.run(converting("dequantize", dtype), np.zeros(2, dtype))


def test_dequantize_has_one_input_and_one_output():
    graph = converting("dequantize", "int8", QuantParams(1.0))
    (node,), spare = graph.nodes, {**graph.tensors, "spare": qlab.Tensor("spare")}
    for changed, message in (
        (replace(node, inputs=("x", "x")), "2 inputs, but the op is dequantize"),
        (replace(node, inputs=()), "0 inputs"),
        (replace(node, outputs=(*node.outputs, "spare")), "2 outputs, but needs 1"),
    ):
        with pytest.raises(qlab.Error, match=message):
            qlab.prepare(replace(graph, nodes=[changed], tensors=spare))


def test_a_constant_is_dequantized_once_per_runner_on_first_use():
    b, params = qlab.Builder(), QuantParams(0.5, 1)
    fixed = b.op("dequantize", b.constant(np.int8([3, 5]), quant=params))
    varying = b.op("dequantize", b.input("x", "int8", (2,), params))
    graph, calls = b.build([fixed, varying]), []
    built_in = qlab.current_registry().kernels["dequantize"][-1]

    def counting(site, x):
        plan = built_in.prepare(site, x)
        return replace(plan, run=lambda x: calls.append(site.node.name) or plan.run(x))

    with qlab.register(qlab.Kernel("dequantize", counting)):
        runner, other = qlab.prepare(graph), qlab.prepare(graph)
    assert calls == []
    first, second = runner(np.int8([1, 3])), runner(np.int8([7, 9]))
    assert calls == ["dequantize_0", "dequantize_1", "dequantize_1"]
    assert np.shares_memory(first[fixed], second[fixed])
    assert first[fixed].tolist() == [1, 2]
    assert not first[fixed].flags.writeable
    assert (first[varying].tolist(), second[varying].tolist()) == ([0, 1], [3, 4])
    assert not np.shares_memory(other(np.int8([0, 0]))[fixed], first[fixed])
