"""A file declares the versions that its ops need, and no higher."""

import numpy as np
import pytest

import qlab
from qlab_tflite.spellings import BUILTINS
from qlab_tflite.write.versions import first_release
from support import corpus, oracle
from support.agreement import assert_identical
from support.cases import CASES
from support.draws import Draw
from support.tflite_files import (
    OneOp,
    fed,
    load_bytes,
    metadata,
    pack,
    result,
    saved,
    schema,
    unpack,
)

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
RUNTIME = "min_runtime_version"

# Where a file of the corpus does not declare what it needs, and what that is.
CORRECTED = {
    # These have the versions of int8, but their tensors are int16.
    "arm_ds_cnn_int16x8": {
        "CONV_2D": 4,
        "DEPTHWISE_CONV_2D": 5,
        "AVERAGE_POOL_2D": 3,
        "FULLY_CONNECTED": 7,
        "SOFTMAX": 3,
        RUNTIME: "2.3.0",
    },
    # It has the version for float activations, but they are int8.
    "person_detect_int8": {"CONV_2D": 3},
    # Another tool wrote these. They use float16, and half-pixel centers.
    "blazeface_f16": {"DEQUANTIZE": 3},
    "selfie_segmentation_f16": {"DEQUANTIZE": 3, "RESIZE_BILINEAR": 3},
    # Its dense layer has the version for int8 weights, but kept its float ones.
    "mlperf_kws_float32_really_dynrange": {"FULLY_CONNECTED": 1, RUNTIME: "1.14.0"},
    # They name 1.5.0, which has none of the int8 versions that they declare.
    **{name: {RUNTIME: "1.14.0"} for name in (*corpus.TINY_MODELS, "micro_speech_int8")},
}


def declared(content):
    model = unpack(content)
    used = [model.operatorCodes[o.opcodeIndex] for s in model.subgraphs for o in s.operators]
    release = metadata(model).get(RUNTIME.encode(), b"").rstrip(b"\0").decode()
    versions = {NAMES[max(c.builtinCode, c.deprecatedBuiltinCode)]: c.version for c in used}
    return {**versions, RUNTIME: release}


@pytest.mark.parametrize("name", [*corpus.TFLITE_EXAMPLES, *corpus.ALL_MODELS])
def test_the_versions_are_the_converters(name):
    expected = declared(corpus.path(name).read_bytes()) | CORRECTED.get(name, {})
    assert declared(saved(corpus.load(name))) == expected


def test_every_op_has_a_history():
    assert all(first_release(b.code, 1) or first_release(b.code, 2) for b in BUILTINS)


@pytest.mark.parametrize("kernels", ["reference", "micro"])
def test_a_quantized_model_declares_what_the_converter_does(kernels):
    x = qlab.examples.samples().x
    graph = qlab.quantize(qlab.examples.load("digits-float"), x[:20])
    content = saved(graph)
    assert declared(content) == declared(qlab.examples.path("digits-int8").read_bytes())
    arithmetic = "tflite-micro" if kernels == "micro" else None
    run = qlab.run(graph, x[:1], keep=graph.inputs, arithmetic=arithmetic)
    assert_identical(
        oracle.outputs(content, [[run[graph.inputs[0]]]], kernels)[0][0], run.outputs[0]
    )


@pytest.mark.parametrize(
    ("name", "fields", "version"),
    [
        ("ADD-int16", {}, 3),
        ("SUB-int16", {}, 5),
        ("CONV_2D-int8+int4+channels", {}, 7),
        ("CONV_2D-int16+channels", {"quantizedBiasType": schema.TensorType.INT64}, 8),
        ("DEPTHWISE_CONV_2D-float32", {"dilationHFactor": 2, "padding": 0}, 2),
        ("DEPTHWISE_CONV_2D-float32+int8+channels", {}, 6),
        ("FULLY_CONNECTED-float32", {"keepNumDims": True}, 5),
        ("FULLY_CONNECTED-float32+int8", {"asymmetricQuantizeInputs": True}, 9),
        ("FULLY_CONNECTED-int16+int4+channels", {}, 13),
        ("TRANSPOSE_CONV-float32", {"fusedActivationFunction": 1}, 4),
        ("TRANSPOSE_CONV-int16+channels+sums32", {}, 5),
        ("STRIDED_SLICE-int8+offset", {}, 8),
        ("BROADCAST_TO-float32", {}, 2),
    ],
)
def test_types_and_options_raise_the_version(name, fields, version):
    case = CASES[name](Draw(0))
    for field, value in fields.items():
        setattr(case.options, field, value)
    content = saved(case.graph())
    assert declared(content)[case.code] == version
    assert_identical(*(oracle.outputs(file, [case.feed])[0][0] for file in (content, case.file())))


@pytest.mark.parametrize(
    ("code", "stated", "written"), [("RELU", 3, 1), ("RELU", 40, 40), ("SIGN", 2, 2), ("Own", 7, 7)]
)
def test_a_version_is_lowered_only_if_qlab_knows_what_it_is_for(code, stated, written):
    model = OneOp(code, [fed(np.float32([1]))], [result("float32")]).model()
    model.operatorCodes[0].version = stated
    assert unpack(saved(load_bytes(pack(model)))).operatorCodes[0].version == written


def test_a_new_model_names_its_runtime():
    b = qlab.Builder()
    graph = b.build(b.op("relu", b.input("x", "int8", (2,), qlab.QuantParams(0.5))))
    assert declared(saved(graph)) == {"RELU": 2, RUNTIME: "2.1.0"}
