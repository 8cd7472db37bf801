"""What qlab does not model goes out as it came in, unless a change has made it false."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.agreement import assert_identical
from support.cases import CASES
from support.draws import Draw
from support.tflite_files import (
    OneOp,
    fed,
    load_bytes,
    metadata,
    options,
    pack,
    result,
    saved,
    schema,
    stored,
    unpack,
)

BLOCKWISE = "qwen_fc_int4_blockwise"


def plain(value):
    if isinstance(value, list | np.ndarray):
        return [plain(each) for each in value] or None
    return {k: plain(v) for k, v in vars(value).items()} if hasattr(value, "__dict__") else value


def contents(content):
    """Give every field of every subgraph, with what its indexes stand for in their place."""
    model = unpack(content)
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            data = model.buffers[tensor.buffer].data
            tensor.buffer = b"" if data is None else bytes(data)
        for operator in subgraph.operators:
            code = model.operatorCodes[operator.opcodeIndex]
            operator.opcodeIndex = (
                max(code.builtinCode, code.deprecatedBuiltinCode),
                code.customCode,
            )
    return plain(model.subgraphs), plain(model.signatureDefs), model.description


def dense():
    inputs = [fed(np.int8([[1, 2]]), 0.5), stored(np.int8([[1, 2]]), 0.5), None]
    case = OneOp("FULLY_CONNECTED", inputs, [result("int8", 1.0)], options("FullyConnected"))
    return case.with_shapes([np.zeros((1, 1))]).model()


def with_metadata(name, *entries):
    model = unpack(qlab.examples.path(name).read_bytes())
    for entry in entries:
        model.metadata.append(schema.MetadataT(entry, len(model.buffers)))
        model.buffers.append(schema.BufferT(np.uint8([1, 2, 3, 4])))
    return load_bytes(pack(model))


@pytest.mark.parametrize(
    "name",
    [
        "digits-int8",
        "digits-float16",
        *corpus.STATEFUL_MODELS,
        "audio_preprocessor_custom_ops",
        "blazeface_full_sparse_f16",
        "mobilenet_v1_025_128_uint8",
        BLOCKWISE,
    ],
)
def test_every_field_of_a_real_model_survives(name):
    assert contents(saved(corpus.load(name))) == contents(corpus.path(name).read_bytes())


def test_rare_fields_survive():
    model = dense()
    subgraph, operator = model.subgraphs[0], model.subgraphs[0].operators[0]
    subgraph.debugMetadataIndex, operator.debugMetadataIndex = 1, 2
    operator.mutatingVariableInputs = [False, True, False]
    operator.builtinOptions.quantSpec = [1, 2, 3]
    for tensor, name in zip(subgraph.tensors, (b"\xff", None, b"\xff"), strict=True):
        tensor.name, tensor.quantization.min, tensor.quantization.max = name, [-1.0], [1.0]
    subgraph.tensors[2].type = schema.TensorType.FLOAT32  # on which a scale means nothing
    assert contents(saved(load_bytes(pack(model)))) == contents(pack(model))


def test_the_branches_of_a_case_survive():
    model = OneOp("STABLEHLO_CASE", [fed(np.int32([1]))], [result("int32")]).model()
    operator = model.subgraphs[0].operators[0]
    operator.builtinOptions2Type = schema.BuiltinOptions2.StablehloCaseOptions
    operator.builtinOptions2 = schema.StablehloCaseOptionsT([1, 2])
    assert contents(saved(load_bytes(pack(model)))) == contents(pack(model))


@pytest.mark.parametrize("code", ["FULLY_CONNECTED", "TRANSPOSE_CONV"])
def test_an_implied_bias_is_left_out_again(code):
    case = CASES[f"{code}-int16+channels+sums32"](Draw(0))
    file = case.with_shapes(oracle.outputs(case.file(), [case.feed])[0]).file()
    assert contents(saved(load_bytes(file))) == contents(file)


def test_custom_options_from_behind_the_flatbuffer_move_into_it():
    model = OneOp("Own", [fed(np.float32([1]))], [result("float32")]).model()
    operator = model.subgraphs[0].operators[0]
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 1000, 5
    again = unpack(saved(load_bytes(pack(model).ljust(1000, b"\0") + b"hello")))
    assert bytes(again.subgraphs[0].operators[0].customOptions) == b"hello"


def test_litert_gives_the_same_outputs_for_blockwise_weights():
    graph = corpus.load(BLOCKWISE)
    calls = corpus.varied_inputs(graph, 1)
    (expected,) = oracle.outputs(corpus.path(BLOCKWISE).read_bytes(), calls, "xnnpack")
    without_scales = replace(graph, tensors=dict(list(graph.tensors.items())[2::-1]))
    for each in (graph, without_scales):
        assert_identical(oracle.outputs(saved(each), calls, "xnnpack")[0][0], expected[0])


def test_a_range_goes_with_the_parameters_that_it_was_for():
    model = dense()
    for tensor in model.subgraphs[0].tensors:
        tensor.quantization.min, tensor.quantization.max = [-1.0], [1.0]
    graph = load_bytes(pack(model))
    output = replace(graph.tensors["t2"], quant=qlab.QuantParams(2.0))
    again = unpack(saved(replace(graph, tensors={**graph.tensors, "t2": output})))
    assert [plain(t.quantization.max) for t in again.subgraphs[0].tensors] == [[1.0], [1.0], None]


def test_names_signatures_and_metadata_survive_quantizing():
    graph = with_metadata("digits-float", "TFLITE_METADATA", "mine", "OfflineMemoryAllocation")
    before = unpack(saved(graph))
    after = unpack(saved(qlab.quantize(graph, qlab.examples.samples().x[:20])))
    assert set(metadata(before)) - set(metadata(after)) == {b"OfflineMemoryAllocation"}

    def ends(model):
        (signature,), (subgraph,) = model.signatureDefs, model.subgraphs
        entries = [*signature.inputs, *signature.outputs]
        assert [each.tensorIndex for each in entries] == [*subgraph.inputs, *subgraph.outputs]
        return [(each.name, subgraph.tensors[each.tensorIndex].name) for each in entries]

    assert ends(after) == ends(before)


def test_metadata_that_a_change_makes_false_is_dropped():
    graph = with_metadata("digits-float16", "TFLITE_METADATA", "OfflineMemoryAllocation")

    def dropped(changed):
        return set(metadata(unpack(saved(graph)))) - set(metadata(unpack(saved(changed))))

    more_outputs = replace(graph, outputs=(*graph.outputs, graph.order[-1].inputs[0]))
    assert dropped(more_outputs) == {b"TFLITE_METADATA", b"OfflineMemoryAllocation"}
    integer = qlab.quantize(graph, qlab.examples.samples().x[:20])
    assert dropped(integer) == {b"reduced_precision_support", b"OfflineMemoryAllocation"}


def test_what_would_be_lost_is_refused():
    model = dense()
    model.externalBufferGroups = [schema.ExternalBufferGroupT("weights.bin")]
    with pytest.raises(qlab.Error, match="kind Model is newer"):
        saved(load_bytes(pack(model)))
    with pytest.raises(qlab.Error, match="compiled code"):
        saved(OneOp("DISPATCH_OP", [fed(np.float32([1]))], [result("float32")]).graph())
