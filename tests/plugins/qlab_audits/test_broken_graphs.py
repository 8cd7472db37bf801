"""invalid-parameters, and that no rule stumbles over a graph that is broken."""

import json
import math
import random
import sys
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("tensor", ["x", "w", "y"])
@pytest.mark.parametrize(
    ("params", "fault"),
    [
        (QuantParams(0.0), "the scale 0 "),
        (QuantParams(-1.0), "the scale -1 "),
        (QuantParams(math.nan), "the scale nan "),
        (QuantParams(math.inf), "the scale inf "),
        (QuantParams(1e-60), "the scale 1e-60 "),  # 0 as a float32
        (QuantParams(1.0, 128), "the zero point 128 "),
        (QuantParams([1, 1, 1], axis=0), "3 scales along axis 0 do not fit"),
        (None, "no scale or zero point"),
    ],
)
def test_unusable_parameters_are_one_error(dense, tensor, params, fault):
    (finding,) = qlab.audit(dense([[1, 2], [3, 4]], [5, 6], **{tensor: params})).findings
    assert (finding.kind, finding.severity) == ("invalid-parameters", "error")
    assert finding.numbers["tensor"] == tensor
    assert fault in finding.message


def test_parameters_at_the_edge_are_valid(found, dense):
    assert found(dense([[1]], x=QuantParams(1e-38, 127)), "invalid-parameters") == []


def test_a_pruned_channel_with_the_scale_zero_is_an_error(found, dense):
    graph = dense([[0, 0], [127, -127]], w=QuantParams([0, 1 / 127], axis=0))
    (finding,) = found(graph, "invalid-parameters")
    assert (finding.severity, finding.numbers["scale"]) == ("error", [0, 1 / 127])


def test_scales_must_run_along_the_output_channels(found, dense):
    (finding,) = found(dense([[1, 2], [3, 4]], w=QuantParams([1, 2], axis=1)), "invalid-parameters")
    assert "2 scales on axis 1, but the output channels run along axis 0" in finding.message


def test_parameters_that_no_kernel_reads_are_a_warning(found, dense):
    graph = dense([[1]], [1], b=QuantParams(0.0))
    assert [f.severity for f in found(graph, "invalid-parameters")] == ["warning"]


def test_integers_that_stand_for_themselves_need_no_parameters():
    b = qlab.Builder()
    x = b.input("x", "int8", (4,))
    assert qlab.audit(b.build(b.op("relu", b.op("add", x, x)))).findings == ()


ODD_PARAMS = [
    None,
    *map(QuantParams, (0.0, -1.0, math.nan, math.inf, 1e-44, 3e38, 1e300)),
    QuantParams(1.0, 2**40),
    *(QuantParams([1.0] * count, axis=axis) for count in (2, 8) for axis in (0, 1, -1, 9)),
]
ODD_TYPES = [None, "float32", "int4", "uint8", "int16", "int64", "uint64", "bool", "complex64"]
ODD_SHAPES = [(), (0,), (8,), (2, 4), (8, 0), (2, 2, 2), (8, 1, 1, 1, 1)]


def damaged_tensor(tensor, rng):
    shape, dtype = rng.choice(ODD_SHAPES), rng.choice(ODD_TYPES)
    if tensor.data is None:
        changes = [{"dtype": dtype}, {"shape": rng.choice([None, (None, None), shape])}]
    else:
        changes = [{"dtype": dtype, "data": tensor.data != 0}, {"data": np.ones(shape, np.int8)}]
        changes.append({"data": None, "is_state": True})
    return replace(tensor, **rng.choice([*changes, {"quant": rng.choice(ODD_PARAMS)}]))


def damaged_node(node, rng):
    changes = [
        {"op": "custom"},
        {"op": rng.choice(list(qlab.current_registry().ops)), "attrs": {}},
        {"op": rng.choice(["add", "concat", "quantize", "matmul", "matmul_integer"]), "attrs": {}},
        {"inputs": node.inputs[:-1]},
        {"inputs": node.inputs[::-1]},
        {"attrs": {**node.attrs, "activation": rng.choice(["tanh", "relu6", "odd"])}},
    ]
    return replace(node, **rng.choice(changes))


def damaged(graph, seed):
    rng = random.Random(seed)
    tensors = {
        n: damaged_tensor(t, rng) if rng.random() < 0.3 else t for n, t in graph.tensors.items()
    }
    nodes = [damaged_node(node, rng) if rng.random() < 0.2 else node for node in graph.nodes]
    return replace(graph, nodes=nodes, tensors=tensors)


@pytest.mark.parametrize("name", ["digits-int8", "digits-mixed", "digits-qdq"])
def test_random_damage_gives_findings_and_never_an_exception(name):
    graph = qlab.examples.load(name)
    audits = [qlab.audit(damaged(graph, seed)) for seed in range(12)]
    plain = json.loads(json.dumps([audit.to_dict() for audit in audits], allow_nan=False))
    assert "invalid-parameters" in {f["kind"] for audit in plain for f in audit["findings"]}


def test_scales_whose_ratio_overflows_give_no_python_warning():
    b = qlab.Builder()
    x = b.input("x", "uint8", (1,), QuantParams(3e38))
    assert (
        qlab.audit(b.build(b.op("concat", x, x, quant=QuantParams(1e-44)))).at_least("error") == ()
    )


def test_a_graph_without_nodes_has_no_findings():
    b = qlab.Builder()
    assert qlab.audit(b.build(b.input("x", "int8", (0,)))).findings == ()


def calls_to_audit(branches):
    """Count function calls, which unlike seconds do not depend on the machine."""
    b = qlab.Builder()
    x = b.op("dequantize", b.input("x", "int8", (1,), QuantParams(1.0)))
    joined = b.op("concat", *(b.op("add", x, x) for _ in range(branches)))
    graph = b.build([b.op("quantize", joined, quant=QuantParams(99.0)) for _ in range(branches)])
    events = []
    sys.setprofile(lambda *_: events.append(None))
    try:
        qlab.audit(graph)
    finally:
        sys.setprofile(None)
    return len(events)


def test_the_work_is_linear_in_the_nodes():
    small, large = calls_to_audit(30), calls_to_audit(120)
    assert large < 4.2 * small
