"""Small steps up and down a graph, from which the recognizing passes build their patterns."""

from collections.abc import Collection, Iterable
from typing import Any

from qlab import Check, Graph, GraphView, Node, Patch, Tensor, current_registry
from qlab_passes.shared.checks import either
from qlab_passes.shared.lookups import fused_activation

View = Graph | GraphView


def with_skipped(graph: Graph, *, skip: Collection[str]) -> dict[str, Any]:
    """A setup that tells a rule of the nodes in `skip`, so that it does not swallow one."""
    return {"skipped": skip}


def scalar(graph: View, name: str) -> float | None:
    """Return the value of a constant that holds one number, or None."""
    data = graph.tensors[name].data
    return float(data.item()) if data is not None and data.size == 1 else None


def origin(graph: View, name: str) -> str:
    """Go back through copies and casts that change nothing, which exporters leave behind."""
    while (writer := graph.producer(name)) and _is_copy(graph, writer):
        name = writer.inputs[0]
    return name


def written_by(graph: View, name: str, *ops: str) -> Node | None:
    """Return the node that computes a tensor, if it has one of the ops and no fused activation."""
    return _if_plain(graph.producer(origin(graph, name)), ops)


def read_by(graph: View, name: str, *ops: str) -> Node | None:
    """Return the node that alone reads a tensor, if it has one of the ops and no activation."""
    while len(readers := graph.readers(name)) == 1 and not _is_output(graph, name):
        if not _is_copy(graph, readers[0]):
            return _if_plain(readers[0], ops)
        name = readers[0].outputs[0]
    return None


def other_input(graph: View, node: Node, name: str) -> Tensor:
    """Return the input of an `add` or a `mul` that is not the tensor `name`."""
    first, second = node.inputs
    return graph.tensors[second if origin(graph, first) == origin(graph, name) else first]


def split_scalar(graph: View, node: Node) -> tuple[str, float] | None:
    """Return (x, c) for a node of x and one number c. Only `add` and `mul` may have c first."""
    first, second = node.inputs
    if (value := scalar(graph, second)) is not None:
        return first, value
    if node.op in ("add", "mul") and (value := scalar(graph, first)) is not None:
        return second, value
    return None


def keeps_rank(graph: View, x: str, last: Node) -> bool:
    """Tell whether `last` gives as many axes as x has. A number on the way may have added some."""
    before, after = (graph.tensors[name].shape or () for name in (x, last.outputs[0]))
    return len(before) == len(after)


def is_along_last_axes(constant: Tensor, x: Tensor, axes: int = 1) -> bool:
    """Tell whether a float constant has a value for each place in the last axes of x."""
    if constant.data is None or constant.type_name != x.type_name or x.shape is None:
        return False
    sizes = constant.data.shape
    leading, last = sizes[:-axes], sizes[-axes:]
    return len(sizes) <= len(x.shape) and last == x.shape[-axes:] and set(leading) <= {1}


def runtime_has(graph: GraphView, patch: Patch, op: str) -> Check:
    """Check that the graph's runtime loads the node with this op that a patch adds."""
    (node,) = (each for each in patch.nodes if each.op == op)
    added = {tensor.name: tensor for tensor in patch.tensors}
    names: Iterable[str] = (*node.present_inputs, *node.outputs)
    tensors = {name: added.get(name) or graph.tensors[name] for name in names}
    objections = current_registry().arithmetics[graph.arithmetic].objections(node, tensors)
    return either(f"in {graph.arithmetic}, the op {op}", not objections, "there", "missing")


def _if_plain(node: Node | None, ops: Collection[str]) -> Node | None:
    return node if node and node.op in ops and fused_activation(node) == "none" else None


def _is_output(graph: View, name: str) -> bool:
    return name in graph.outputs if isinstance(graph, Graph) else graph.is_output(name)


def _is_copy(graph: View, node: Node) -> bool:
    if node.op not in ("cast", "identity"):
        return False
    return graph.tensors[node.inputs[0]].type_name == graph.tensors[node.outputs[0]].type_name
