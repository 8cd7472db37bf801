"""Shipped models give a calm result, in which their known faults show."""

from functools import cache

import pytest

import qlab
from support import corpus

pytestmark = pytest.mark.filterwarnings("error")

ONNX_MODELS = [
    "mlperf_resnet8_quant.onnx",
    "retinaface_qdq.onnx",
    "shufflenet_v2_qoperator.onnx",
    "mnist_f32.onnx",
    "espcn_qonnx.onnx",
]


@cache
def audit(name):
    return qlab.audit(corpus.load(name))


def of_kind(name, kind):
    return [each for f in audit(name).findings if f.kind == kind for each in (f, *f.similar)]


@pytest.mark.parametrize("name", [*corpus.ALL_MODELS, *ONNX_MODELS, *qlab.examples.names()])
def test_a_shipped_model_has_no_error_and_few_findings(name):
    assert audit(name).at_least("error") == ()
    assert len(audit(name).findings) <= 10
    assert all(f.numbers and f.advice and f.message.endswith(".") for f in audit(name).findings)


@pytest.mark.parametrize("name", corpus.FLOAT_MODELS)
def test_a_float_model_has_no_findings(name):
    assert audit(name).findings == ()


@pytest.mark.parametrize(
    "name",
    [
        "mlperf_resnet8_int8",
        "mlperf_resnet8_quant.onnx",
        "mlperf_kws_int8",
        "mlperf_kws_float32_really_dynrange",
        "mobilenet_v2_224_int8",
        "person_detect_int8",
        "arm_ds_cnn_int16x8",
        "yamnet_mixed_int8",
    ],
)
def test_a_sound_model_has_no_warning(name):
    assert audit(name).at_least("warning") == ()


def test_the_dead_channels_of_visual_wake_words_are_its_one_warning():
    (finding,) = audit("mlperf_vww_int8").at_least("warning")
    assert finding.kind == "dead-channel"
    assert "971" in finding.message
    assert sum(f.numbers["dead"] for f in (finding, *finding.similar)) == 971


def test_the_relu6_of_ssd_really_clamp():
    findings = of_kind("ssd_mobilenet_v1_uint8", "wasted-codes")
    severities = {(f.numbers["low"], f.numbers["high"]): f.severity for f in findings}
    assert len(findings) == 8
    assert severities[121, 238] == "warning"


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("mobilenet_v1_025_128_uint8", "trivial-activation", 27),
        ("mobilenet_v2_224_int8", "trivial-activation", 35),
        ("arm_ds_cnn_int16x8", "wasted-codes", 9),
        ("retinaface_qdq.onnx", "wasted-codes", 13),
        ("digits-mixed", "float-island", 1),
    ],
)
def test_known_counts(name, kind, count):
    assert len(of_kind(name, kind)) == count


def test_shufflenet_has_saturating_pairs_and_biases():
    kinds = {f.kind for f in audit("shufflenet_v2_qoperator.onnx").at_least("warning")}
    assert kinds >= {"pair-saturation", "bias-saturation"}
