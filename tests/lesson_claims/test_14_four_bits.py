import numpy as np
import pytest

import qlab
from support.student import error, row
from support.tflite_files import saved


def weights_of(graph):
    layers = [node for node in graph.nodes if node.op.endswith(("conv2d", "connected"))]
    return np.concatenate([graph.tensors[node.inputs[1]].data.ravel() for node in layers])


def test_four_bits_in_the_view(lesson):
    lesson.says("By what factor does the error grow?", "a step is 18 times as large")
    view = lesson.run("widgets.quantizer")
    fine, coarse = error(view), error(view.set(bits=4))
    assert round(coarse / fine) == 18

    lesson.says("at 4 bits it names -8 too. Only a weight below the range that you ask for can")
    assert row(view, "range").startswith("codes -8 to 7")
    assert lesson["dense"].min() > view.settings["low"]

    lesson.says("Does it pay to clip the largest weights?")
    assert error(view.set(low=-0.7, high=0.7)) < 0.85 * coarse
    without_minus_8 = np.clip(np.round(lesson["dense"] / 0.1), -7, 7) * 0.1
    assert np.sqrt(np.mean((without_minus_8 - lesson["dense"]) ** 2)) < 0.85 * coarse


def test_feedback_brings_the_sums_closer(lesson):
    lesson.says("the sums are about four times closer")
    lesson.run("[2.0, 2.1]")
    nearest, feedback = (lesson["pairs"] @ np.subtract(w, [2.4, 1.4]) for w in ([2, 1], [2, 2]))
    assert round(np.abs(nearest).sum() / np.abs(feedback).sum()) == 4


def test_the_quantized_models(lesson):
    graph, data = qlab.examples.load("digits-float"), qlab.examples.samples()[0][:10]
    int8, int4 = (qlab.quantize(graph, data, weight_bits=bits) for bits in (8, 4))
    lesson.says("only 15 different weights", "the codes -7 to 7")
    assert np.unique(weights_of(int4)).tolist() == list(range(-7, 8))

    lesson.says("`qlab.quantize` uses all three cures at 4 bits")
    cures = {"per_channel": True, "bias_correction": True, "weight_rounding": "gptq"}
    assert int4 == qlab.quantize(graph, data, weight_bits=4, **cures)

    lesson.says("The 3,912 weights take 2 kB less than in int8", "gives a quarter of that back")
    saving = len(saved(int8)) - len(saved(int4))
    assert (weights_of(int4).size, round(saving / 1000)) == (3912, 2)
    last = int4.tensors[int4.node("fully_connected_11").inputs[1]].data
    assert last.size / 2 == pytest.approx(saving / 4, rel=0.05)

    lesson.says("most of the file is names, scales and biases")
    assert len(saved(int8)) > 2 * 3912
