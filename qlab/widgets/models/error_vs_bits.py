"""What each bit buys: every number format's error on one tensor, against its true size."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from numpy.typing import ArrayLike

from qlab.analysis.formats.measurement import Measurement, measure
from qlab.graph import Graph, NodeRef
from qlab.plot.figures.block import reach_for
from qlab.plot.figures.error_vs_bits import Point, bits_figure, draw_points, draw_worst_block
from qlab.plot.kit.live import LiveFigure
from qlab.quant import NumberFormat
from qlab.support.errors import Error, one_or_many
from qlab.support.progress import progress
from qlab.support.text import join_words, percent, shorten
from qlab.widgets.kit import controls
from qlab.widgets.kit import formats as kit
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import Settings, View


def error_vs_bits(
    values: ArrayLike | Graph,
    formats: kit.Formats | None = None,
    *,
    layer: NodeRef | None = None,
    chosen: str | None = None,
    exact: bool = False,
) -> View:
    """Plot each format's error on a tensor against its true bits per value.

    `values` is an array, whose rows run along its last axis, or a graph, of which `layer` picks
    the weights. Without `formats`, it takes all that are registered, and of the integers the usual
    ones. Beneath the points lies the block in which the `chosen` format makes its largest error.
    A large tensor's errors are estimated from a sample, unless they are to be `exact`.
    """
    subject = kit.Subject(values, layer)
    subject.matrix(subject.layer)  # weights that cannot be read are an error now
    listed = [] if formats is None else one_or_many(formats)
    objects = kit.unregistered(listed)
    known = kit.usual_formats() if formats is None else {f.name: f for f in kit.by_name(listed)}
    if chosen is None:
        chosen = "q4_0" if "q4_0" in known else next(iter(known), "")
    menu = controls.menu("format", chosen, known, help="The format whose worst block is drawn.")
    switch = controls.switch("exact", exact, help="Measure all of a large tensor, not a sample.")

    @lru_cache(maxsize=1)
    def measured(layer: str, exact: bool) -> tuple[list[Point], dict[str, str]]:
        return _measure_all(subject.matrix(layer), known, exact)

    def scene(chosen: str, exact: bool, layer: str = "") -> Scene:
        matrix, (points, refusals) = subject.matrix(layer), measured(layer, exact)
        return _scene(matrix, points, refusals, known[chosen], exact)

    def spell(settings: Settings) -> dict[str, Any]:
        named = {} if formats is None else {"formats": kit.spelled(known, objects)}
        return {**named, **settings}

    return View(
        "error_vs_bits values",
        {**subject.controls, "chosen": menu, "exact": switch},
        scene,
        bits_figure(len(known)),
        spell=spell,
        rows=[*subject.rows, controls.with_arrows(menu), switch],
        given={**objects, "values": values},
    )


def _measure_all(
    matrix: kit.Matrix, formats: Mapping[str, NumberFormat], exact: bool
) -> tuple[list[Point], dict[str, str]]:
    """Return a point for each format that can hold the matrix, and why the others cannot."""
    points, refusals = [], {}
    with progress("Encoding", len(formats), " formats") as advance:
        for name, each in formats.items():
            try:
                found = measure(matrix.values, each, exact=exact)
            except Error as problem:
                refusals[name] = str(problem)
            else:
                words = kit.cost_in_words(found)
                points.append(Point(name, each.grid, found.bits_per_value, found.error, words))
            advance(1)
    return points, refusals


def _scene(
    matrix: kit.Matrix,
    points: list[Point],
    refusals: Mapping[str, str],
    chosen: NumberFormat,
    exact: bool,
) -> Scene:
    if not points:
        raise Error(refusals[chosen.name])
    front = _front(points)
    facts = [("best for their bits", ", ".join(point.name for point in front))]
    if chosen.name in refusals:
        verdict = f"{chosen.name} cannot hold these values."
        facts += [*refusals.items(), kit.tensor_in_words(matrix, [])]
        return Scene(
            verdict, facts, draw=lambda figure: draw_points(figure, points, front, chosen.name)
        )

    # Encoding it again is quick, and keeping every format's codes would take much memory.
    found = measure(matrix.values, chosen, exact=exact)
    row, column = found.worst_place()
    block = found.block((row, column))
    reach = reach_for([block], matrix.magnitude)
    share = percent(found.clipping_share)
    facts = [
        ("error", f"{percent(found.error)} of the values' root mean square"),
        ("clipping", f"{kit.clipped_in_words(found)}, with {share} of the squared error"),
        *[("padding", "each row is filled up to whole blocks with zeros")] * found.is_padded,
        *facts,
        *refusals.items(),
        kit.tensor_in_words(matrix, [found]),
    ]
    title = f"{shorten(chosen.name, 30)}: the block with the largest error"
    title += f"{' in the sample' * found.is_estimate}, at row {row}, column {column}"

    def draw(figure: LiveFigure) -> None:
        draw_points(figure, points, front, chosen.name)
        draw_worst_block(figure, title, block, matrix.histogram(reach), reach)

    return Scene(_verdict(found, front), facts, draw=draw)


def _front(points: list[Point]) -> list[Point]:
    """Return, from the fewest bits up, those formats that have less error than all smaller ones."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (_rounded(point.bits), point.error)):
        if not front or point.error < front[-1].error:
            front.append(point)
    return front


def _rounded(bits: float) -> float:
    """Round bits as they are shown, so that a lone scale in a large tensor decides nothing."""
    return round(bits, 2)


def _verdict(chosen: Measurement, front: list[Point]) -> str:
    best = [p for p in front if _rounded(p.bits) <= _rounded(chosen.bits_per_value)][-1]
    own = f"{chosen.format.name} has {join_words(kit.cost_in_words(chosen))}."
    if best.error >= chosen.error:
        return f"{own} No format here does better with so few bits."
    return f"{own} {best.name} does better: {join_words(best.words)}."
