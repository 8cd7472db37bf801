import numpy as np
import pytest

import qlab
from support import oracle
from support.student import row
from support.tflite_files import saved


def test_what_shrinks_and_what_waits(lesson):
    lesson.says("shrink to a quarter, and they fit", "the file has only halved")
    lesson.says("that takes more room than the weights", "more than all the weights take in int8")
    lesson.run("show_needs(int8)")
    before, after = (qlab.info(lesson[name]) for name in ("float_model", "int8"))
    assert before.peak_activation_bytes == 4 * after.peak_activation_bytes <= 4 * 2500
    assert len(saved(lesson["int8"])) / before.file_bytes == pytest.approx(0.5, abs=0.05)
    assert after.weight_bytes < min(6000, after.file_bytes / 2)

    lesson.says("the peak is three times 768", "output of `conv2d_0`. It waits for `add_3`")
    graph = lesson["int8"]
    waiting = graph.node("conv2d_0").outputs[0]
    assert waiting in graph.node("add_3").inputs
    assert (np.prod(graph.tensors[waiting].shape[1:]), after.peak_activation_bytes) == (768, 2304)


def test_the_budgets(lesson):
    lesson.says("large ones or small ones?", "the curve falls so steeply at its left end")
    lesson.says("the last layer is missing from the view")
    view = lesson.run("widgets.budget")
    budgets = view.controls["max_bytes"].options
    assert row(view.set(max_bytes=budgets[-2]), "4 bits") in ("conv2d_5", "conv2d_6", "conv2d_7")
    assert "fully_connected" not in row(view.set(max_bytes=budgets[0]), "4 bits")
    sizes, decibels = np.unique(view.figure.axes[0].lines[0].get_xydata(), axis=0).T
    assert (np.diff(decibels) / np.diff(sizes)).argmax() == 0


def test_the_runtime_refuses_what_was_not_made_for_it(lesson):
    lesson.says("A file that fits is no use if the runtime refuses it")
    call = [[np.zeros((1, 8, 8, 1), np.int8)]]
    model, data = lesson["float_model"], lesson["data"][:10]
    with pytest.raises(oracle.RefusedError):
        oracle.outputs(saved(qlab.quantize(model, data, weight_bits=4)), call, "micro")
    fitting = qlab.quantize(model, data, weight_bits=4, target="tflite-micro")
    assert oracle.outputs(saved(fitting), call, "micro")[0][0].shape == (1, 10)


def test_the_warning(lesson):
    lesson.says("warns if it is poor", "a range that is far too narrow")
    lesson.run("catch_warnings")
    assert "the output of conv2d_0" in str(lesson["told"][0].message)
