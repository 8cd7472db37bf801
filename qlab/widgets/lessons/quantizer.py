"""A quantizer's staircase, and how rounding error trades against clipping error."""

import math
from functools import cache, partial
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.plot.figures.quantizer import Staircase, draw_staircase, quantizer_figure
from qlab.quant import ROUNDING_MODES, choose_params, code_range, representable_range
from qlab.records import Arithmetic, Rounding
from qlab.rewrite.builder import Builder
from qlab.runtime import run
from qlab.support.errors import Error
from qlab.support.frozen import Array, frozen_array
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, codes_and_values
from qlab.widgets.kit.view import View

_POINTS, _SAMPLES, _BINS = 961, 4000, 60
_REACH = 8.0  # of the axes, for the built-in distributions


@cache
def _distributions() -> dict[str, Array]:
    """Give evenly spaced quantiles, not random draws, so that the numbers are always the same."""
    shares = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    bell = np.array([NormalDist().inv_cdf(share) for share in shares])
    shapes = {
        "bell": 1.5 * bell,
        "flat": 8 * shares - 4,
        "after a ReLU": np.maximum(2 * bell, 0),
        "with outliers": np.concatenate([0.5 * bell, [-8, 5.5, 6]]),
    }
    return {name: frozen_array(values, np.float32) for name, values in shapes.items()}


def quantizer(
    data: ArrayLike | None = None,
    *,
    bits: int = 3,
    low: float | None = None,
    high: float | None = None,
    symmetric: bool = False,
    rounding: str = "half-away",
    distribution: str = "bell",
) -> View:
    """Quantize a distribution, or your own `data`, to the range [low, high] and back."""
    own = None if data is None else _finite_values(data)
    reach = _REACH if own is None else 1.25 * float(np.abs(own).max()) or 1.0
    step = 10.0 ** math.floor(math.log10(reach / 50))
    span = (-3.0, 4.0) if own is None else (min(float(own.min()), 0), max(float(own.max()), 0))
    limit = step * math.ceil(reach / step)
    panel = {
        "low": controls.real_slider(
            "min",
            span[0] if low is None else low,
            -limit,
            0,
            step,
            help="Values below this are clipped.",
        ),
        "high": controls.real_slider(
            "max",
            span[1] if high is None else high,
            0,
            limit,
            step,
            help="Values above this are clipped.",
        ),
        "bits": controls.integer_slider(
            "bits", bits, 2, 16, help="Each bit doubles the number of codes."
        ),
        "rounding": controls.menu(
            "rounding", rounding, ROUNDING_MODES, help="Which code a value between two codes gets."
        ),
        "distribution": controls.menu(
            "data",
            distribution,
            _distributions(),
            help="The values on which the error is measured.",
        ),
        "symmetric": controls.switch(
            "symmetric",
            symmetric,
            help="Fix the zero point at 0, and cover the larger of min and max.",
        ),
    }
    controls.show(panel["distribution"], own is None)

    def scene(distribution: str = "", **settings: Any) -> Scene:
        return _scene(_distributions()[distribution] if own is None else own, reach, **settings)

    if own is None:
        return View("quantizer", panel, scene, quantizer_figure(reach))
    return View("quantizer data", panel, scene, quantizer_figure(reach), given={"data": data})


def _finite_values(data: ArrayLike) -> Array:
    try:
        values = np.asarray(data, np.float32).ravel()
    except (TypeError, ValueError):
        raise Error(f"The data must be an array of numbers, not a {type(data).__name__}.") from None
    if not (values.size and np.isfinite(values).all()):
        raise Error("The data must hold at least one number, and no NaN or infinity.")
    return frozen_array(values)


def _scene(
    data: Array, reach: float, low: float, high: float, bits: int, rounding: str, symmetric: bool
) -> Scene:
    dtype = f"int{bits}"
    params = choose_params(low, high, dtype, symmetric=symmetric)
    b = Builder()
    codes = b.op("quantize", b.input("x", "float32", (None,)), to=dtype, quant=params)
    graph = b.build([codes, b.op("dequantize", codes)])
    arithmetic = Arithmetic(rounding, "", {"quantize": Rounding(mode=rounding)})
    x = np.linspace(-reach, reach, _POINTS, dtype=np.float32)
    all_codes, restored = run(graph, np.concatenate([x, data]), arithmetic=arithmetic).outputs

    lowest, highest = span = representable_range(params, dtype)
    clipped = (data < lowest) | (data > highest)
    squares = (restored[_POINTS:].astype(np.float64) - data) ** 2
    from_rounding, from_clipping = (math.sqrt(np.mean(squares * m)) for m in (~clipped, clipped))
    histogram = np.histogram(data, _BINS, (-reach, reach))
    staircase = Staircase(x, restored[:_POINTS], span, histogram, from_rounding, from_clipping)

    at = _POINTS * 7 // 12
    facts = [
        ("parameters", f"{dtype} {params}"),
        ("range", codes_and_values(code_range(dtype), span)),
        ("example", f"{x[at]:.4g} becomes code {all_codes[at]}, which means {restored[at]:.4g}"),
        ("rounding", f"error {from_rounding:.3g}, from the {np.sum(~clipped):,} values inside"),
        ("clipping", f"error {from_clipping:.3g}, from the {np.sum(clipped):,} outside"),
    ]
    larger = "clipping" if from_clipping > from_rounding else "rounding"
    total = math.sqrt(squares.mean())
    verdict = f"The error is {total:.3g}, mostly from {larger}." if total else "There is no error."
    return Scene(verdict, facts, draw=partial(draw_staircase, staircase=staircase))
