"""Testing an op's kernels against a reference function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from qlab.analysis.isolated_node import IsolatedNode
from qlab.analysis.real_values import real_values
from qlab.graph import Graph
from qlab.quant import representable_range
from qlab.records import UNWATCHED
from qlab.registry import current_registry
from qlab.runtime import Planner, Result, prepare
from qlab.runtime.inputs import takes_batches
from qlab.support.errors import check_function, check_numbers, one_or_many
from qlab.support.frozen import Array, same_value
from qlab.testing.draws import Draw, Graphs, random_inputs, try_each

_FLOAT_ERROR = 1e-5  # of the largest value


def check_kernel(
    op: str | Graphs,
    reference: Callable[..., Any],
    *,
    types: Sequence[str] = ("float32", "int8"),
    tolerance: float = 0.5,
    trials: int = 60,
    **options: Any,
) -> None:
    """Compare an op with `reference` over many shapes and parameters.

    `op` is a name, and then its inputs share one shape and one of the `types`. Or it is a function
    that builds a graph, whose last node is checked. `reference` gets the node's inputs as float64
    real values, and those attributes for which it has a keyword-only parameter. Codes may be off by
    `tolerance` steps: 0.5 demands the nearest code. `options` go to `qlab.prepare`.

    It also checks that a batch equals single runs, and that `run` is `unclamped` with its clamp.
    """
    check_function("reference", reference, "np.tanh")
    check_numbers(tolerance=tolerance)
    types = one_or_many(types)

    def find_fault(graph: Graph, draw: Draw) -> str | None:
        x, runner = random_inputs(graph, draw), prepare(graph, keep="all", **options)
        result = runner(x)
        isolated = IsolatedNode.of(graph, graph.order[-1], result, {})
        return (
            _against_reference(isolated, result, reference, tolerance)
            or _against_stages(isolated, result, Planner(graph, options.get("arithmetic")))
            or _against_batch(
                partial(prepare, graph, **options), graph, x, random_inputs(graph, draw)
            )
        )

    try_each(partial(one_node, op, types) if isinstance(op, str) else op, trials, find_fault)


def one_node(op: str, types: Sequence[str], draw: Draw) -> Graph:
    """Build a random graph of one node, whose inputs share a shape and a type."""
    definition, dtype, shape = current_registry().ops[op], draw.pick(*types), draw.shape()
    inputs = [draw.tensor(dtype, shape) for each in definition.inputs if not each.optional]
    is_tied = definition.ties_quantization
    return draw.build(draw.op(op, *inputs, quant="auto" if is_tied else draw.params(dtype)))


def _against_reference(
    isolated: IsolatedNode, result: Result, reference: Callable[..., Any], tolerance: float
) -> str | None:
    """Describe the first output value that is too far from the reference's, or give None."""
    node, inputs = isolated.node, [isolated.tensors[name] for name in isolated.node.present_inputs]
    reals = [
        real_values(np.asarray(t.data), t) if t.quant or t.type_name.startswith("float") else t.data
        for t in inputs
    ]
    with np.errstate(all="ignore"):
        answer = reference(*reals, **_keyword_attrs(reference, node.attrs))
    for name, wanted in zip(
        node.outputs, answer if isinstance(answer, tuple) else [answer], strict=True
    ):
        output, expected = isolated.tensors[name], np.asarray(wanted, np.float64)
        found = real_values(result[name], output)
        if found.shape != expected.shape:
            return f"{node} gives the shape {found.shape}, but the reference {expected.shape}."
        allowed = np.asarray(0.0)
        if output.quant and output.is_quantized:
            expected = np.clip(expected, *representable_range(output.quant, output.type_name))
            allowed = tolerance * output.quant.scales(found.ndim)
        allowed = allowed + _FLOAT_ERROR * np.abs(expected[np.isfinite(expected)]).max(
            initial=1e-30
        )
        if len(wrong := np.argwhere(~np.isclose(found, expected, 0, allowed, equal_nan=True))):
            at = tuple(wrong[0].tolist())
            given = [
                f"{t.name} = {_input_as_text(np.asarray(t.data), at, found.shape)}" for t in inputs
            ]
            return (
                f"With {', '.join(given)}, {node} gives {result[name][at]} at {list(at)}, which "
                f"means {found[at]:.7g}. The reference gives {expected[at]:.7g}."
            )
    return None


def _keyword_attrs(reference: Callable[..., Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Give the attributes for which `reference` has a keyword-only parameter."""
    parameters = inspect.signature(reference).parameters if inspect.isfunction(reference) else {}
    return {n: attrs[n] for n, p in parameters.items() if p.kind is p.KEYWORD_ONLY and n in attrs}


def _input_as_text(values: Array, at: tuple[int, ...], shape: tuple[int, ...]) -> str:
    """Give a small array whole, and of a large one the element in the output's place."""
    if values.size > 12 and values.shape == shape:
        return f"{values[at]} at {list(at)}"
    return " ".join(np.array2string(values, separator=", ", threshold=12).split())


def _against_stages(isolated: IsolatedNode, result: Result, planner: Planner) -> str | None:
    """Describe the fault if a plan's `run` differs from its `unclamped` values, clipped."""
    choice, arrays = isolated.prepare(planner.arithmetic)
    clamp, unclamped = choice.plan.clamp, choice.plan.unclamped
    if not (clamp and unclamped):
        return None
    staged = np.clip(unclamped(UNWATCHED, *arrays), clamp.low, clamp.high)
    if np.array_equal(staged, result[isolated.node.outputs[0]]):
        return None
    node = isolated.node
    return f"The plan of {node} gives other codes from `run` than from `unclamped` and `clamp`."


def _against_batch(
    make_runner: Callable[[], Any], graph: Graph, first: dict[str, Array], second: dict[str, Array]
) -> str | None:
    """Describe the fault if two samples give other results in one batch than one at a time."""
    batched = {name for name in graph.inputs if takes_batches(graph.tensors[name])}
    one_by_one = make_runner()
    singles = [one_by_one(first), one_by_one(first | {name: second[name] for name in batched})]
    both = make_runner()(first | {n: np.concatenate([first[n], second[n]]) for n in batched})
    for name in one_by_one.per_sample.intersection(graph.outputs) if batched else ():
        if not same_value(both[name], np.concatenate([np.atleast_1d(s[name]) for s in singles])):
            return "Two samples in one batch give other results than alone. Check `batch_inputs`."
    return None
