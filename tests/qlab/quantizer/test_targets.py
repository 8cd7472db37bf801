"""With a target, either the real runtime runs what `quantize` wrote, or `quantize` refuses."""

import numpy as np
import pytest

import qlab
from support import corpus, oracle

DIGITS = qlab.examples.load("digits-float")
X = qlab.examples.samples()[0][:8]
FLOAT_MODELS = [
    *corpus.FLOAT_MODELS,
    "mlperf_kws_float32_really_dynrange",
    "selfie_segmentation_f16",
    "mlperf_vww_f32.onnx",
    "mnist_f32.onnx",
]
KERNELS = {
    "litert-reference": "reference",
    "xnnpack": "xnnpack",
    "tflite-micro": "micro",
    "onnxruntime": "onnx",
}


def run_in_the_target(graph, target, folder):
    """Give the runtime's outputs and qlab's, for one input."""
    qlab.save(graph, path := folder / f"model.{'onnx' if target == 'onnxruntime' else 'tflite'}")
    (call,) = corpus.varied_inputs(graph, 1)
    (theirs,) = oracle.outputs(path.read_bytes(), [call], KERNELS[target])
    return theirs, qlab.run(graph, corpus.feed(graph, call)).outputs


@pytest.mark.filterwarnings("ignore::qlab.QualityWarning")
@pytest.mark.parametrize("target", [name for name in KERNELS if name != "onnxruntime"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_bits": 4},
        {"weight_bits": 4, "per_channel": False},
        {"activations": "int16"},
        {"activations": "int16", "weight_bits": 4},
    ],
    ids=str,
)
def test_digits(target, options, tmp_path):
    graph = qlab.quantize(DIGITS, X, target=target, weight_rounding="nearest", **options)
    theirs, ours = run_in_the_target(graph, target, tmp_path)
    assert np.array_equal(theirs[0], ours[0])


def test_a_target_that_loads_another_kind_of_file():
    with pytest.raises(qlab.Error, match=r"loads onnx files.*does not convert"):
        qlab.quantize(DIGITS, X, target="onnxruntime")
    with pytest.raises(qlab.Error, match="tflite-micro"):
        qlab.quantize(DIGITS, X, target="tflite_micro")


@pytest.mark.large
@pytest.mark.filterwarnings("ignore::qlab.QualityWarning")
@pytest.mark.parametrize("target", KERNELS)
@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_the_corpus(name, target, tmp_path):
    twin = corpus.load(name)
    data = np.concatenate([call[0] for call in corpus.varied_inputs(twin, 2)])
    is_other_format = (target == "onnxruntime") != name.endswith(".onnx")
    if is_other_format or name == "selfie_segmentation_f16":  # that has a custom op
        with pytest.raises(qlab.Error, match=r"does not convert|refuses Convolution2D"):
            qlab.quantize(twin, data, target=target, bias_correction=False)
    else:
        graph = qlab.quantize(twin, data, target=target, bias_correction=False)
        theirs, ours = run_in_the_target(graph, target, tmp_path)
        assert [each.shape for each in theirs] == [each.shape for each in ours]
