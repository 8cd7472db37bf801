"""Training through the rounding, step by step."""

from dataclasses import fields
from typing import Any

import numpy as np

from qlab.graph import Graph, NodeRef
from qlab.plot.figures.training import draw_histogram, draw_over_steps, training_figure
from qlab.plot.kit.live import LiveFigure
from qlab.support.text import counted
from qlab.training.history import History, Snapshot
from qlab.training.loop import Settings
from qlab.training.run import Job
from qlab.training.weights import Weights
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View

_PATHS, _MOST_SCALES = 5, 32  # that are drawn
_RECENT = 5  # snapshots, which is a tenth of the training


def training(
    float_graph: Graph,
    data: Any,
    *,
    layer: NodeRef | None = None,
    step: int | None = None,
    labels: Any = None,
    **options: Any,
) -> View:
    """Train a model once, and then slide through the steps to see what a layer's weights did.

    `labels` and `options` are those of `qlab.finetune`, and the view's `graph` is its result.
    It starts on the largest layer, at the last step.
    """
    own = {each.name for each in fields(Settings)}
    settings = Settings(**{name: options[name] for name in own & options.keys()})
    job = Job.of(float_graph, data, labels, settings, {n: options[n] for n in options.keys() - own})
    parameters = job.student.parameters
    layers = _layers(parameters.graph, list(parameters.weights))
    largest = max(layers, key=lambda name: parameters.weights[layers[name]].start.size)
    start = largest if layer is None else parameters.graph.node(layer).name
    menu = controls.node_menu(
        "layer", start, layers, parameters.graph.node, help="The layer whose weights are shown."
    )

    history = History(parameters, settings.steps)
    outcome = job.train(history)
    complaints = [("warning", text) for text in job.complaints(outcome)]
    last = max(history.snapshots[layers[largest]])
    slider = controls.integer_slider("step", last if step is None else step, 0, last)
    slider.step = history.stride
    first_loss, best_loss = outcome.losses[0], outcome.losses[outcome.best_step]
    result = f"{first_loss:.3g} at the start, and {best_loss:.3g} at step {outcome.best_step}"

    def scene(layer: str, step: int) -> Scene:
        name = layers[layer]
        about_the_run = [("held-back loss", f"{result}, which is kept"), *complaints]
        return _scene(parameters.weights[name], history.snapshots[name], step, about_the_run)

    view = View(
        "training float_graph, data" + ", labels=labels" * (labels is not None),
        {"layer": menu, "step": slider},
        scene,
        training_figure(outcome.losses, outcome.best_step, last),
        spell=lambda chosen: {**options, **chosen},
        given={"float_graph": float_graph, "data": data}
        | ({} if labels is None else {"labels": labels}),
        rows=[controls.with_arrows(menu), slider],
    )
    view.graph = outcome.graph
    return view


def _layers(graph: Graph, constants: list[str]) -> dict[str, str]:
    """Name each constant after the node that computes with it, past a `dequantize`."""
    layers = {}
    for name in constants:
        node = graph.readers(name)[0]
        if node.op == "dequantize":
            node = next(iter(graph.readers(node.outputs[0])), node)
        layers[node.name] = name
    return layers


def _scene(
    weights: Weights, snapshots: dict[int, Snapshot], step: int, more: list[tuple[str, str]]
) -> Scene:
    """Describe and draw the last snapshot that is not after `step`."""
    steps, all_of = list(snapshots), list(snapshots.values())
    index = int(np.searchsorted(steps, step, side="right")) - 1
    now, earlier, (low, high) = all_of[index], max(index - _RECENT, 0), weights.clamp
    flipping = now.flips_back > all_of[earlier].flips_back
    clamped = (now.latent < low) | (now.latent > high)
    changed = np.count_nonzero(now.levels != all_of[0].levels)
    busiest = np.argsort(-all_of[-1].flips_back, kind="stable")[:_PATHS]
    place = [int(i) for i in np.unravel_index(busiest[0], weights.start.shape)]

    share = f"{changed:,} of {now.latent.size:,}"
    verdict = f"After {counted(steps[index], 'step')}, {share} weights have a new code."
    scales = f"{now.growth.min():.3f} to {now.growth.max():.3f} times the first"
    most = now.flips_back[busiest[0]]
    facts = [
        (
            "flipping",
            f"{counted(flipping.sum(), 'weight')} flipped back since step {steps[earlier]}",
        ),
        ("most flips", f"{most} back so far" + (f", by the weight at {place}" if most else "")),
        (
            "no gradient",
            f"{counted(clamped.sum(), 'weight')} past the clamp at {low:g} and {high:g}",
        ),
        ("scales", scales if weights.learns_scale else "fixed, so only the codes learn"),
    ]

    def draw(figure: LiveFigure) -> None:
        ends = [end for each in all_of for end in (each.latent.min(), each.latent.max())]
        widest = max(np.abs(ends).max(), 1e-6)
        ends += [bound for bound in (low, high) if abs(bound) < 4 * widest]  # a float's is far off
        margin = 0.08 * (max(ends) - min(ends) or 1)
        reach = (float(min(ends) - margin), float(max(ends) + margin))
        draw_histogram(figure, now.latent, (flipping, clamped), weights.levels, (low, high), reach)
        paths = np.array([each.latent[busiest] for each in all_of])
        growths = np.array([each.growth[:_MOST_SCALES] for each in all_of])
        draw_over_steps(figure, steps[index], steps, paths, growths, weights.levels)

    return Scene(verdict, [*facts, *more], draw=draw)
