"""Every field of the schema is implemented, has no effect, or is refused by name."""

import copy
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import qlab
from qlab_tflite.spellings import BUILTINS
from qlab_tflite.tables import field_names
from support import oracle
from support.agreement import assert_identical, assert_same, check_one_op
from support.cases import CASES
from support.draws import Draw
from support.tflite_files import (
    OneOp,
    fed,
    load_bytes,
    options,
    pack,
    result,
    saved,
    schema,
    stored,
    unpack,
)

# The walk would make LiteRT read past a tensor's end with these. The random cases cover them.
SLICING = ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask", "offset")
VECTORS = ("newShape", "squeezeDims", "quantSpec")
WITH_CASES = [b for b in BUILTINS if any(name.startswith(f"{b.code}-") for name in CASES)]


def fields_of(kind):
    return vars(getattr(schema, f"{kind}T")())


@cache
def first_case(code):
    return next(make for name, make in CASES.items() if name.startswith(f"{code}-"))(Draw(2))


def other_values(name, value):
    if name in VECTORS:
        return [[1]]
    if isinstance(value, bool):
        return [not value]
    return [value + 0.5] if isinstance(value, float) else [value + 1, int(not value)]


def test_qlab_knows_every_table_and_field():
    kinds = [name[:-1] for name, each in vars(schema).items() if re.fullmatch("[A-Z].*T", name)]
    missing = {
        f"{kind}.{name}"
        for kind in kinds
        for name in fields_of(kind)
        if name.lower() not in map(str.lower, field_names(kind))
        and not kind.startswith("ExternalBuffer")
    }
    # Data in other files is refused.
    assert missing == {
        "Tensor.externalBuffer",
        "Model.externalBuffers",
        "Model.externalBufferGroups",
    }


def test_an_op_that_is_read_without_options_has_none():
    with_fields = {
        name.removesuffix("Options").lower()
        for name in vars(schema.BuiltinOptions)
        if name.endswith("Options") and fields_of(name)
    }
    assert not with_fields & {b.code.replace("_", "").lower() for b in BUILTINS if not b.options}


def check_like_litert_or_refused(case, field):
    """Either way, the file loads, and LiteRT does the same with it once it is saved."""
    graph = case.graph()
    try:
        (expected,) = oracle.outputs(case.file(), [case.feed])
    except oracle.RefusedError:
        expected = None
    if reason := graph.nodes[0].unsupported:
        assert field.lower() in reason.replace("_", "")
        with pytest.raises(qlab.Error, match=re.escape(reason)):
            qlab.run(graph, dict(zip(graph.inputs, case.feed, strict=True)))
        assert load_bytes(saved(graph)).nodes[0].unsupported == reason
    if expected is None or 0 in expected[0].shape:
        return
    assert_identical(oracle.outputs(saved(graph), [case.feed])[0][0], expected[0], field)
    if not reason:
        try:
            run = qlab.run(graph, dict(zip(graph.inputs, case.feed, strict=True)), backend="numpy")
        except qlab.Error as problem:
            if "fused activation" in str(problem) or "activation sign_bit" in str(problem):
                return
            raise
        assert_same(run.outputs[0], expected[0], field)


@pytest.mark.parametrize(
    ("builtin", "field"),
    [(b, f) for b in WITH_CASES if b.options for f in fields_of(b.options) if f not in SLICING],
    ids=lambda each: getattr(each, "code", each),
)
def test_no_option_is_ignored(builtin, field):
    case = first_case(builtin.code)
    table = case.options or options(builtin.options.removesuffix("Options"))
    if field in ("num", "numSplits"):  # they count the outputs, which is checked on loading
        setattr(table := copy.copy(table), field, len(case.outputs) + 1)
        with pytest.raises(qlab.Error, match=f"needs {len(case.outputs) + 1}"):
            replace(case, options=table).graph()
        return
    for value in other_values(field, getattr(table, field)):
        setattr(changed := copy.copy(table), field, value)
        check_like_litert_or_refused(replace(case, options=changed), field)


@pytest.mark.parametrize(
    "code",
    [b.code for b in WITH_CASES if b.options and not re.match("SPLIT|UNPACK|STRIDED", b.code)],
)
def test_absent_options_are_zeros(code):
    case = replace(first_case(code), options=None)
    check_like_litert_or_refused(case, "option")
    if code not in ("PACK", "SHAPE", "ARG_MAX", "ARG_MIN"):  # these get what their tensors say
        assert unpack(saved(case.graph())).subgraphs[0].operators[0].builtinOptions is None


def test_options_of_another_kind_count_as_absent():
    x = fed(np.float32([[1, 2, 3, 4]]))
    check_one_op(OneOp("SOFTMAX", [x], [result("float32")], options("LeakyRelu", alpha=1.0)))


@pytest.mark.parametrize("table", [None, options("Reshape"), options("Reshape", newShape=[0])])
def test_a_reshape_with_no_sizes_gives_a_scalar(table):
    case = OneOp("RESHAPE", [fed(np.float32([3]))], [result("float32")], table)
    assert qlab.run(case.graph(), case.feed[0]).outputs[0].shape == ()


@pytest.mark.parametrize(
    ("name", "fields", "reason"),
    [
        ("FULLY_CONNECTED-uint8", {"weightsFormat": 1}, "weights_format=SHUFFLED4x16INT8 is not"),
        ("FULLY_CONNECTED-int16+bias32", {"quantizedBiasType": 4}, "=INT64 should be int32"),
        ("ARG_MAX-int8", {"outputType": 9}, "output_type=INT8 is unknown|not the type"),
        ("CONV_2D-int8", {"strideW": 0}, "stride_w=0 must be 1 or more"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM-float32", {"fusedActivationFunction": 0}, "function=NONE"),
    ],
)
def test_a_refusal_names_the_option_and_its_value(name, fields, reason):
    case = CASES[name](Draw(0))
    vars(case.options).update(fields)
    assert re.search(reason, case.graph().nodes[0].unsupported)


def test_an_int64_shape_goes_into_the_option_that_litert_reads():
    inputs = [fed(np.zeros(8, np.float32)), stored(np.int64([2, 4]))]
    case = OneOp("RESHAPE", inputs, [result("float32")])
    assert oracle.outputs(saved(case.graph()), [case.feed])[0][0].shape == (2, 4)
    at_odds = replace(case, options=options("Reshape", newShape=[4, 2]))
    assert "new_shape contradicts" in at_odds.graph().nodes[0].unsupported


def test_a_shape_of_floats_goes_into_no_option():
    inputs = [fed(np.zeros(8, np.float32)), stored(np.float32([np.nan, 4]))]
    file = saved(OneOp("RESHAPE", inputs, [result("float32")]).graph())
    assert getattr(unpack(file).subgraphs[0].operators[0].builtinOptions, "newShape", None) is None


@pytest.mark.parametrize("clip", [-1.0, np.nan])
def test_a_cell_clip_that_is_no_limit(clip):
    case = CASES["UNIDIRECTIONAL_SEQUENCE_LSTM-int8"](Draw(0))
    case.options.cellClip = clip
    with pytest.raises(qlab.Error, match=f"cell_clip={clip} will not do"):
        case.graph()


@pytest.mark.parametrize("clip", [3e38, np.inf])
def test_a_cell_clip_beyond_int16_clips_at_its_end(clip):
    huge, just_beyond = (CASES["UNIDIRECTIONAL_SEQUENCE_LSTM-int8"](Draw(0)) for _ in range(2))
    huge.options.cellClip, just_beyond.options.cellClip = clip, 64.0
    ((expected,),) = oracle.outputs(just_beyond.file(), [just_beyond.feed])
    assert_identical(qlab.run(huge.graph(), huge.feed).outputs[0], expected)


def test_a_state_that_is_an_input_too_starts_from_what_is_fed():
    case = CASES["UNIDIRECTIONAL_SEQUENCE_LSTM-int8"](Draw(0))
    (subgraph,) = (model := case.model()).subgraphs
    subgraph.inputs.append(hidden := subgraph.operators[0].inputs[18])
    feed = [*case.feed, Draw(1).values("int8", tuple(subgraph.tensors[hidden].shape))]
    graph = load_bytes(pack(model))
    for file in (pack(model), saved(graph)):
        assert_identical(qlab.run(graph, feed).outputs[0], oracle.outputs(file, [feed])[0][0])


def test_a_variable_with_stored_values_is_refused():
    model = CASES["UNIDIRECTIONAL_SEQUENCE_LSTM-float32"](Draw(0)).model()
    model.subgraphs[0].tensors[1].isVariable = True
    assert "is_variable" in load_bytes(pack(model)).nodes[0].unsupported


def test_a_sum_that_litert_cannot_shift_is_rescaled_with_a_caveat():
    inputs = [fed(np.int16([4, -8]), 0.5), stored(np.int16([8, 8]), 0.25)]
    run = qlab.run(
        OneOp("ADD", inputs, [result("int16", 1.0)], options("Add")).graph(), np.int16([4, -8])
    )
    assert run.outputs[0].tolist() == [4, -2]
    assert "plain shifts" in run.caveats["add_0"]
