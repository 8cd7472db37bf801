"""Checks that several passes make."""

from collections.abc import Iterable
from dataclasses import replace

from qlab import Check, Error, GraphView, Node, Tensor, current_registry, cut_out, plan


def either(label: str, holds: object, wanted: str, otherwise: str) -> Check:
    """Put a yes or no into words.

    >>> str(either("its bias", False, "constant", "computed"))
    'its bias is computed but must be constant'
    """
    return Check(label, wanted if holds else otherwise, "==", wanted)


def all_passed(checks: Iterable[Check]) -> bool:
    """Tell whether no check has failed."""
    return all(check.passed for check in checks)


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


def integer_kernel(graph: GraphView, node: Node, added: Iterable[Tensor]) -> Check:
    """Check that the graph's runtime can run a new node, some of whose tensors are `added`."""
    new = {tensor.name: tensor for tensor in added}
    names = (*node.present_inputs, *node.outputs)
    tensors = {name: new.get(name) or graph.tensors[name] for name in names}
    obstacle = _obstacle(graph, node, tensors)
    return either("its integer kernel", not obstacle, "there", f"missing ({obstacle})")


def _obstacle(graph: GraphView, node: Node, tensors: dict[str, Tensor]) -> str | None:
    definition = graph.ops[node.op]
    if not definition.rounds:
        # A plan has no caveat where nothing rounds, but the runtime may still lack the type.
        table = current_registry().arithmetics[graph.arithmetic].table
        for position in definition.positions(node, "data"):
            key = f"{node.op}/{tensors[node.inputs[position]].type_name}"
            if key in table and table[key] is None:
                return f"{graph.arithmetic} has no {key}"
        if definition.keeps_quantization and _shapes_come_late(graph, node, tensors):
            return None  # there can be no plan yet, and moving codes needs none
    try:
        return plan(cut_out(node, tensors, graph.arithmetic), 0).caveat
    except Error as problem:
        return str(problem)


def _shapes_come_late(graph: GraphView, node: Node, tensors: dict[str, Tensor]) -> bool:
    """Tell whether some of a node's sizes are known only once the graph runs."""
    positions = graph.ops[node.op].positions(node, "setting")
    shapes = [tensors[name].shape for name in node.present_inputs]
    is_steered = any(tensors[node.inputs[position]].data is None for position in positions)
    return is_steered or any(shape is None or None in shape for shape in shapes)


def runnable(
    graph: GraphView, node: Node, added: Iterable[Tensor]
) -> tuple[Check, tuple[Tensor, ...]]:
    """Do as `integer_kernel`, but store packed constants as int8 if only that has a kernel."""
    packed = tuple(added)
    if (check := integer_kernel(graph, node, packed)).passed:
        return check, packed
    stored = [graph.tensors[name] for name in node.inputs if name in graph.tensors]
    constants = [tensor for tensor in stored if tensor.data is not None and tensor.bits]
    unpacked = tuple(
        tensor if tensor.data is None else replace(tensor, bits=None)
        for tensor in (*constants, *packed)
    )
    return integer_kernel(graph, node, unpacked), unpacked
