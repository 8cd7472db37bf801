from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import Graph, Node, QuantParams, Tensor

PASS = "propagate-data-types"


def one_node(op, input_types, outputs=1, quant=None, **attrs):
    inputs = {f"x{i}": Tensor(f"x{i}", dtype) for i, dtype in enumerate(input_types)}
    results = {f"y{i}": Tensor(f"y{i}", quant=quant) for i in range(outputs)}
    node = Node("it", op, tuple(inputs), tuple(results), attrs)
    return Graph((node,), inputs | results, tuple(inputs), tuple(results))


def output_types(graph):
    typed = qlab.transform(graph, PASS).graph
    return [typed.tensors[name].type_name for name in typed.outputs]


FIRST_INPUT = {
    1: "squeeze floor",
    2: "reduce_max reduce_min reduce_sum reduce_all mean pad reshape tile transpose concat gather",
    3: "conv2d depthwise_conv2d fully_connected slice space_to_batch batch_to_space",
    4: "strided_slice",
}


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (one_node("dequantize", ["uint8"]), ["float32"]),
        (one_node("resize_bilinear", ["uint8", "int32"]), ["float32"]),
        (one_node("resize_bilinear", ["uint8", "int32"], quant=QuantParams(1.0)), ["uint8"]),
        *(
            (one_node(op, ["int8", "int8"]), ["bool"])
            for op in ("less", "less_equal", "greater", "greater_equal")
        ),
        (one_node("shape", ["float32"]), ["int32"]),
        (one_node("shape", ["float32"], to="int64"), ["int64"]),
        *(
            (one_node(op, ["uint8", *["int32"] * (count - 1)]), ["uint8"])
            for count, ops in FIRST_INPUT.items()
            for op in ops.split()
        ),
        *(
            (one_node(op, ["uint8"], window=2), ["uint8"])
            for op in ("average_pool2d", "max_pool2d", "l2_pool2d")
        ),
        (one_node("switch", ["int8", "bool"], outputs=2), ["int8", "int8"]),
        (one_node("split", ["int32", "uint8"], outputs=3, parts=3), ["uint8"] * 3),
        (one_node("concat_v1", ["int32", "uint8", "uint8"]), ["uint8"]),
        (one_node("cast", ["uint8"], to="int16"), ["int16"]),
        (one_node("mystery", ["int8"], 2, output_types=["bool", "int4"]), ["bool", "int4"]),
        (one_node("add", ["int16", "int16"]), ["int16"]),
        (one_node("relu", ["float32"]), ["float32"]),
        (
            one_node("quantized_relu", ["uint8", "float32", "float32"], 3),
            ["uint8", *["float32"] * 2],
        ),
    ],
    ids=lambda value: value.nodes[0].op if isinstance(value, Graph) else "",
)
def test_type_rules(graph, expected):
    assert output_types(graph) == expected


@pytest.mark.parametrize("declared", [[], ["int8"], ["int8"] * 3])
def test_an_unknown_op_needs_one_declared_type_per_output(declared):
    trace = qlab.transform(one_node("mystery", ["int8"], 2, output_types=declared), PASS)
    assert not trace.applied
    assert f"declared types is {len(declared)} but must be 2" in str(trace.decisions[0])


def test_a_node_waits_for_the_types_of_all_inputs():
    trace = qlab.transform(one_node("reshape", ["int8", None]), PASS)
    assert [decision.outcome for decision in trace.decisions] == ["waiting"]
    assert trace.graph.tensors["y0"].dtype is None


def test_an_absent_optional_input_does_not_block():
    graph = one_node("fully_connected", ["int8", "int8"])
    spelt_out = replace(graph, nodes=[replace(graph.nodes[0], inputs=("x0", "x1", qlab.ABSENT))])
    assert output_types(graph) == output_types(spelt_out) == ["int8"]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (one_node("add", ["int8", "float32"]), "share one type, but they are int8 and float32"),
        (one_node("split", ["int32"], 2), "1 input, but the op is split"),
        (one_node("concat_v1", ["int32"]), "1 input, but the op is concat_v1"),
        (one_node("conv2d", []), "0 inputs"),
        (one_node("cast", ["int8"], 2, to="bool"), "2 outputs, but needs 1"),
    ],
)
def test_faults_name_the_node(graph, message):
    with pytest.raises(qlab.Error, match=f"Node it .*{message}"):
        qlab.transform(graph, PASS)


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_nodes_reaches_the_same_fixed_point(seed):
    b = qlab.Builder()
    x = b.op("dequantize", b.op("relu", b.input("q", "int8", (2,))))
    graph = b.build(b.op("cast", b.op("less", x, b.op("relu", x)), to="uint8"), infer=False)
    order = np.random.default_rng(seed).permutation(5)
    trace = qlab.transform(replace(graph, nodes=[graph.nodes[i] for i in order]), PASS)
    types = [trace.graph.tensors[node.outputs[0]].type_name for node in graph.nodes]
    assert types == ["int8", "float32", "float32", "bool", "uint8"]
    assert len(trace.applied) == 5
    assert qlab.transform(trace.graph, PASS).decisions == ()


def test_a_wrong_type_is_corrected():
    graph = one_node("dequantize", ["int8"])
    wrong = replace(graph, tensors={**graph.tensors, "y0": Tensor("y0", "int8")})
    assert output_types(wrong) == ["float32"]


def test_a_plugins_op_brings_its_own_rule():
    with qlab.register(qlab.OpDef("count", types=lambda node, inputs, outputs: "int64")):
        assert output_types(one_node("count", ["bool"])) == ["int64"]
