"""The restrictions are true both ways: a runtime fails where it objects, and nowhere else."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import ARITHMETICS
from support.cases import CASES
from support.draws import Draw
from support.tflite_files import OneOp, fed, options, result, stored
from support.verdicts import verdict

LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
LAYER_KINDS = [
    "int8+int4",
    "int8+int4+channels",
    "int16+int4+channels",
    "int16+channels+bias32",
    "float32+int8",
    "float32+int4+channels",
    "uint8+channels",
]
each_runtime = pytest.mark.parametrize("kernels", ARITHMETICS)


def maker(name):
    """Give the maker of a case, also for a type that LiteRT lacks."""
    code, kind = name.split("-")
    return CASES.get(name) or partial(CASES[f"{code}-float32"].func, code=code, kind=kind)


def case_of(name, seed=1):
    return maker(name)(Draw(seed))


def disagreements(cases, kernels):
    runtime, found = qlab.current_registry().arithmetics[ARITHMETICS[kernels]], []
    for name, case in cases.items():
        graph, outcome = verdict(case, kernels)
        objections = runtime.objections(graph.nodes[0], graph.tensors)
        if (outcome == "runs") == bool(objections):
            found.append(f"{name}: it {outcome}; {[each.reason for each in objections]}")
    return found


def with_output(case, **changes):
    return replace(case, outputs=[replace(case.outputs[0], **changes), *case.outputs[1:]])


def with_input(case, position, **changes):
    inputs = list(case.inputs)
    inputs[position] = replace(inputs[position], **changes)
    return replace(case, inputs=inputs)


def codes(*shape):
    return fed(Draw(0).values("int8", shape), 0.05, 0)


@each_runtime
def test_layers_in_every_type(kernels):
    names = [f"{code}-{kind}" for code in LAYERS for kind in (*LAYER_KINDS, "uint8", "int8")]
    assert disagreements({name: case_of(name, 4) for name in names}, kernels) == []


@pytest.mark.large
@each_runtime
def test_every_op_in_every_type(kernels):
    codes = [name.split("-")[0] for name in CASES if name.endswith("-float32")]
    names = [name for name in CASES if "large" not in name] + [
        f"{code}-{kind}"
        for code in codes
        for kind in ("int8", "uint8", "int16", "int32", "int64")
        if code not in (*LAYERS, "UNIDIRECTIONAL_SEQUENCE_LSTM", "FLOOR_DIV", "FLOOR_MOD", "POW")
    ]
    # qlab compares int16 codes as LiteRT does, so those have a test of their own.
    names = [name for name in names if not re.fullmatch(".*(LESS|GREATER|EQUAL)-int16", name)]
    cases = {name: case_of(name, 0) for name in names}
    assert disagreements(cases, kernels) == []


@each_runtime
def test_fixed_output_ranges(kernels):
    cases = {}
    for code in ("LOGISTIC", "TANH", "SOFTMAX"):
        for kind in ("int8", "int16"):
            case = case_of(f"{code}-{kind}", 2)
            scale, zero_point = case.outputs[0].scale, case.outputs[0].zero_point
            cases[f"{code} {kind}"] = case
            cases[f"{code} {kind} nearly"] = with_output(case, scale=scale * 1.0005)
            cases[f"{code} {kind} scale"] = with_output(case, scale=scale * 1.3)
            cases[f"{code} {kind} zero point"] = with_output(case, zero_point=zero_point + 9)
    assert disagreements(cases, kernels) == []


@each_runtime
def test_the_parameters_of_layers(kernels):
    cases = {}
    for name in (f"{code}-{kind}" for code in LAYERS for kind in ("int8", "int8+channels")):
        drawn = (case_of(name, seed) for seed in range(3, 50))
        case = next(c for c in drawn if len([*filter(None, c.inputs)]) == 3 + (name[0] == "T"))
        far = case.inputs[-1].scale + np.float32(0.03 * case.outputs[0].scale)
        cases[f"{name} bias scale"] = with_input(case, -1, scale=far)
        cases[f"{name} bias zero point"] = with_input(case, -1, zero_point=3)
        cases[f"{name} weights zero point"] = with_input(case, 1, zero_point=5)
    assert disagreements(cases, kernels) == []


@each_runtime
def test_int16_with_a_zero_point(kernels):
    def moved(spec):
        return replace(spec, zero_point=3000) if spec and spec.dtype == "int16" else spec

    cases = {}
    for code in (*LAYERS[:3], "ADD", "MUL", "RELU", "MEAN", "MAX_POOL_2D", "CONCATENATION", "PAD"):
        case = case_of(f"{code}-int16")
        inputs, outputs = ([*map(moved, specs)] for specs in (case.inputs, case.outputs))
        cases[code] = replace(case, inputs=inputs, outputs=outputs)
    assert disagreements(cases, kernels) == []


@each_runtime
def test_sizes_settings_and_ops_that_qlab_lacks(kernels):
    y, x = [result("int8", 0.05, 0)], fed(np.ones((1, 4), np.float32))
    cases = {
        f"concat of {count}": OneOp("CONCATENATION", [codes(1, 2) for _ in range(count)], y)
        for count in (10, 11)
    }
    for rank in (5, 6, 7):
        cases[f"pad {rank}"] = OneOp("PAD", [codes(*[2] * rank), stored([[1, 0]] * rank)], y)
    order = fed(np.int32([1, 0]))
    cases["computed order"] = OneOp("TRANSPOSE", [codes(2, 2), order], y)
    axes = stored(np.int64([1]))
    cases["int64 axes"] = OneOp("MEAN", [codes(2, 2), axes], y, options("Reducer"))
    for code in ("ZEROS_LIKE", "SIGN", "MyOwnOp"):
        cases[code] = OneOp(code, [x], [result("float32")])
    cases["add"] = OneOp("ADD", [codes(1, 9), codes(1, 9)], [result("int8", 5e-8, 0)])
    cases["no bias"] = replace(case := case_of("DEPTHWISE_CONV_2D-int8"), inputs=case.inputs[:2])
    cases["float, no bias"] = replace(
        case := case_of("DEPTHWISE_CONV_2D-float32"), inputs=case.inputs[:2]
    )
    assert disagreements(cases, kernels) == []


@each_runtime
@pytest.mark.parametrize("code", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "RESHAPE", "CONCATENATION"])
def test_an_op_that_cannot_rescale_never_gives_the_real_values(code, kernels):
    case = case_of(f"{code}-int8")
    (scale, zero_point) = case.outputs[0].scale, case.outputs[0].zero_point
    (before,) = oracle.outputs(case.file(), [case.feed])[0]
    halved = np.rint((before.astype(int) - zero_point) / 2 + zero_point).astype(np.int8)
    graph, outcome = verdict(with_output(case, scale=2 * scale), kernels, [halved])
    runtime = qlab.current_registry().arithmetics[ARITHMETICS[kernels]]
    assert runtime.objections(graph.nodes[0], graph.tensors)[0].effect == outcome


@each_runtime
def test_int16_codes_on_two_scales_are_not_compared_rightly(kernels):
    a, b = fed(np.int16([[3, 3]]), 1.0, 0), fed(np.int16([[4, 8]]), 0.5, 0)
    graph, outcome = verdict(
        OneOp("LESS", [a, b], [result("bool")]), kernels, [np.array([False, True])]
    )
    runtime = qlab.current_registry().arithmetics[ARITHMETICS[kernels]]
    assert runtime.objections(graph.nodes[0], graph.tensors)[0].effect == outcome


@each_runtime
@pytest.mark.parametrize("length", [511, 512])
def test_a_long_softmax_is_a_risk_and_no_objection(length, kernels):
    x, y = fed(np.zeros((1, length), np.int8), 0.1, 0), result("int8", 1 / 256, -128)
    graph, outcome = verdict(OneOp("SOFTMAX", [x], [y], options("Softmax", beta=1.0)), kernels)
    runtime = qlab.current_registry().arithmetics[ARITHMETICS[kernels]]
    assert runtime.objections(graph.nodes[0], graph.tensors) == []
    assert bool(runtime.risks(graph.nodes[0], graph.tensors)) == (outcome == "refuses")
