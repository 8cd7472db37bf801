"""Checks and patches that several passes share."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from qlab import Check, Error, Graph, GraphView, Node, Patch, Tensor, plan

Span = tuple[float, float]


def only_reader(graph: GraphView, tensor: str) -> Check:
    """Check that nothing else needs a tensor which a rewrite would change or remove."""
    uses = len(graph.readers(tensor)) + graph.is_output(tensor)
    return Check("the number of uses of its input", uses, "==", 1)


def same_codes(source: Tensor, output: Tensor) -> Check:
    """Check that a code means the same in two tensors."""
    was, becomes = (f"{t.type_name} {t.quant or 'with no parameters'}" for t in (source, output))
    if was == becomes and source.quant != output.quant:
        becomes += ", but for the last digits"
    return Check("its output", becomes, "==", was)


def tensors_with_role(graph: GraphView, node: Node, role: str) -> list[Tensor]:
    """Give a node's inputs that have a role, such as "weights". An opaque node has none."""
    positions = graph.ops[node.op].positions(node, role) if node.op in graph.ops else ()
    return [graph.tensors[node.inputs[position]] for position in positions]


def is_float(tensor: Tensor) -> bool:
    """Tell whether a tensor is float32."""
    return tensor.type_name == "float32"


def float_weights(graph: GraphView, node: Node) -> Tensor | None:
    """Give a layer's one tensor of weights, if it is float32."""
    weights = tensors_with_role(graph, node, "weights")
    return weights[0] if len(weights) == 1 and is_float(weights[0]) else None


def checked_span(span: Span) -> Span:
    """Give a user's range as two floats."""
    try:
        low, high = map(float, span)
    except (TypeError, ValueError):
        raise Error(f"A range is a pair (low, high), not {span!r}.") from None
    if not 0 < high - low < float(np.finfo(np.float32).max):
        raise Error(f"The range [{low}, {high}] must be finite, and run from low to high.")
    return low, high


def reading(node: Node, renamed: dict[str, str]) -> Node:
    """Give a node that reads other tensors in place of some."""
    return replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))


def bypass(graph: GraphView, node: Node, source: Tensor) -> Patch:
    """Remove a node whose output equals `source`, which also goes into the graph as given.

    A graph output keeps its name. If no other node can take over writing it, a reshape does.
    """
    output = graph.tensors[node.outputs[0]]
    if not graph.is_output(output.name):
        readers = [reading(each, {output.name: source.name}) for each in graph.readers(output.name)]
        return Patch(tuple(readers), (source,), (node.name,))

    renamed, producer = replace(source, name=output.name), graph.producer(source.name)
    if producer and graph.readers(source.name) == (node,) and not graph.is_output(source.name):
        outputs = tuple(output.name if name == source.name else name for name in producer.outputs)
        return Patch((replace(producer, outputs=outputs),), (renamed,), (node.name,))
    sizes = Tensor(graph.fresh_name("c"), np.dtype(np.int32), (len(source.shape or ()),))
    measure = Node(graph.fresh_name("shape_"), "shape", (source.name,), (sizes.name,))
    copy = Node(graph.fresh_name("reshape_"), "reshape", (source.name, sizes.name), (output.name,))
    nodes: tuple[Node, ...] = (measure, copy)
    if source.shape is not None and None not in source.shape:
        nodes, sizes = (copy,), replace(sizes, data=np.array(source.shape, np.int32))
    return Patch(nodes, (source, sizes, replace(renamed, data=None)), (node.name,))


def writer_of(graph: GraphView, tensor: str, op: str) -> Node | None:
    """Give the node that writes a tensor, if it has this op."""
    producer = graph.producer(tensor)
    return producer if producer and producer.op == op else None


def integer_kernel(graph: GraphView, node: Node, added: Iterable[Tensor]) -> Check:
    """Check that the graph's runtime can run a new node, some of whose tensors are `added`."""
    new = {tensor.name: tensor for tensor in added}
    tensors = {n: new.get(n) or graph.tensors[n] for n in (*node.present_inputs, *node.outputs)}
    fed = tuple(dict.fromkeys(name for name in node.present_inputs if tensors[name].data is None))
    try:
        obstacle = plan(
            Graph((node,), tensors, fed, node.outputs), 0, arithmetic=graph.arithmetic
        ).caveat
    except Error as problem:
        obstacle = str(problem)
    return Check(
        "its integer kernel", f"missing ({obstacle})" if obstacle else "there", "==", "there"
    )


def runnable(
    graph: GraphView, node: Node, added: Iterable[Tensor]
) -> tuple[Check, tuple[Tensor, ...]]:
    """Do as `integer_kernel`, but store packed constants as int8 if only that has a kernel."""
    packed = tuple(added)
    if (check := integer_kernel(graph, node, packed)).passed:
        return check, packed
    inputs = {name: graph.tensors[name] for name in node.inputs if name in graph.tensors}
    constants = [tensor for tensor in inputs.values() if tensor.data is not None and tensor.bits]
    unpacked = tuple(
        replace(t, bits=None) if t.data is not None else t for t in (*constants, *packed)
    )
    return integer_kernel(graph, node, unpacked), unpacked
