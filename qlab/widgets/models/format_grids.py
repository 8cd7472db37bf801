"""Number formats' grids over a tensor's histogram, and what one outlier does to its neighbours."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.analysis.formats.block import Block
from qlab.analysis.formats.measurement import Measurement, Place, measure
from qlab.graph import Graph, NodeRef
from qlab.plot.figures.block import reach_for
from qlab.plot.figures.format_grids import Lane, draw_grids, grids_figure
from qlab.support.errors import Error, one_or_many
from qlab.support.text import join_words, shorten
from qlab.widgets.kit import controls
from qlab.widgets.kit import formats as kit
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import Settings, View

_MOST_FORMATS = 32
_GROWTH = 1.3


def format_grids(
    values: ArrayLike | Graph,
    formats: kit.Formats = ("int4", "q4_0", "mxfp4", "nf4"),
    *,
    layer: NodeRef | None = None,
    row: int | None = None,
    column: int | None = None,
    outlier: float = 0.0,
    zoom: float = 1.0,
) -> View:
    """Lay each format's grid and clamp over a tensor's histogram, and drag in an outlier.

    `values` is an array, whose rows run along its last axis, or a graph, of which `layer` picks
    the weights. `row` and `column` choose a value, and so a block of each format; at first it is
    the largest one. `outlier` is added to that value, in units of the tensor's root mean square.
    `formats` are names, or `NumberFormat`s.
    """
    subject, formats = kit.Subject(values, layer), one_or_many(formats)
    chosen, objects = kit.by_name(formats), kit.unregistered(formats)
    if len(chosen) > _MOST_FORMATS:
        raise Error(f"{len(chosen)} formats are too many to draw. Pass at most {_MOST_FORMATS}.")
    known = kit.usual_formats() | {each.name: each for each in chosen}
    menus = {
        f"format_{i}": controls.menu(f"format {i}", each.name, known, help="The format to draw.")
        for i, each in enumerate(chosen, start=1)
    }
    first = subject.matrix(subject.layer)
    places = {
        name: controls.integer_slider(
            name,
            largest if start is None else start,
            0,
            size - 1,
            help=f"The {name} of the chosen value. Each format shows the block that holds it.",
        )
        for name, start, largest, size in zip(
            ("row", "column"), (row, column), first.largest, first.values.shape, strict=True
        )
    }
    panel = {
        **subject.controls,
        **places,
        "outlier": controls.real_slider(
            "outlier",
            outlier,
            -50,
            50,
            0.5,
            help="What is added to the chosen value, in units of the tensor's root mean square.",
        ),
        "zoom": controls.ratio_slider(
            "zoom", zoom, 1, 1000, help="Look closer at the values near 0."
        ),
        **menus,
    }

    @lru_cache(maxsize=len(menus))
    def undisturbed(layer: str, place: Place, name: str) -> Measurement:
        return measure(subject.matrix(layer).values, known[name], place)

    def scene(row: int, column: int, outlier: float, zoom: float, **rest: str) -> Scene:
        layer, names = rest.get("layer", ""), [rest[menu] for menu in menus]
        matrix, place = subject.matrix(layer), (row, column)
        value = float(matrix.values[place]) + outlier * matrix.rms
        before = [undisturbed(layer, place, name) for name in names]
        if not outlier:
            return _scene(matrix, value, zoom, before, before)
        now = [measure(matrix.values, known[name], place, value) for name in names]
        return _scene(matrix, value, zoom, before, now)

    def spell(settings: Settings) -> dict[str, Any]:
        others = {name: value for name, value in settings.items() if name not in menus}
        return {"formats": kit.spelled((settings[menu] for menu in menus), objects), **others}

    def go_to_largest(_: object = None) -> None:
        with view.holding():
            try:
                matrix = subject.matrix(subject.layer)
            except Error:  # the scene will say what is wrong with these weights
                return
            for slider, size, at in zip(
                places.values(), matrix.values.shape, matrix.largest, strict=True
            ):
                slider.max = size - 1
                slider.value = at

    # This observer comes before the view's own, so no scene has a place outside its layer.
    for menu in subject.controls.values():
        menu.observe(go_to_largest, "value")
    button = controls.button(
        "go to the largest value", go_to_largest, help="Choose the value farthest from 0."
    )
    view = View(
        "format_grids values",
        panel,
        scene,
        grids_figure(len(menus)),
        spell=spell,
        rows=[
            *subject.rows,
            *menus.values(),
            *places.values(),
            panel["outlier"],
            panel["zoom"],
            button,
        ],
        given={**objects, "values": values},
    )
    return view


def _scene(
    matrix: kit.Matrix, value: float, zoom: float, before: list[Measurement], now: list[Measurement]
) -> Scene:
    """Describe and draw the formats. With no outlier, `now` is `before`."""
    (row, column), pairs = now[0].place, list(zip(before, now, strict=True))
    lanes = [_lane(*pair) for pair in pairs]
    facts = [
        (pair[1].format.name, _in_words(*pair, lane.block))
        for pair, lane in zip(pairs, lanes, strict=True)
    ]
    chosen = f"{matrix.values[row, column]:.4g} at row {row}, column {column}"
    if now is before:
        best = min(now, key=lambda each: (each.error, each.bits_per_value))
        verdict = f"{best.format.name} has the least error: {join_words(kit.cost_in_words(best))}."
    else:
        chosen += f", which the outlier makes {value:.4g}"
        growth = (
            f"{_times(old.error_of_others, new.error_of_others)} in {new.format.name}"
            for old, new in pairs
        )
        verdict = f"With the outlier, the error of all other values is {join_words(growth)}."
    facts += [("chosen value", chosen), kit.tensor_in_words(matrix, now)]

    needed = reach_for((lane.block for lane in lanes), max(matrix.magnitude, abs(value)))
    # The axis grows in steps, so that it mostly stays still while the outlier is dragged.
    steps = math.ceil(math.log(needed / matrix.magnitude, _GROWTH))
    reach = matrix.magnitude * _GROWTH**steps / zoom
    histogram = matrix.histogram(reach)
    draw = partial(draw_grids, lanes=lanes, histogram=histogram, reach=reach, column=column)
    return Scene(verdict, facts, draw=draw)


def _lane(before: Measurement, now: Measurement) -> Lane:
    title = f"{shorten(now.format.name, 30)}: {kit.cost_in_words(now)[0]}, {_block_in_words(now)}"
    columns, errors, in_block = now.neighbours()
    return Lane(title, now.block(now.place), columns, in_block, errors, before.neighbours()[1])


def _in_words(before: Measurement, now: Measurement, block: Block) -> str:
    """Give a format's row under the picture."""
    bits, decibels = kit.cost_in_words(now)
    bits += " with padding" if now.is_padded else ""
    clamp = "clamp {:.4g} to {:.4g}".format(*np.add(block.clamp, 0))  # + 0 turns -0 into 0
    if now is before:
        return f"{bits}, {decibels}, {kit.clipped_in_words(now)}. This block: {clamp}"
    # A large outlier would raise the SQNR by its own size, and hide what the others lose.
    growth = _times(before.error_of_others_in_block, now.error_of_others_in_block)
    return f"{bits}, {kit.clipped_in_words(now)}. This block: {clamp}, the others' error {growth}"


def _block_in_words(measured: Measurement) -> str:
    if measured.format.scale_rule is None:
        return "no scale"
    blocks = measured.format.blocks()
    if blocks.counts(measured.shape) == (1, 1):
        return "one scale for all"
    height, width = blocks.tile(measured.shape)
    return f"a scale for each {height * width:,} values"


def _times(before: float, now: float) -> str:
    """Say how an error has changed."""
    if now == before:
        return "unchanged"
    return f"{now / before:,.2f} times as large" if before else f"{now:.3g}, up from 0"
