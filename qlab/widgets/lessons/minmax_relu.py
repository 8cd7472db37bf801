"""TensorFlow's ReLU on codes with a min and a max, beside the one with a zero point."""

from functools import partial

import numpy as np

from qlab.plot.figures.code_maps import draw_minmax, minmax_figure
from qlab.quant import ACTIVATION_BOUNDS, QuantParams, choose_params
from qlab.rewrite.builder import Builder
from qlab.runtime import run
from qlab.support.frozen import Array
from qlab.support.text import counted, number
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View

_CODES = np.arange(256, dtype=np.uint8)
_PRESETS = {
    title: {"low": low, "high": high, "activation": activation}
    for title, (low, high, activation) in {
        "holds 0 and 6": (-10, 10, "relu6"),
        "misses 0": (2, 10, "relu6"),
        "inside [0, 6]": (1, 5, "relu6"),
        "above 6": (7, 9, "relu6"),
        "below 0": (-5, -1, "relu6"),
        "the conventions part": (-6.8, 6.8, "relu"),  # at the code of 0 alone, as in lesson 03
    }.items()
}


def minmax_relu(*, low: float = -10.0, high: float = 10.0, activation: str = "relu6") -> View:
    """Drag min and max, and see which codes TensorFlow's QuantizedRelu lets through."""
    panel = {
        "low": controls.real_slider("min", low, -12, 12, 0.1, help="The real value of code 0."),
        "high": controls.real_slider("max", high, -12, 12, 0.1, help="The real value of code 255."),
        "activation": controls.menu(
            "activation",
            activation,
            ("relu", "relu6"),
            help="relu clamps at 0, and relu6 at 0 and 6.",
        ),
    }
    return View("minmax_relu", panel, _scene, minmax_figure(), presets=_PRESETS)


def _scene(low: float, high: float, activation: str) -> Scene:
    b = Builder()
    ends = (b.constant(np.float32(end)) for end in (low, high))
    codes, _, _ = b.op(f"quantized_{activation}", b.input("q", "uint8", _CODES.shape), *ends)
    (outputs,) = run(b.build(codes), _CODES).outputs

    bounds, facts = ACTIVATION_BOUNDS[activation], []
    for bound, code in zip(bounds, outputs[[0, -1]].tolist(), strict=True):
        if np.isfinite(bound):
            meaning = f"code {code}, which lies at {low + (high - low) * code / 255:.4g}"
            missed = "" if low <= bound <= high else f"; the range misses {number(bound)}"
            facts.append((f"{number(bound)} becomes", meaning + missed))

    verdict, others = f"{activation} lets the codes {outputs[0]} to {outputs[-1]} through.", None
    if low <= 0 <= high and low < high:
        params = choose_params(float(np.float32(low)), float(np.float32(high)), "uint8")
        others = _with_zero_point(activation, params)
        facts.append(("with a zero point", f"{params} lets {others[0]} to {others[-1]} through"))
        if differing := int(np.sum(others != outputs)):
            verdict += f" The two conventions part on {counted(differing, 'input code')}."
    else:
        facts.append(("with a zero point", "there is none: the range must hold 0 and not be empty"))
    draw = partial(
        draw_minmax, span=(low, high), bounds=bounds, outputs=outputs, zero_point_outputs=others
    )
    return Scene(verdict, facts, draw=draw)


def _with_zero_point(activation: str, params: QuantParams) -> Array:
    """Give what the activation makes of all 256 codes, under a scale and a zero point."""
    b = Builder()
    graph = b.build(b.op(activation, b.input("q", "uint8", _CODES.shape, params)))
    return run(graph, _CODES).outputs[0]
