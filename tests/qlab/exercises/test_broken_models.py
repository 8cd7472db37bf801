"""The models with a hidden fault."""

import pytest

import qlab
from qlab import exercises


@pytest.mark.parametrize(
    ("number", "layer", "cause", "cure"),
    [
        (1, "depthwise_conv2d_1", "clipping", {"high": 4.0}),
        (2, "conv2d_2", "activation rounding", {"low": -6.0, "high": 6.0}),
        (3, "conv2d_0", "weight rounding", {"bits": 8}),
    ],
)
def test_a_broken_model_is_found_and_cured_as_the_lesson_says(number, layer, cause, cure):
    graph, twin = exercises.broken_model(number), qlab.examples.load("digits-float")
    images, labels = qlab.examples.samples()
    worst = qlab.compare(twin, graph, images).worst_first[0]
    assert (worst.name, worst.cause) == (layer, cause)

    view = qlab.widgets.what_if(graph, images, labels, twin=twin, layer=layer)
    assert view.score.accuracy < 0.92
    assert view.set(**cure).score.accuracy >= 0.97


def test_an_unknown_broken_model_is_refused():
    with pytest.raises(qlab.Error, match=r"no broken model 4\. Choose from \[1, 2, 3\]"):
        exercises.broken_model(4)
