"""ONNX's own node tests, for every op that qlab translates."""

import re
import warnings
from functools import cache

import numpy as np
import pytest

import qlab
from qlab_onnx import read_contrib
from qlab_onnx.late import TRANSLATORS
from support.agreement import run_on_both
from support.onnx_files import load_model, onnx

# docs/onnx.md gives the reasons.
LEFT_OUT = re.compile(
    "(?i)float8|e4m3|e5m2|float4|bfloat16|int2|string|sequence|_opt$|cast.*int4|blocked"
    "|(qlinearmatmul|logsoftmax|instancenorm|lrn).*(float16|fp16)|pool_3d|with_argmax|training|dropout.*mask"
    "|select_last|convtranspose_(3d|group|output_shape|kernel_shape)|pow_types_int|todepth_crd"
    "|gemm_(linear|high_rank)|matmul.*1d|negative_pad|pad_to_empty|(max|min)_empty_set|not_[234]d"
    "|resize.*(cubic|antialias|axes|crop|pytorch|symmetric|not_larger|not_smaller)"
    "|resize_downsample_scales|resize_(up|down)sample_(sizes|scales)_nearest($|_ceil|_floor_align|_round_prefer_ceil_asym)"
)


@cache
def node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if len(case.model.graph.node) == 1]


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


@pytest.mark.parametrize("kind", sorted(TRANSLATORS.keys() - {*read_contrib.TRANSLATORS, "Quant"}))
def test_node_cases(kind):
    cases = [case for case in node_cases() if case.model.graph.node[0].op_type == kind]
    kept = [case for case in cases if not LEFT_OUT.search(case.name)]
    assert kept or kind == "Not"
    for case in kept:
        if kind == "LayerNormalization":  # its other two outputs are for training
            del case.model.graph.node[0].output[1:], case.model.graph.output[1:]
        graph = load_model(case.model)
        assert graph.nodes[0].op in qlab.current_registry().ops, case.name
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
                if found.dtype.kind == "f":
                    np.testing.assert_allclose(
                        found, expected, case.rtol, case.atol, err_msg=case.name, strict=True
                    )
                else:
                    assert found.tolist() == expected.astype(found.dtype).tolist(), case.name
