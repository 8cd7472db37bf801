"""Testing an op's gradient against finite differences."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from qlab.graph import Graph
from qlab.runtime import inputs_by_role
from qlab.runtime.inputs import takes_batches
from qlab.support.errors import Error, check_numbers
from qlab.support.frozen import Array
from qlab.testing.draws import Draw, Graphs, try_each
from qlab.testing.kernels import one_node
from qlab.training.backward import backward
from qlab.training.float_nodes import nodes_between
from qlab.training.forward import Forward

Stacks = Mapping[str, Array]

_PLACES = 4  # that are tried in each tensor
_NUDGES = (2.0**-8, 2.0**-11)  # the smaller one is for where the larger steps over a kink
_FLOAT_ERROR = 4 * float(np.finfo(np.float32).eps)


def check_gradient(op: str | Graphs, *, tolerance: float = 1e-3, trials: int = 40) -> None:
    """Compare gradients with the slopes that the kernels show when one value is nudged.

    `op` is a name, and then its inputs share one shape. Or it is a function that builds a float
    graph, with any shapes and attributes, which is checked as a whole. Its inputs get random
    values, so indices and other integers must be constants.

    The loss is a random weighted sum of the outputs. At some places in each input and each float
    constant, its gradient must lie between the slopes to the left and to the right, give or take
    `tolerance` times the largest gradient. So a kink passes. A model for one sample gets two at
    once. A place where the op gives no finite value is passed over.
    """
    check_numbers(tolerance=tolerance)
    compared = 0

    def find_fault(graph: Graph, draw: Draw) -> str | None:
        nonlocal compared
        for fault in _comparisons(graph, draw, tolerance):
            if fault:
                return fault
            compared += 1
        return None

    with np.errstate(all="ignore"):
        try_each(
            partial(one_node, op, ["float32"]) if isinstance(op, str) else op, trials, find_fault
        )
    if not compared:
        raise Error("No finite float output depends on a float input, so nothing could be checked.")


def _comparisons(graph: Graph, draw: Draw, tolerance: float) -> Iterator[str | None]:
    """Yield a description of the fault, or None, for each place that can be judged."""
    if any(tensor.is_quantized for tensor in graph.tensors.values()):
        raise Error("Rounding has no slope to compare with. Build the graph from float tensors.")
    point = _random_point(graph, draw)
    fed = {name: replace(graph.tensors[name], data=None) for name in point}
    graph = replace(graph, tensors={**graph.tensors, **fed}, inputs=tuple(point))
    nodes = nodes_between(graph, point, graph.outputs)
    shared = [name for name, stack in point.items() if len(stack) == 1]
    run = Forward(graph, graph.outputs, keep_all=True, shared=shared)
    values = run(list(point.values()))
    dys = {
        name: np.where(np.isfinite(y), draw.rng.normal(size=y.shape), 0).astype(y.dtype)
        for name in graph.outputs
        if (y := values[name]).dtype.kind == "f"
    }
    if not nodes:
        return
    found, _ = backward(nodes, graph.tensors, values, dys)
    slope = partial(_slope, run, point, values, dys)
    is_undefined = not all(np.isfinite(values[name]).all() for name in dys)  # as the root of -1 is
    for name, x in point.items():
        dx = found.get(name, np.zeros_like(x))
        for flat in draw.rng.permutation(x.size)[:_PLACES]:
            at = tuple(map(int, np.unravel_index(flat, x.shape)))
            spans = [_span(slope, name, at, nudge) for nudge in _NUDGES]
            if not np.isfinite(spans).all() or (np.isnan(dx[at]) and is_undefined):
                continue
            slack = tolerance * np.abs(dx[np.isfinite(dx)]).max(initial=0)
            agrees = any(low - slack <= dx[at] <= high + slack for low, high in spans)
            yield (
                None
                if agrees
                else (
                    f"Where {name}{list(at[1:])} = {x[at]:.7g}, its gradient is given as "
                    f"{dx[at]:.5g}, but a nudge shows a slope of {np.mean(spans[0]):.5g}."
                )
            )


def _random_point(graph: Graph, draw: Draw) -> dict[str, Array]:
    """Give a stack for each input, and for each float constant that an op computes with."""
    point = {}
    for tensor in map(graph.tensors.__getitem__, graph.inputs):
        if tensor.dtype is None or tensor.dtype.kind != "f":
            raise Error(f"The input {tensor.name!r} holds no floats. Make it a constant.")
        shape = (1 + takes_batches(tensor), *(size or 2 for size in tensor.shape or ()))
        point[tensor.name] = draw.rng.normal(0, 2, shape).astype(tensor.dtype)
    for node in graph.order:
        for tensor in (each for role in inputs_by_role(node, graph.tensors) for each in role):
            if tensor.data is not None and tensor.data.dtype.kind == "f":
                point[tensor.name] = tensor.data[np.newaxis]
    return point


def _span(
    slope: Callable[..., tuple[float, float]], name: str, at: tuple[int, ...], nudge: float
) -> tuple[float, float]:
    """Give the lowest and the highest slope that a nudge to the left and one to the right allow."""
    sides = [slope(name, at, each) for each in (-nudge, nudge)]
    ends = [value + sign * doubt for value, doubt in sides for sign in (-1, 1)]
    return float(np.min(ends)), float(np.max(ends))


def _slope(
    run: Forward,
    point: Stacks,
    before: Stacks,
    dys: Stacks,
    name: str,
    at: tuple[int, ...],
    nudge: float,
) -> tuple[float, float]:
    """Give the change of the loss over that of one value, and how far float error may move it."""
    nudged = point[name].copy()
    nudged[at] += nudge
    after = run(list({**point, name: nudged}.values()))
    change = doubt = 0.0
    for output, dy in dys.items():
        old, new = before[output].astype(np.float64), after[output]
        moved = (old != new) & ~(np.isnan(old) & np.isnan(new))
        change += np.sum(dy * (new - old), where=moved)
        doubt += _FLOAT_ERROR * np.linalg.norm((dy * np.maximum(np.abs(old), 1))[moved])
        if not moved.any():  # a change below the last place cannot show, as far out on a tanh
            doubt += np.abs(dy * np.spacing(new)).max(initial=0, where=np.isfinite(new))
    step = np.float64(nudged[at]) - point[name][at]
    return change / step, doubt / abs(step)
