"""What each byte buys: a float model, quantized for several budgets."""

from functools import partial
from typing import Any

import numpy as np

from qlab.data.model_files import saved_bytes
from qlab.graph import Graph
from qlab.plot.figures.budget import budget_figure, draw_budget
from qlab.quantizer.budget import Budget, whole_bytes
from qlab.quantizer.run import prepared
from qlab.quantizer.trial import Trial
from qlab.support.errors import Error
from qlab.support.progress import progress
from qlab.support.text import counted, shorten
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View

_BUDGETS = 7  # each costs a run of the quantizer


def budget(
    float_graph: Graph, data: Any, *, max_bytes: int | None = None, target: str | None = None
) -> View:
    """Step through byte budgets, and see the quality that each allows and the bits of each layer.

    The budgets reach from the smallest file to the one with 8 bits everywhere, and take in
    `max_bytes`. Each gives the model that `qlab.quantize` would. `target` is as there.
    """
    graph, options = prepared(float_graph, {"data": data, "target": target})
    trial = Trial.of(graph, options["data"])
    sizes = Budget(graph, options, trial)
    layers = {saving.layer: 2 * saving.bytes for saving in sizes.savings}
    if not layers:
        raise Error(f"No layer of {graph.name} can have 4-bit weights, so it has only one size.")
    evenly = np.linspace(sizes.size(layers), sizes.size(), _BUDGETS).astype(int).tolist()
    start = evenly[_BUDGETS // 2] if max_bytes is None else whole_bytes(max_bytes)
    budgets, choices, points = sorted({*evenly, start}), {}, {}
    with progress("Trying each budget", len(budgets), " budgets") as advance:
        for most in budgets:
            choices[most], model = sizes.choice_for(most)
            points[most] = (len(saved_bytes(model)), trial.sqnr(model))
            advance(1)

    def scene(max_bytes: str) -> Scene:
        most = int(max_bytes)
        (size, sqnr), narrow = points[most], choices[most]
        widest, best = points[evenly[-1]]
        verdict = (
            f"With 4 bits in {len(narrow)} of {counted(len(layers), 'layer')}, the file has "
            f"{size:,} of the {most:,} bytes, and the output has {sqnr:.1f} dB."
        )
        facts = [
            ("4 bits", ", ".join(map(shorten, narrow)) or "no layer"),
            ("8 bits everywhere", f"{widest:,} bytes and {best:.1f} dB"),
            ("measured on", f"{counted(len(trial.samples), 'sample')} of the calibration data"),
        ]
        draw = partial(
            draw_budget, max_bytes=most, chosen=(size, sqnr), layers=layers, narrow_layers=narrow
        )
        return Scene(verdict, facts, draw=draw)

    menu = controls.menu(
        "max bytes", str(start), map(str, budgets), help="The most that the file may have."
    )
    menu.choice_for = str
    return View(
        "budget float_graph, data",
        {"max_bytes": menu},
        scene,
        budget_figure(list(points.values()), layers),
        spell=lambda settings: {"max_bytes": int(settings["max_bytes"]), "target": target},
        given={"float_graph": float_graph, "data": data},
        rows=[controls.with_arrows(menu)],
    )
