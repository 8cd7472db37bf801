"""The budget view, against the files that `qlab.quantize` writes."""

import numpy as np
import pytest

import qlab

X = qlab.examples.samples()[0][:24]
DIGITS = qlab.examples.load("digits-float")


@pytest.fixture(scope="module")
def view():
    return qlab.widgets.budget(DIGITS, X, target="tflite-micro")


@pytest.mark.parametrize("step", [0, 3])
def test_the_words_and_the_marks_are_those_of_the_saved_file(view, step, tmp_path):
    most = int(view.controls["max_bytes"].options[step])
    view.set(max_bytes=most)
    graph = qlab.quantize(DIGITS, X, max_bytes=most, target="tflite-micro")
    qlab.save(graph, path := tmp_path / "model.tflite")
    exact, found = qlab.run(DIGITS, X).outputs[0], qlab.run(graph, X).real(graph.outputs[0])
    sqnr = 10 * np.log10(np.sum(exact**2) / np.sum((found - exact) ** 2))
    assert f"the file has {path.stat().st_size:,} of the {most:,} bytes" in view.scene.verdict
    assert f"{sqnr:.1f} dB" in view.scene.verdict

    curve, bars = view.figure.axes
    ring = curve.lines[-1].get_xydata()[0]
    assert ring == pytest.approx([path.stat().st_size / 1000, sqnr], abs=1e-3)
    names = [label.get_text() for label in bars.get_yticklabels()]
    drawn = {
        names[round(bar.get_center()[1])]: round(1000 * bar.get_width())
        for bar in bars.patches
        if bar.get_x() == 0
    }
    weights = {name: graph.tensors[graph.node(name).inputs[1]] for name in names}
    assert drawn == {name: w.data.size * (w.bits or 8) // 8 for name, w in weights.items()}


def test_the_line_of_python_gives_what_is_on_screen(view):
    view.set(max_bytes=view.controls["max_bytes"].options[1])
    again = eval(view.code, {"qlab": qlab, "float_graph": DIGITS, "data": X})
    assert repr(again) == repr(view)


def test_an_impossible_budget_is_told_the_least():
    with pytest.raises(qlab.Error, match="The least is"):
        qlab.widgets.budget(DIGITS, X[:4], max_bytes=100)
