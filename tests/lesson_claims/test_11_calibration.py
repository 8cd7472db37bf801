import numpy as np

import qlab
from support.student import error


def test_the_best_range_widens_with_the_bits(lesson):
    view = lesson.run("widgets.quantizer")
    lesson.says("until the error is as small as you can make it", "Is the clipping error 0 there?")
    wide, narrow = {"low": -5.5, "high": 4.9}, {"low": -3.5, "high": 3.1}  # as `mse` chooses them
    assert error(view.set(**wide)) > error(view.set(**narrow))
    assert error(view, "clipping") > 0

    lesson.says("Go to 8 **bits**, and search again. Which way does the best range move?")
    assert error(view.set(bits=8)) > error(view.set(**wide))


def test_there_are_four_calibrators(lesson):
    lesson.says("qlab has four", "plain `minmax` is the default")
    assert set(qlab.current_registry().calibrators) == {"minmax", "percentile", "mse", "entropy"}
    digits, data = qlab.examples.load("digits-float"), qlab.examples.samples()[0][:5]
    assert qlab.quantize(digits, data) == qlab.quantize(digits, data, calibrator="minmax")


def test_rounding_all_pixels_costs_less_than_one_outlier(lesson):
    lesson.says("a single one of the 6,400", "would cost 254², far more than all the rounding")
    pixels = qlab.examples.samples()[0][:100]
    assert pixels.size == 6400
    assert 100 * np.sum((pixels - np.round(pixels)) ** 2) < 254**2


def test_dim_images_clip_at_the_input(lesson):
    def clipped(profile):
        model = lesson["model"]
        names = [*model.inputs, *(node.outputs[0] for node in model.nodes if node.op != "softmax")]
        return [profile[name].clipped_share for name in names]

    lesson.run("widgets.quantizer", ("qlab.widgets.quantizer(", "dict(values="))
    lesson.says("The input does", "so only a little spills out of their blue ranges")
    lesson.run("images[:100] / 2")
    at_input, *in_layers = clipped(lesson["profile"])
    assert at_input > 0.25
    assert max(in_layers) < 0.02

    lesson.says("its 1.0 lies just one step above its highest code")
    params = lesson["model"].tensors[lesson["model"].outputs[0]].quant
    assert params.scale * (127 + 1 - params.zero_point) == 1

    lesson.says("Now take out the `/ 2`, and run the cell again")
    lesson.run("images[:100] / 2", (" / 2", ""))
    assert max(clipped(lesson["profile"])) < 0.002
