"""The op that runs one of two graphs, as a streaming model does for each of its sample rates."""

from dataclasses import replace
from functools import cache
from typing import Any

from qlab import (
    Array,
    Attr,
    Declined,
    Error,
    Graph,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Runner,
    Site,
    current_registry,
    prepare,
)
from qlab_ops.shared.guards import require_type

_BRANCHES = ("then_graph", "else_graph")


def prepare_branch(site: Site, condition: Operand, *captured: Operand | None) -> Plan:
    """outputs = then_graph(*captured) if condition else else_graph(*captured).

    A branch is planned only once it is taken, since the other need not fit these shapes.
    """
    require_type(condition, "condition", ["bool"])
    if any(size != 1 for size in condition.shape):
        raise Error(f"Its condition must be one value, but has the shape {condition.shape}.")
    operands = list(filter(None, captured))
    for branch in _BRANCHES:
        _require_its_types(site.attrs[branch], operands, site.outputs)

    @cache
    def runner(branch: str) -> Runner:
        graph: Graph = site.attrs[branch]
        pairs = zip(graph.inputs, operands, strict=True)
        sized = {name: replace(graph.tensors[name], shape=x.shape) for name, x in pairs}
        return prepare(replace(graph, tensors={**graph.tensors, **sized}))

    def run(condition: Array, *arrays: Array | None) -> Any:
        branch = "then_graph" if condition.item() else "else_graph"
        try:
            return runner(branch)(
                dict(zip(site.attrs[branch].inputs, arrays, strict=False))
            ).outputs
        except Error as problem:
            raise Error(f"In its {branch}: {problem}") from None

    has_codes = any(t.is_quantized for b in _BRANCHES for t in site.attrs[b].tensors.values())
    difference = "a session may fuse the conversions in its branches into integer ops"
    return Plan(run, difference=difference if has_codes else None)


def _require_its_types(graph: Graph, inputs: list[Operand], outputs: tuple[Operand, ...]) -> None:
    """Decline unless the node's tensors have the branch's types. So no pass quantizes the node."""
    if (len(graph.inputs), len(graph.outputs)) != (len(inputs), len(outputs)):
        raise Error("Each branch must take what follows the condition, and give all its outputs.")
    for name, outer in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        if (inner := graph.tensors[name]).dtype is not None and inner.dtype != outer.dtype:
            raise Declined(f"{outer.name!r} is {outer.type_name}, not {inner.type_name}")


def _graph(value: Any) -> Graph:
    if not isinstance(value, Graph):
        raise TypeError("it must be a qlab.Graph")
    return value


def _types(node: Node, *_: Any) -> list[str]:
    graph = node.attrs["then_graph"]
    return [graph.tensors[name].type_name for name in graph.outputs]


def _multiply_adds(node: Node, *_: Operand | None) -> int:
    ops = current_registry().ops
    inner = (each for branch in _BRANCHES for each in node.attrs[branch].nodes)
    if any(each.op not in ops or ops[each.op].multiply_adds for each in inner):
        raise Error("Its branches may hold layers, and which one runs is known only then.")
    return 0


OPS = (
    OpDef(
        "branch",
        "Runs `then_graph` or `else_graph` on the inputs that follow the condition.",
        (Input("condition", "index"), Input("captured", optional=True, repeats=True)),
        outputs=lambda attrs: len(attrs["then_graph"].outputs),
        attrs=dict.fromkeys(_BRANCHES, Attr(convert=_graph)),
        types=_types,
        shapes=None,
        shapes_from_data=True,
        multiply_adds=_multiply_adds,
        rounds=False,
    ),
)
KERNELS = (Kernel("branch", prepare_branch),)
