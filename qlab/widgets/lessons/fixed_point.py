"""Multiplying an accumulator by a real number, under each runtime's rounding rule."""

from functools import partial

import numpy as np

from qlab.plot.figures.rounding import NEIGHBOURS, draw_rescale, rescale_figure
from qlab.quant import RESCALES, Multiplier
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View

_PRESETS = {
    "a quarter of 5": {"accumulator": 5, "multiplier": 0.25},
    "a negative tie": {"accumulator": -6, "multiplier": 0.25},
    "just below a tie": {"accumulator": 33408, "multiplier": 1242405367 / 2**39},
}
_REACH = 40_000


def fixed_point(*, accumulator: int = 5, multiplier: float = 0.25, rule: str = "double") -> View:
    """Follow round(accumulator * multiplier) stage by stage, and compare the rules."""
    controls.check_number("accumulator", accumulator, whole=True)
    reach = min(max(_REACH, abs(accumulator)), 2**31 - 1 - NEIGHBOURS)
    panel = {
        "accumulator": controls.integer_slider(
            "accumulator",
            accumulator,
            -reach,
            reach,
            help="The integer sum of products that is to be rescaled.",
        ),
        "multiplier": controls.ratio_slider(
            "multiplier", multiplier, 1e-4, 1, help="The real factor, s_x * s_w / s_y in a layer."
        ),
        "rule": controls.menu(
            "rule", rule, RESCALES, help="How the runtime rounds the product to an integer."
        ),
    }
    rows = [controls.with_arrows(panel["accumulator"]), panel["multiplier"], panel["rule"]]
    return View("fixed_point", panel, _scene, rescale_figure(), presets=_PRESETS, rows=rows)


def _scene(accumulator: int, multiplier: float, rule: str) -> Scene:
    chosen, fixed = RESCALES[rule], Multiplier.from_real(multiplier)
    facts = [("the rule", chosen.summary)]
    if chosen.uses_fixed_point:
        facts.append(("the multiplier", f"{fixed.mantissa} / 2^31 * 2^{fixed.exponent}"))
    facts += [(label, f"{values.item():,}") for label, values in chosen.steps(accumulator, fixed)]
    results = {name: int(each(accumulator, fixed)) for name, each in RESCALES.items()}
    for result in sorted(set(results.values())):
        agreeing = [name for name in results if results[name] == result]
        facts.append((f"rules that give {result}", ", ".join(agreeing)))

    near = accumulator + np.arange(-NEIGHBOURS, NEIGHBOURS + 1)
    draw = partial(draw_rescale, errors=chosen(near, fixed) - near * multiplier)
    verdict = (
        f"The product is {accumulator * multiplier:.8g}, and the rule {rule} gives {results[rule]}."
    )
    return Scene(verdict, facts, draw=draw)
