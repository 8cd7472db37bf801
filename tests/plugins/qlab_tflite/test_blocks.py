"""Blockwise int4, and saving other number formats, held to LiteRT."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.agreement import assert_identical, assert_same
from support.encoded_layers import encoded_layer
from support.tflite_files import blockwise_dense, load_bytes, pack, saved

QWEN = "qwen_fc_int4_blockwise"


def parts(width=32, shape=(3, 192)):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(np.float32)
    x[0], x[1] = 0, np.abs(x[1])
    codes = rng.integers(-8, 8, (7, 192)).astype(np.int8)
    return x, codes, rng.uniform(0.1, 1, (7, 192 // width)).astype(np.float16), width


def check(file, x):
    graph = load_bytes(file)
    ((expected,),) = oracle.outputs(file, [[x]], "xnnpack")
    assert_same(qlab.run(graph, x, arithmetic="xnnpack").outputs[0], expected)
    assert_identical(oracle.outputs(saved(graph), [[x]], "xnnpack")[0][0], expected)
    return graph, expected


def test_a_real_layer_agrees_with_xnnpack():
    graph = corpus.load(QWEN)
    calls = corpus.varied_inputs(graph, 5)
    expected = oracle.outputs(corpus.path(QWEN).read_bytes(), calls, "xnnpack")
    run = qlab.run(graph, np.concatenate([x for (x,) in calls]))
    assert_same(run.outputs[0], np.concatenate([y for (y,) in expected]))


@pytest.mark.parametrize("width", [16, 32, 64, 96])
@pytest.mark.parametrize("shape", [(3, 192), (3, 4, 48), (3, 384)])
def test_one_layer(width, shape):
    x, *weights = parts(width, shape)
    bias = np.linspace(-9, 9, 7, dtype=np.float32)
    check(pack(blockwise_dense(x, *weights, bias, fusedActivationFunction=1)), x)


def test_the_reference_kernels_lack_it_and_the_audit_and_the_result_say_so():
    x, *weights = parts()
    graph = load_bytes(file := pack(blockwise_dense(x, *weights)))
    with pytest.raises(oracle.RefusedError):
        oracle.outputs(file, [[x]], "reference")
    (finding,) = qlab.audit(graph).findings
    assert (finding.severity, "zeros" in finding.message) == ("warning", True)
    assert not qlab.audit(graph, target="xnnpack").findings
    assert "XNNPACK's values" in str(qlab.run(graph, x))
    assert not qlab.run(graph, x, arithmetic="xnnpack").caveats


@pytest.mark.parametrize("fault", ["zero points", "float32 scales", "few scales", "no width"])
def test_other_blocks_stay_opaque_and_are_saved_as_they_came(fault):
    x, codes, scales, width = parts()
    zero_points = np.ones(scales.shape, np.int32) if fault == "zero points" else None
    scales = {"float32 scales": np.float32(scales), "few scales": scales[1:]}.get(fault, scales)
    model = blockwise_dense(x, codes, scales, width * (fault != "no width"), None, zero_points)
    for graph in (first := load_bytes(pack(model)), load_bytes(saved(first))):
        with pytest.raises(qlab.Error, match="blockwise quantization.*float16 scales"):
            qlab.run(graph, x)


def test_changed_scales_are_saved():
    x, codes, scales, width = parts()
    graph, before = check(pack(blockwise_dense(x, codes, scales, width)), x)
    weights = graph.tensors["t1"]
    doubled = replace(weights, quant=qlab.QuantParams(scales * 2, blocks=weights.quant.blocks))
    _, after = check(saved(replace(graph, tensors={**graph.tensors, "t1": doubled})), x)
    assert_identical(after, before * 2)


@pytest.mark.parametrize("layer", ["dense", "short dense", "flattening dense"])
@pytest.mark.parametrize("name", ["int4_block32", "int4_block128", "int3_block64", "int2_block32"])
def test_saved_blocks_go_into_the_dense_layer(layer, name):
    graph, x = encoded_layer(layer, name, "litert-reference")
    loaded, theirs = check(saved(graph), x)
    before = qlab.run(graph, x, keep="all")
    assert "rounds its input to int8" in str(before)
    reals = before[graph.nodes[0].outputs[0]]
    weights = loaded.tensors[loaded.nodes[-1].inputs[1]]
    kept = qlab.quant.dequantize(weights.data, weights.quant)
    assert_identical(kept[:, : reals.shape[1]], reals)
    assert np.abs(before.outputs[0] - theirs).max() < 0.02 * np.abs(theirs).max()


def test_a_block_whose_scale_is_too_small_for_float16():
    weights = np.ones((6, 128), np.float32)
    weights[0, :32] = 1e-12
    graph, x = encoded_layer("dense", "int4_block32", "xnnpack", weights=weights)
    assert graph.tensors["codes"].quant.scales()[0, 0] == 0
    check(saved(graph), x)


@pytest.mark.parametrize(
    "name",
    [
        "int2_channel",
        "uint2_channel",
        "int3_channel",
        "int4_tensor",
        "uint4_channel",
        "int6_channel",
        "uint7_tensor",
        "int8_channel",
        "uint8_channel",
        "int12_tensor",
        "int16_tensor",
    ],
)
def test_plain_integers_stay_behind_their_dequantize(name):
    for layer in ("short dense", "conv, channels last", "embedding"):
        graph, x = encoded_layer(layer, name, "litert-reference")
        file, (ours,) = saved(graph), qlab.run(graph, x).outputs
        assert_identical(qlab.run(load_bytes(file), x).outputs[0], ours)
        for kernels in ("reference", "xnnpack"):
            assert_same(ours, oracle.outputs(file, [[x]], kernels)[0][0], layer)


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        *(("dense", name) for name in ["nf4", "iq4_nl", "q4_0", "q4_1", "q4_k", "q6_k", "q8_0"]),
        *(("dense", name) for name in ["mxfp4", "nvfp4", "bfloat16", "float8_e5m2_channel"]),
        *(("dense", name) for name in ["uint4_block32", "int4_block16", "int16_channel"]),
        *((layer, "int4_block32") for layer in ["conv, channels last", "embedding", "matmul"]),
    ],
)
def test_the_rest_is_refused_by_name(layer, name, tmp_path):
    graph, _ = encoded_layer(layer, name, "litert-reference")
    with pytest.raises(qlab.Error, match=f"cannot hold {name}.*int8_channel.*int4_block32"):
        qlab.save(graph, tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())


def test_small_float_activations_are_refused():
    graph, _ = encoded_layer("dense", "int8_channel", "litert-reference", "float8_e5m2")
    with pytest.raises(qlab.Error, match="cannot hold float8_e5m2"):
        saved(graph)
