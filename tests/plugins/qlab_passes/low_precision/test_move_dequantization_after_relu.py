import numpy as np
import pytest

import qlab
from qlab import QuantParams

PASS = "move-dequantization-after-relu"
SHAPE = (1, 3, 16, 16)

UNCHANGED = None
INTEGER_RELU = ["relu", "cast", "mul"]
FLOAT_RELU = ["cast", "sub", "relu", "mul"]


def channels(*values):
    return np.float32(values).reshape(1, -1, 1, 1)


def chain(dtype, zero_point, scale, *, shape=SHAPE, quant=None, also=()):
    """cast, sub, mul, relu. "input" makes an operand an input; `also` names more outputs."""
    b = qlab.Builder()

    def operand(name, value):
        is_input = isinstance(value, str)
        return b.input(name, "float32", ()) if is_input else b.constant(np.float32(value))

    x = b.input("q", dtype, shape, quant)
    if scale is not None:
        if dtype != "float32":
            x = b.op("cast", x, to="float32", name="raw")
        if zero_point is not None:
            x = b.op("sub", x, operand("z", zero_point), name="centered")
        x = b.op("mul", x, operand("s", scale), name="real")
    y = b.op("relu", x, name="y")
    return b.build([y, *(b.op("add", name, name) for name in also)])


def rewritten(graph, **options):
    """Give the trace, once the outputs are seen to be the same."""
    trace, q = qlab.transform(graph, PASS, **options), graph.tensors["q"]
    x = np.random.default_rng(0).integers(-128, 256, q.shape).astype(q.dtype)
    assert trace.graph.outputs == graph.outputs
    for found, expected in zip(
        *(qlab.run(g, x).outputs for g in (trace.graph, graph)), strict=True
    ):
        np.testing.assert_array_equal(found, expected, strict=True)
    return trace


def ops_of(trace):
    return [node.op for node in trace.graph.nodes] if trace.applied else UNCHANGED


@pytest.mark.parametrize(
    ("dtype", "zero_point", "scale", "first_form", "today"),
    [
        ("uint8", None, 0.1, INTEGER_RELU, INTEGER_RELU),
        ("int8", None, 0.1, INTEGER_RELU, INTEGER_RELU),
        ("uint8", None, channels(0.1, 0.2, 0.3), INTEGER_RELU, INTEGER_RELU),
        ("uint8", None, channels(0.1, -0.2, 0.3), UNCHANGED, UNCHANGED),
        ("uint8", 128, 0.1, FLOAT_RELU, UNCHANGED),
        ("int8", 127, 0.1, FLOAT_RELU, UNCHANGED),
        ("uint8", None, None, UNCHANGED, UNCHANGED),
        ("float32", None, None, UNCHANGED, UNCHANGED),
    ],
)
def test_what_openvino_expects(dtype, zero_point, scale, first_form, today):
    graph = chain(dtype, zero_point, scale)
    trace = rewritten(graph)
    assert ops_of(trace) == first_form
    assert ops_of(rewritten(graph, subtract="decline")) == today
    if first_form:
        relu = trace.graph.nodes[first_form.index("relu")]
        expected = dtype if first_form is INTEGER_RELU else "float32"
        assert trace.graph.tensors[relu.outputs[0]].dtype == expected


def test_a_relu_that_is_not_behind_a_mul_is_not_matched():
    assert qlab.transform(chain("uint8", None, None), PASS).decisions == ()


def test_a_bare_mul_moves_and_so_does_a_scale_of_zero():
    assert ops_of(rewritten(chain("float32", None, 0.5))) == ["relu", "mul"]
    assert ops_of(rewritten(chain("int8", None, channels(0.1, 0, 0.3)))) == INTEGER_RELU


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (chain("int8", None, channels(0.1, -0.25, 0.3)), "scale is -0.25 but must be at least 0"),
        (chain("int8", None, np.nan), "scale is nan"),
        (chain("int8", None, "input"), "the scale is computed at run time"),
        (chain("int8", "input", 0.1), "the zero point is computed at run time"),
        (chain("int16", 3, 0.1), "type is int16 but must be int8 or uint8"),
        (chain("float32", 3, 0.1), "type is float32"),
        (chain("uint8", 3.25, 0.1), "from a code is 0.25 but must be at most 0.1"),
        (chain("int8", channels(0, 128, 0), 0.1), "from a code is 1 but"),
        (chain("uint8", -1, 0.1), "from a code is 1 but"),
    ],
)
def test_reasons_to_decline(graph, reason):
    (decision,) = qlab.transform(graph, PASS).decisions
    assert not decision.applied
    assert reason in str(decision)


def test_a_zero_point_near_a_code_will_do_unless_it_has_to_be_one():
    graph = chain("uint8", 3.0625, 0.1)
    assert ops_of(rewritten(graph)) == FLOAT_RELU
    assert ops_of(rewritten(graph, subtract="move")) == UNCHANGED


@pytest.mark.parametrize("zero_point", [-3, channels(-128, 0, 127)])
def test_moving_the_zero_point_too(zero_point):
    trace = rewritten(chain("int8", zero_point, 0.1), subtract="move")
    assert ops_of(trace) == ["maximum", "cast", "sub", "mul"]
    assert trace.graph.tensors[trace.graph.nodes[0].outputs[0]].dtype == np.int8


def test_the_integer_relu_reads_raw_codes_whatever_their_parameters():
    trace = rewritten(chain("int8", None, 0.1, quant=QuantParams(0.5, -100)))
    assert trace.graph.tensors[trace.graph.nodes[0].outputs[0]].quant is None


@pytest.mark.parametrize("subtract", ["keep", "move"])
@pytest.mark.parametrize("shared", ["raw", "centered", "real"])
def test_other_readers_keep_the_original_chain(shared, subtract):
    graph = chain("uint8", 128, 0.1, also=[shared])
    new = rewritten(graph, subtract=subtract).graph

    def nodes_before(graph, tensor):
        node = graph.producer(tensor)
        return [*nodes_before(graph, node.inputs[0]), node] if node else []

    others, own = (nodes_before(new, name) for name in reversed(new.outputs))
    assert others == nodes_before(graph, graph.outputs[1])
    assert len(own) == 4
    assert not set(own) & set(others)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 1, 2, 1, 2, 3)])
def test_any_rank_and_channel_axis(shape):
    assert ops_of(rewritten(chain("int8", None, [0.1, 0.2, 0.3], shape=shape))) == INTEGER_RELU


def test_with_expand_dequantize_it_applies_to_a_loaded_model():
    graph, x = qlab.examples.load("digits-mixed"), qlab.examples.samples().x
    trace = qlab.transform(graph, "expand-dequantize", PASS, subtract="move")
    ops = [node.op for node in trace.graph.nodes]
    assert "maximum" in ops
    assert not {"relu", "dequantize"} & set(ops)
    np.testing.assert_array_equal(qlab.run(trace.graph, x).outputs, qlab.run(graph, x).outputs)
