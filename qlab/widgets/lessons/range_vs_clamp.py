"""A range against its clamp, and what `remove-trivial-activation` makes of them."""

from functools import partial
from typing import Any

import numpy as np

from qlab.analysis.info.node_ranges import node_ranges
from qlab.plot.figures.clamp import clamp_figure, draw_clamp
from qlab.quant import QuantParams, choose_params, code_range
from qlab.rewrite import transform
from qlab.rewrite.builder import Builder
from qlab.support.errors import Error, check_choice
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, codes_and_values, verdict_of
from qlab.widgets.kit.view import View

_TYPES = ("int8", "uint8", "int16")
_TESTS = ("integer", "real")
_BY_SCALE, _BY_RANGE = "scale and zero point", "min and max"


def _preset(
    scale: float, zero_point: int, test: str = "integer", zoom: float = 1
) -> dict[str, Any]:
    fixed = {"given": _BY_SCALE, "dtype": "int8", "activation": "relu6"}
    return {**fixed, "scale": scale, "zero_point": zero_point, "test": test, "zoom": zoom}


_PRESETS = {
    "does nothing": _preset(0.02, -128),
    "clamps": _preset(0.05, 0),
    "[0, 6] in float64": _preset(6 / 255, -128, "real", 100_000),
    "[0, 6] in a file": _preset(float(np.float32(6 / 255)), -128, "real", 100_000),
    "the tests disagree": _preset(6.01 / 255, -128, "real"),
    "just too wide": _preset(6.02 / 255, -128),
}


def range_vs_clamp(
    *,
    scale: float = 0.05,
    zero_point: int = 0,
    low: float | None = None,
    high: float | None = None,
    dtype: str = "int8",
    activation: str = "relu6",
    test: str = "integer",
    zoom: float = 1.0,
) -> View:
    """Slide a representable range against an activation's bounds, and see the pass decide.

    Give `low` and `high` to have the scale and the zero point chosen as a converter would.
    `zoom` magnifies the two ends of the range.
    """
    check_choice("type", dtype, _TYPES)
    if (low is None) != (high is None):
        raise Error("Give both low and high, or neither.")
    panel = {
        "given": controls.menu(
            "given as",
            _BY_SCALE if low is None else _BY_RANGE,
            (_BY_SCALE, _BY_RANGE),
            help="Set the parameters, or have them chosen for a range.",
        ),
        "dtype": controls.menu("type", dtype, _TYPES, help="The integer type of the codes."),
        "scale": controls.ratio_slider(
            "scale", scale, 1e-5, 1, help="The real distance between two neighbouring codes."
        ),
        "zero_point": controls.integer_slider(
            "zero point",
            zero_point,
            *code_range(dtype),
            help="The code that stands for the real value 0.",
        ),
        "low": controls.real_slider(
            "min",
            -1.0 if low is None else low,
            -10,
            10,
            0.01,
            help="The lowest real value that the codes must cover.",
        ),
        "high": controls.real_slider(
            "max",
            6.0 if high is None else high,
            -10,
            10,
            0.01,
            help="The highest real value that the codes must cover.",
        ),
        "activation": controls.menu(
            "activation",
            activation,
            ("relu", "relu6", "relu_n1_to_1"),
            help="The activation that is fused into the node.",
        ),
        "test": controls.menu(
            "test",
            test,
            _TESTS,
            help="Whether the pass compares the clamp's codes, or real values.",
        ),
        "zoom": controls.ratio_slider(
            "zoom", zoom, 1, 1e6, step=1, help="How much the two ends of the range are magnified."
        ),
    }

    def show_given(_: object = None) -> None:
        for given, names in ((_BY_SCALE, ("scale", "zero_point")), (_BY_RANGE, ("low", "high"))):
            for name in names:
                controls.show(panel[name], panel["given"].value == given)

    def keep_range(change: Any) -> None:
        """Give the new type the scale and zero point that leave the range where it was."""
        (old_low, old_high), (new_low, new_high) = code_range(change.old), code_range(change.new)
        finer, slider = (new_high - new_low) / (old_high - old_low), panel["zero_point"]
        moved = new_low + round((slider.value - old_low) * finer)
        with view.holding():
            # Widen, move, and then narrow. The browser clamps the value after each of the changes.
            slider.min, slider.max = min(old_low, new_low), max(old_high, new_high)
            slider.value = moved
            slider.min, slider.max = new_low, new_high
            panel["scale"].value /= finer

    show_given()
    panel["given"].observe(show_given, "value")
    panel["dtype"].observe(keep_range, "value")
    view = View(
        "range_vs_clamp",
        panel,
        _scene,
        clamp_figure(),
        presets=_PRESETS,
        spell=lambda settings: {name: x for name, x in settings.items() if name != "given"},
    )
    return view


def _scene(
    given: str, dtype: str, activation: str, test: str, zoom: float, **numbers: Any
) -> Scene:
    params = QuantParams(**numbers) if given == _BY_SCALE else choose_params(**numbers, dtype=dtype)
    if fault := params.fault(dtype):
        raise Error(f"{fault.capitalize()}.")
    b = Builder()
    x = b.input("x", dtype, (1,), params)
    graph = b.build(b.op("add", x, x, activation=activation, quant=params))
    (row,) = node_ranges(graph)
    decisions = {
        t: transform(graph, "remove-trivial-activation", test=t).decisions[0] for t in _TESTS
    }
    decision = decisions.pop(test)
    ((other_test, other),) = decisions.items()

    facts = [("parameters", str(params))]
    if (clamp := row.clamp) and (whole := row.representable) and (used := row.reachable):
        facts += [
            ("the type", codes_and_values((clamp.type_low, clamp.type_high), whole, unlike=6)),
            ("the clamp", codes_and_values((clamp.low, clamp.high), used, unlike=6)),
            ("wasted", f"{clamp.wasted:,} of {clamp.codes:,} codes"),
        ]
    verdict = verdict_of(decision)
    if other.applied != decision.applied:
        verdict += f" The {other_test} test says {'yes' if other.applied else 'no'}."
    return Scene(verdict, facts, decision, partial(draw_clamp, row=row, zoom=zoom))
