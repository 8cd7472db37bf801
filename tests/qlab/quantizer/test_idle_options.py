"""Each option of `quantize` changes the model or is refused, whichever pipeline runs."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import qlab

pytestmark = pytest.mark.filterwarnings("ignore::qlab.QualityWarning")

X = np.random.default_rng(0).standard_t(2, size=(24, 2, 2, 8)).astype(np.float32)


@cache
def model():
    rng, b = np.random.default_rng(1), qlab.Builder()

    def constant(*shape):
        return b.constant(np.float32(rng.normal(size=shape)))

    x = b.input("x", "float32", (1, 2, 2, 8))
    x = b.op("conv2d", x, constant(32, 2, 2, 8), constant(32), padding="valid", name="conv")
    x = b.op("mul", b.op("reshape", x, b.constant(np.int32([1, 32]))), constant(32))
    return b.build(b.op("fully_connected", x, constant(8, 32), constant(8), name="dense"))


def outputs(**options):
    graph = qlab.quantize(model(), **{"data": X} | options)
    return qlab.run(graph, X).real(graph.outputs[0])


def at(node, **own):
    return {"overrides": {node: own}}


DYNAMIC = {"activations": "dynamic"}
WEIGHTS_ONLY = {"activations": "float", "weights": "q4_0"}
FP8 = {"activations": "float8_e4m3fn"}
NO_DATA = {"data": None}
NARROW = qlab.Calibrator("narrow", lambda values, codes: (-1, 1))


@pytest.mark.parametrize(
    ("base", "option", "cause"),
    [
        (WEIGHTS_ONLY, {"bias_correction": False}, "keeps its bias"),
        (WEIGHTS_ONLY, {"float_edges": True}, "all nodes give floats"),
        (WEIGHTS_ONLY, {"float_parts": False}, "all nodes give floats"),
        (WEIGHTS_ONLY, {"alpha": 0.5}, "SmoothQuant is for integer layers"),
        (WEIGHTS_ONLY, {"calibrator": "mse"}, "float activations need no ranges"),
        (WEIGHTS_ONLY, {"executor": Executor()}, "float activations need no ranges"),
        (WEIGHTS_ONLY, {"per_channel": False}, "q4_0 itself says"),
        (WEIGHTS_ONLY, at("dense", per_channel=False), "q4_0 itself says"),
        (WEIGHTS_ONLY, at("dense", calibrator="mse"), "need no ranges"),
        (WEIGHTS_ONLY, {"weight_rounding": "awq", "skip": "dense"}, "has none"),
        (WEIGHTS_ONLY | NO_DATA, {"weight_rounding": "gptq"}, "needs data"),
        (WEIGHTS_ONLY | NO_DATA, at("dense", activations="int8"), "needs data"),
        ({"activations": "bfloat16"}, {"weight_rounding": "importance"}, "no scales to search"),
        (DYNAMIC, {"calibrator": "mse"}, "find their ranges as they run"),
        (DYNAMIC, {"float_edges": True}, "take and give floats"),
        (DYNAMIC, {"float_parts": False}, "take and give floats"),
        (DYNAMIC, at("dense", activations="int8"), "cannot be mixed"),
        (DYNAMIC | NO_DATA, {"alpha": 0.5}, "needs data"),
        (DYNAMIC | NO_DATA, {"bias_correction": False}, "needs data"),
        ({}, {"weight_rounding": "awq"}, "all compute in float"),
        ({}, {"alpha": 0.5, "skip": "dense"}, "has none"),
        ({}, at("conv", alpha=0.5), "only dense layers"),
    ],
)
def test_an_option_that_can_do_nothing_is_refused(base, option, cause):
    with pytest.raises(qlab.Error, match=f"would have no effect: .*{cause}"):
        outputs(**base | option)


@pytest.mark.parametrize(
    ("base", "option"),
    [
        (FP8, {"calibrator": NARROW}),
        (FP8, at("conv", calibrator=NARROW)),  # no node writes its input
        (FP8, {"per_channel": False}),
        (FP8, at("dense", weight_bits=4)),
        (WEIGHTS_ONLY | at("dense", weights="int4"), {"per_channel": False}),
        (WEIGHTS_ONLY | at("dense", activations="int8"), {"calibrator": NARROW}),
        (DYNAMIC, {"bias_correction": False}),
        (DYNAMIC, {"alpha": 0.5}),
    ],
)
def test_an_option_that_some_layer_can_use_acts(base, option):
    assert not np.array_equal(outputs(**base), outputs(**base | option))


def test_a_format_and_per_channel_must_agree():
    with pytest.raises(qlab.Error, match="'int4_channel' and per_channel disagree"):
        outputs(weights="int4_channel", per_channel=False)


def test_finetune_refuses_them_too():
    with pytest.raises(qlab.Error, match="alpha would have no effect"):
        qlab.finetune(model(), X, alpha=0.5, **WEIGHTS_ONLY)


def test_gptq_says_that_it_cannot_fit_a_model_with_state():
    stateful = replace(qlab.current_registry().ops["mul"], stateful=True)
    told = pytest.warns(qlab.QualityWarning, match="No layer was rounded by GPTQ, because mul")
    with qlab.register(stateful), told:
        outputs(weight_rounding="gptq", **WEIGHTS_ONLY)
