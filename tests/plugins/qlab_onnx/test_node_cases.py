"""ONNX's own node tests, for every op that qlab translates."""

import pickle
import re
import warnings
from contextlib import suppress
from copy import deepcopy
from functools import cache

import numpy as np
import pytest

import qlab
from qlab.quant import is_small_float
from qlab_onnx.read import blocked_weights, contrib
from qlab_onnx.read.translators import TRANSLATORS
from support import oracle
from support.agreement import run_on_both
from support.onnx_files import load_model, onnx, passes_the_checker

# docs/onnx.md gives the reasons.
LEFT_OUT = re.compile(
    "(?i)^(?!test_(cast|(de)?quantizel)).*(float8|e4m3|e5m2|float4|bfloat16)|to_float8e8m0"
    "|cast(like)?_float(16)?_to_u?int[24]|string|sequence|_opt$"
    "|pool_3d|with_argmax|training(?!_dropout_zero)"
    "|select_last|convtranspose_(3d|group|output_shape|kernel_shape)|pow_types_int|todepth_crd"
    "|gemm_(linear|high_rank)|scatter.*_mean|(max|min)_empty_set|not_[234]d"
    "|resize.*(crop|symmetric|not_larger|not_smaller)"
    "|resize_downsample_scales.*align_corners|_bf16"
)


@cache
def node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def check_case(graph, case):
    for inputs, outputs in case.data_sets:
        feed = {
            n: as_array(x).astype(graph.tensors[n].dtype)
            for n, x in zip(graph.inputs, inputs, strict=True)
        }
        for found, expected in zip(
            run_on_both(graph, feed).outputs,
            map(as_array, outputs[: len(graph.outputs)]),
            strict=True,
        ):
            assert found.shape == expected.shape, case.name
            if is_small_float(expected.dtype):
                assert found.dtype == expected.dtype, case.name
                np.testing.assert_array_equal(found.astype(float), expected.astype(float))
            elif found.dtype.kind == "f":
                np.testing.assert_allclose(
                    found, expected, case.rtol, case.atol, err_msg=case.name, strict=True
                )
            else:
                assert found.tolist() == expected.astype(found.dtype).tolist(), case.name


@pytest.mark.parametrize(
    "kind",
    sorted(TRANSLATORS.keys() - {*contrib.TRANSLATORS, *blocked_weights.TRANSLATORS, "Quant"}),
)
def test_node_cases(kind):
    cases = [deepcopy(c) for c in node_cases() if [n.op_type for n in c.model.graph.node] == [kind]]
    kept = [case for case in cases if not LEFT_OUT.search(case.name)]
    assert kept or kind == "Not"
    for case in kept:
        if kind == "LayerNormalization":  # its other two outputs are for training
            del case.model.graph.node[0].output[1:], case.model.graph.output[1:]
        graph = load_model(case.model)
        assert graph.nodes[0].op in qlab.current_registry().ops, case.name
        check_case(graph, case)


# These turn on where float steps round. docs/onnx.md tells how.
TOO_FINE = re.compile("(logsoftmax_small.*_float(32|64)_.*|attention_4d_causal_fp16)_expanded")


@pytest.mark.large
def test_most_cases_pass_and_the_others_are_refused():
    passed = 0
    for case in node_cases():
        are_arrays = not any(isinstance(x, list | None) for x in case.data_sets[0][0])
        if are_arrays and not TOO_FINE.search(case.name):
            with suppress(qlab.Error):
                check_case(load_model(case.model), case)
                passed += 1
    assert passed >= 1400


def test_no_case_of_a_quantization_op_is_left_out():
    names = [case.name for case in node_cases()]
    theirs = [n for n in names if re.search("quantizelinear|qlinear|(conv|matmul)integer", n)]
    assert len(theirs) == 47
    assert not [name for name in theirs if LEFT_OUT.search(name)]


def outputs_in_the_runtime(file, case):
    """Give the bytes of each output, or None if ONNX Runtime cannot run the file on such data."""
    inputs = [x if isinstance(x, list | None) else as_array(x) for x in case.data_sets[0][0]]
    try:
        return pickle.dumps(oracle.outputs(file, [inputs], "onnx"))
    except oracle.RefusedError:
        return None


@pytest.mark.large
@pytest.mark.parametrize("part", range(8))
def test_every_case_is_saved_as_it_came(part, tmp_path):
    ran = 0
    for case in node_cases()[part::8]:
        qlab.save(load_model(case.model), path := tmp_path / "saved.onnx")
        before, after = case.model.SerializeToString(), path.read_bytes()
        assert passes_the_checker(after) or not passes_the_checker(before), case.name
        expected = outputs_in_the_runtime(before, case)
        is_random = re.search("bernoulli|training_dropout|random", case.name)
        if expected is not None and not is_random:
            assert outputs_in_the_runtime(after, case) == expected, case.name
            ran += 1
    assert ran > 100
