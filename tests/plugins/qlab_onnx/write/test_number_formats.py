"""Saving weights and activations in number formats, held to a default session of ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab.quant import Blocks
from support import oracle
from support.agreement import assert_identical, assert_same
from support.encoded_layers import LAYERS, encoded_layer
from support.onnx_files import load_model, onnx, rewritten, saved

HELD = """
    int2_block32 uint2_block16 int3_block32 int4_block32 uint4_block32 int4_block7 uint5_block64
    int8_block32 uint8_block128 int12_block32 int2_channel int4_channel uint4_tensor int6_channel
    int8_channel uint8_channel uint16_channel bfloat16 float8_e4m3fn float8_e4m3fn_channel
    float8_e5m2_tensor float8_e4m3fn_block32 float4_e2m1fn_channel q8_0 q5_0 q4_0 q6_k mxfp8 mxfp4
    nvfp4
"""
Types = onnx.TensorProto


def check(graph, x, what=""):
    file, (ours,) = saved(graph), qlab.run(graph, x).outputs
    ((theirs,),) = oracle.outputs(file, [[x]], "onnx-default")
    assert_same(ours, theirs, what)
    loaded = load_model(file)
    again = qlab.run(loaded, x)
    assert_same(again.outputs[0], theirs, what)
    assert not any("MatMulNBits" in caveat for caveat in again.caveats.values())
    return file, loaded


@pytest.mark.parametrize("name", HELD.split())
@pytest.mark.parametrize("layer", ["matmul", pytest.param("conv", marks=pytest.mark.large)])
def test_weights_keep_their_values(layer, name):
    check(*encoded_layer(layer, name, "onnxruntime"))


@pytest.mark.parametrize("layer", sorted(LAYERS.keys() - {"conv, channels last"}))
@pytest.mark.parametrize("name", ["uint4_block32", pytest.param("q6_k", marks=pytest.mark.large)])
def test_each_layer_and_a_second_saving(layer, name):
    graph, x = encoded_layer(layer, name, "onnxruntime")
    file, loaded = check(graph, x)
    first, second = (onnx.load_from_string(each).graph for each in (file, saved(loaded)))
    assert second.node == first.node
    assert {c.name: c for c in second.initializer} == {c.name: c for c in first.initializer}
    check(rewritten(loaded), x)


@pytest.mark.parametrize("activations", ["int8", "float8_e4m3fn", "bfloat16"])
@pytest.mark.parametrize(
    "name",
    [
        "int4_block32",
        *(
            pytest.param(name, marks=pytest.mark.large)
            for name in ("int8_channel", "float8_e5m2_tensor", "bfloat16")
        ),
    ],
)
def test_a_layer_between_quantized_activations_stays_float(activations, name):
    for layer in ("flattening dense", "matmul", "conv"):
        graph, x = encoded_layer(layer, name, "onnxruntime", activations)
        assert not any("fuses" in caveat for caveat in qlab.run(graph, x).caveats.values())
        check(graph, x, layer)


@pytest.mark.parametrize(
    ("name", "types", "opset"),
    [
        ("int4_block32", [Types.INT4, Types.FLOAT16], 23),
        ("uint2_block32", [Types.UINT2, Types.FLOAT16, Types.UINT2], 25),
        ("int3_block32", [Types.INT4, Types.FLOAT16], 23),
        ("q5_0", [Types.INT8, Types.FLOAT16], 23),
        ("nvfp4", [Types.FLOAT8E4M3FN, Types.FLOAT], 21),
        ("float8_e5m2_channel", [Types.FLOAT8E5M2, Types.FLOAT, Types.FLOAT8E5M2], 19),
    ],
)
def test_the_types_in_the_file(name, types, opset):
    model = onnx.load_from_string(saved(encoded_layer("dense", name, "onnxruntime")[0]))
    stored = {each.name: each.data_type for each in model.graph.initializer}
    assert [stored[each] for each in model.graph.node[0].input] == types
    assert model.opset_import[0].version == opset


@pytest.mark.parametrize("name", ["nf4", "iq4_nl", "q4_1", "q4_k"])
def test_other_formats_are_refused_by_name(name, tmp_path):
    graph, _ = encoded_layer("dense", name, "onnxruntime")
    with pytest.raises(qlab.Error, match=f"cannot hold {name}.*int4_block32.*q4_0"):
        qlab.save(graph, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_tiles_of_several_rows():
    tiles = qlab.number_format("float8_e4m3fn").with_block("tiles", (4, 32))
    check(*encoded_layer("short dense", tiles, "onnxruntime"))


def test_four_bit_activations_are_written_but_the_runtime_lacks_them():
    graph, x = encoded_layer("dense", "int4_block32", "onnxruntime", "float4_e2m1fn")
    file = saved(graph)
    assert_identical(qlab.run(load_model(file), x).outputs[0], qlab.run(graph, x).outputs[0])
    with pytest.raises(oracle.RefusedError):
        oracle.outputs(file, [[x]], "onnx")
    assert "4-bit or 6-bit floats" in str(qlab.audit(graph, target="onnxruntime"))


def test_weights_alone_may_cross_from_a_tflite_model():
    graph, x = encoded_layer("dense", "q4_0", "litert-reference")
    check(replace(graph, file_format="tflite"), x)


def without_its_dequantize(graph):
    dequantize, layer = graph.nodes
    inputs = tuple("codes" if name in dequantize.outputs else name for name in layer.inputs)
    return replace(graph, nodes=(replace(layer, inputs=inputs),))


@pytest.mark.parametrize("layer", ["short dense", "flattening dense", "columns"])
@pytest.mark.parametrize("name", ["int4_block16", "uint4_block32", "uint2_block32", "q8_0"])
def test_a_dense_layer_on_blocks_is_a_matmul_nbits(layer, name):
    graph, x = encoded_layer(layer, name, "onnxruntime")
    file, _ = check(without_its_dequantize(graph), x)
    assert b"MatMulNBits" in file


@pytest.mark.parametrize(
    ("layer", "name"), [("embedding", "q4_0"), ("conv", "q8_0"), ("dense", "mxfp8")]
)
def test_no_other_op_is_written_on_blocks(layer, name):
    with pytest.raises(qlab.Error, match=f"(?i){name}.*dequantize"):
        saved(without_its_dequantize(encoded_layer(layer, name, "onnxruntime")[0]))


def test_activations_in_blocks():
    b, x = qlab.Builder(), np.linspace(-9, 9, 30, dtype=np.float32).reshape(2, 5, 3)
    scales = np.linspace(0.1, 2, 12).reshape(6, 2)
    params = qlab.QuantParams(scales, 3, blocks=Blocks((1, 4), along=(1,)))
    codes = b.op("quantize", b.input("x", "float32", x.shape), to="int8", quant=params)
    check(replace(b.build(b.op("dequantize", codes, quant=None)), arithmetic="onnxruntime"), x)


@pytest.mark.large
@pytest.mark.parametrize("name", ["int4_block32", "int8", "q4_0", "mxfp4", "nvfp4"])
def test_a_quantized_transformer(name):
    data, float_graph = (
        qlab.examples.token_samples().calibration,
        qlab.examples.load("planted-transformer"),
    )
    graph = qlab.quantize(float_graph, data, weights=name, activations="float")
    ((theirs,),) = oracle.outputs(saved(graph), [[data[n] for n in graph.inputs]], "onnx-default")
    assert_same(qlab.run(graph, data).outputs[0], theirs)
