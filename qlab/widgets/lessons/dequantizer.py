"""From a code to its real value, and the mistake of subtracting in too narrow a type."""

from functools import partial

import numpy as np

from qlab.plot.figures.code_maps import dequantize_figure, draw_dequantize
from qlab.quant import QuantParams
from qlab.rewrite.builder import Builder
from qlab.runtime import run
from qlab.support.text import number
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, codes_and_values
from qlab.widgets.kit.view import View

_CODES = np.arange(-128, 128).astype(np.int8)


def dequantizer(
    *, scale: float = 0.5, zero_point: int = -128, code: int = -100, wrap: bool = False
) -> View:
    """Plot the real value of every int8 code. `wrap` adds what subtracting in int8 would give."""
    panel = {
        "scale": controls.ratio_slider(
            "scale", scale, 0.01, 1, help="The real distance between two neighbouring codes."
        ),
        "zero_point": controls.integer_slider(
            "zero point", zero_point, -128, 127, help="The code that stands for the real value 0."
        ),
        "code": controls.integer_slider(
            "code", code, -128, 127, help="The stored integer whose real value is worked out."
        ),
        "wrap": controls.switch(
            "subtract in int8 too",
            wrap,
            help="Also draw code - zero point as it wraps around in 8 bits.",
        ),
    }
    return View("dequantizer", panel, _scene, dequantize_figure())


def _scene(scale: float, zero_point: int, code: int, wrap: bool) -> Scene:
    b = Builder()
    q = b.input("q", "int8", _CODES.shape, QuantParams(scale, zero_point))
    (reals,) = run(b.build(b.op("dequantize", q)), _CODES).outputs
    at, wrapped = code + 128, None
    facts = [("range", codes_and_values((-128, 127), (reals[0], reals[-1])))]
    if wrap:
        wrapped = np.float32(scale) * (_CODES - np.int8(zero_point))
        wrong = np.count_nonzero(wrapped != reals)
        facts.append(("in int8", f"it would be {number(wrapped[at])}; wrong codes: {wrong} of 256"))
    formula = f"{number(scale)} * ({code} {'-' if zero_point >= 0 else '+'} {abs(zero_point)})"
    draw = partial(draw_dequantize, codes=_CODES, reals=reals, wrapped=wrapped, chosen=at)
    return Scene(f"The code {code} means {formula} = {number(reals[at])}.", facts, draw=draw)
