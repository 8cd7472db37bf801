"""Picking an element of any node's output, and seeing how it was computed."""

from functools import partial
from typing import Any

import numpy as np

from qlab.analysis.explain.run import explain, explain_isolated
from qlab.analysis.isolated_node import IsolatedNode
from qlab.graph import Graph, Node, NodeRef
from qlab.plot.figures.rounding import draw_element, element_figure
from qlab.registry import current_registry
from qlab.runtime import Planner, computable_tensors, run, samples_of
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.search import names_in, or_its_reader, search_box
from qlab.widgets.kit.view import Settings, View


def explainer(
    graph: Graph,
    x: Any,
    *,
    node: NodeRef = 0,
    index: tuple[int, ...] | None = None,
    arithmetic: str | None = None,
) -> View:
    """Show `qlab.explain` for one sample `x`, with controls for the node and the element."""
    planner = Planner(graph, arithmetic)
    if (count := len(list(samples_of(graph, x)))) > 1:
        raise Error(f"This view takes one sample, not {count}. Pass x[0], for example.")
    start = explain(graph, x, or_its_reader(graph, node), index, arithmetic=arithmetic)
    wanted = computable_tensors(graph)
    first = run(graph, x, arithmetic=arithmetic, outputs=wanted)
    results = {planner.arithmetic.name: first}
    shapes = {
        each.name: first[name].shape
        for name in wanted
        if (each := graph.producer(name))
        and name == each.outputs[0]
        and first[name].size
        and not planner.is_stateful(each)
    } | {start.node.name: first[start.node.outputs[0]].shape}

    def find(ref: NodeRef) -> Node:
        found = graph.node(or_its_reader(graph, ref))
        if found.name not in shapes:
            raise Error(f"{found} cannot be shown here: it keeps state, or has no computed values.")
        return found

    axes = {
        f"axis_{a}": controls.integer_slider(
            f"axis {a}", 0, 0, 0, help="The element's index along this axis of the output."
        )
        for a in range(max(map(len, shapes.values())))
    }
    panel = {
        "node": controls.node_menu(
            "node", start.node.name, shapes, find, help="The node whose output is explained."
        ),
        "arithmetic": controls.menu(
            "arithmetic",
            start.arithmetic,
            current_registry().arithmetics,
            help="The runtime whose rounding is followed.",
        ),
        **axes,
    }

    def fit_sliders(_: object = None) -> None:
        shape = shapes[panel["node"].value]
        for axis, slider in enumerate(axes.values()):
            slider.max = shape[axis] - 1 if axis < len(shape) else 0
            controls.show(slider, slider.max > 0)

    def spell(settings: Settings) -> dict[str, Any]:
        name = settings["node"]
        place = tuple(settings.get(f"axis_{axis}", 0) for axis in range(len(shapes[name])))
        return {"node": name, "index": place, "arithmetic": settings["arithmetic"]}

    def scene(**settings: Any) -> Scene:
        name, place, runtime = spell(settings).values()
        if runtime not in results:
            results[runtime] = run(graph, x, arithmetic=runtime, outputs=wanted)
        chosen, tensors = graph.node(name), results[runtime]
        isolated = IsolatedNode.of(graph, chosen, tensors, {})
        explanation = explain_isolated(isolated, current_registry().arithmetics[runtime], place)
        plane, cell = _plane_through(tensors[chosen.outputs[0]], place)
        return Scene(
            explanation.title,
            explanation.rows,
            draw=partial(draw_element, plane=plane, cell=cell, explanation=explanation),
        )

    def follow_node(_: object) -> None:
        with view.holding():
            fit_sliders()

    fit_sliders()
    for slider, position in zip(axes.values(), start.index, strict=False):
        slider.value = position
    panel["node"].observe(follow_node, "value")
    search = search_box(names_in(graph), lambda name: view.set(node=name))
    rows = [controls.with_arrows(panel["node"]), search, *list(panel.values())[1:]]
    view: View = View(
        "explainer graph, x",
        panel,
        scene,
        element_figure(),
        spell=spell,
        rows=rows,
        given={"graph": graph, "x": x},
    )
    return view


def _plane_through(values: Array, index: tuple[int, ...]) -> tuple[Array, tuple[int, int]]:
    """Give the slice along the first two axes that have a length, and the element's cell in it."""
    kept = [axis for axis, size in enumerate(values.shape) if size > 1][:2]
    plane = values[tuple(slice(None) if axis in kept else i for axis, i in enumerate(index))]
    *_, row, column = (0, 0, *(index[axis] for axis in kept))
    return np.atleast_2d(plane), (row, column)
