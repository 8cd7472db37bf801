"""A ReLU before and after a scale, and what `move-dequantization-after-relu` decides."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qlab.graph import Graph
from qlab.plot.figures.code_maps import draw_two_orders, two_orders_figure
from qlab.rewrite import transform
from qlab.rewrite.builder import Builder
from qlab.runtime import run
from qlab.support.errors import Error
from qlab.support.text import number, quoted
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, verdict_of
from qlab.widgets.kit.view import Settings, View

_CODES = np.arange(-128, 128).astype(np.int8)
_MOST_CHANNELS = 6


def dequantization_past_relu(
    *, scales: Sequence[float] = (0.02, 0.04, 0.06), zero_point: int = 0, subtract: str = "keep"
) -> View:
    """Set a scale per channel and a zero point, and see whether the ReLU may go first."""
    if np.ndim(scales) != 1 or not 1 <= len(scales) <= _MOST_CHANNELS:
        raise Error(f"Give a list of 1 to {_MOST_CHANNELS} scales, not {quoted(scales)}.")
    names = [f"scale_{channel}" for channel in range(len(scales))]
    panel = {
        name: controls.real_slider(
            name.replace("_", " "),
            scale,
            -0.1,
            0.1,
            0.005,
            help="What this channel is multiplied by.",
        )
        for name, scale in zip(names, scales, strict=True)
    }
    panel["zero_point"] = controls.integer_slider(
        "zero point", zero_point, -128, 127, help="The code that stands for the real value 0."
    )
    panel["subtract"] = controls.menu(
        "subtract",
        subtract,
        ("keep", "decline", "move"),
        help="What the pass does with a zero point that is subtracted.",
    )

    def spell(settings: Settings) -> dict[str, Any]:
        others = {name: value for name, value in settings.items() if name not in names}
        return {"scales": [settings[name] for name in names], **others}

    return View(
        "dequantization_past_relu",
        panel,
        lambda **settings: _scene(**spell(settings)),
        two_orders_figure(len(scales)),
        spell=spell,
    )


def _dequantize_and_relu(scales: Sequence[float], zero_point: int, *, relu_first: bool) -> Graph:
    """Build cast, subtract, multiply and ReLU, with the last two swapped if `relu_first`."""
    b = Builder()
    x = b.op("cast", b.input("q", "int8", (len(_CODES), 1)), to="float32")
    if zero_point:
        x = b.op("sub", x, b.constant(float(zero_point)))
    factors = b.constant(list(map(float, scales)))
    if relu_first:
        return b.build(b.op("mul", b.op("relu", x), factors))
    return b.build(b.op("relu", b.op("mul", x, factors)))


def _scene(scales: Sequence[float], zero_point: int, subtract: str) -> Scene:
    graph, forced = (
        _dequantize_and_relu(scales, zero_point, relu_first=first) for first in (False, True)
    )
    trace = transform(graph, "move-dequantization-after-relu", subtract=subtract)
    original, moved = (run(each, _CODES[:, np.newaxis]).outputs[0] for each in (graph, forced))

    # Show the code and channel where the orders are furthest apart, or else the last.
    gaps = np.abs(original - moved)
    at, channel = np.unravel_index(gaps.argmax() if gaps.any() else gaps.size - 1, gaps.shape)
    first, second = (number(outputs.item(at, channel)) for outputs in (original, moved))
    facts = [
        ("before", " → ".join(node.op for node in graph.nodes)),
        ("after", " → ".join(node.op for node in trace.graph.nodes)),
        ("the orders", f"differ on {np.count_nonzero(gaps)} of {gaps.size} outputs"),
        (f"code {_CODES[at]}", f"in channel {channel}: {first}, or {second} with the ReLU first"),
    ]
    draw = partial(draw_two_orders, codes=_CODES, original=original, moved=moved)
    return Scene(verdict_of(trace.decisions[0]), facts, trace.decisions[0], draw)
