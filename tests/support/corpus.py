"""Real models and inputs, which belong to their authors and are not part of this repository."""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import qlab


def folder():
    if not os.environ.get("QLAB_CORPUS"):
        pytest.skip("QLAB_CORPUS is not set to a folder with models/ and samples/")
    return Path(os.environ["QLAB_CORPUS"])


def path(name):
    """Give the file of a bundled example or of a model in the corpus."""
    if name in qlab.examples.names():
        return qlab.examples.path(name)
    return folder() / "models" / (name if name.endswith(".onnx") else f"{name}.tflite")


@cache
def load(name):
    return qlab.load(path(name))


def saved_and_loaded(graph, suffix):
    with tempfile.TemporaryDirectory() as scratch:
        qlab.save(graph, file := Path(scratch) / f"model{suffix}")
        return qlab.load(file)


def file_for_litert(name):
    """LiteRT refuses a 1-D tensor whose channel axis is not 0, as old converters wrote them."""
    if name != "person_detect_int8":
        return path(name).read_bytes()
    from support.tflite_files import pack, unpack  # it skips the test where LiteRT is missing

    model = unpack(path(name).read_bytes())
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return pack(model)


def feed(graph, call):
    return dict(zip(graph.inputs, call, strict=True))


def sample(name):
    file = folder() / "samples" / name
    return np.asarray(Image.open(file)) if file.suffix == ".bmp" else np.load(file)


def varied_inputs(graph, count, seed=0):
    """Give calls whose inputs range from smooth and faint to full-scale noise."""
    rng = np.random.default_rng(seed)

    def make(tensor):
        shape = [size or 1 for size in tensor.shape]
        walk = np.cumsum(rng.normal(size=shape), axis=min(1, len(shape) - 1))
        smoothness = rng.uniform()
        wave = smoothness * np.sin(walk / 3) + (1 - smoothness) * rng.uniform(-1, 1, shape)
        wave = np.clip(wave * rng.uniform(0.2, 1.5) + rng.uniform(-0.3, 0.3), -1, 1)
        if tensor.dtype.kind == "f":
            return wave.astype(tensor.dtype)
        info = np.iinfo(tensor.dtype)
        return np.rint(np.interp(wave, (-1, 1), (info.min, info.max))).astype(tensor.dtype)

    return [[make(graph.tensors[name]) for name in graph.inputs] for _ in range(count)]


TFLITE_EXAMPLES = [n for n in qlab.examples.names() if qlab.examples.path(n).suffix == ".tflite"]
# The .tflite files of the corpus, but for one with blockwise weights, which only XNNPACK runs.
TINY_MODELS = ["mlperf_resnet8_int8", "mlperf_kws_int8", "mlperf_vww_int8", "mlperf_ad_int8"]
INTEGER_MODELS = [
    *TINY_MODELS,
    "hello_world_int8",
    "micro_speech_int8",
    "person_detect_int8",
    "tinymaix_mnist_resnet_int8",
    "mobilenet_v1_025_128_uint8",
    "mobilenet_v2_224_uint8",
    "mobilenet_v2_224_int8",
    "deeplabv3_dm05_uint8",
    "arm_ds_cnn_int16x8",
]
FLOAT_MODELS = [
    "mlperf_resnet8_f32",
    "mlperf_vww_f32",
    "mlperf_ad_f32",
    "blazeface_f16",
    "blazeface_full_sparse_f16",
]
# In these a float stage feeds a quantizer, where a last bit can become a whole code.
MIXED_MODELS = ["mlperf_kws_float32_really_dynrange", "movenet_lightning_int8", "yamnet_mixed_int8"]
STATEFUL_MODELS = ["mnist_lstm_int8", "microwakeword_okay_nabu_int8"]
CUSTOM_OP_MODELS = [
    "audio_preprocessor_custom_ops",
    "ssd_mobilenet_v1_uint8",
    "selfie_segmentation_f16",
]
RUNNABLE_MODELS = [*INTEGER_MODELS, *FLOAT_MODELS, *MIXED_MODELS, *STATEFUL_MODELS]
ALL_MODELS = [*RUNNABLE_MODELS, *CUSTOM_OP_MODELS]
