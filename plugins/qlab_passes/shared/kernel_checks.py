"""Checks that the graph's runtime has a kernel for a node that a pass is about to add."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from qlab import Check, Error, GraphView, Node, Tensor, current_registry, cut_out, plan
from qlab_passes.shared.checks import either


def integer_kernel(graph: GraphView, node: Node, added: Iterable[Tensor]) -> Check:
    """Check that the runtime can run a new node. `added` are its tensors not yet in the graph."""
    new = {tensor.name: tensor for tensor in added}
    names = (*node.present_inputs, *node.outputs)
    tensors = {name: new.get(name) or graph.tensors[name] for name in names}
    problem = _why_no_kernel(graph, node, tensors)
    return either("its integer kernel", not problem, "there", f"missing ({problem})")


def kernel_and_tensors(
    graph: GraphView, node: Node, added: Iterable[Tensor]
) -> tuple[Check, tuple[Tensor, ...]]:
    """Check for a kernel as `integer_kernel` does, and return the tensors to add with the node.

    These are `added` as given, unless no kernel takes their packed 4-bit constants. Then those are
    stored as int8, with the same codes, and the check is made again.
    """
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


def _why_no_kernel(graph: GraphView, node: Node, tensors: dict[str, Tensor]) -> str | None:
    """Return why the runtime cannot run a node on these tensors, or None if it can."""
    definition, runtime = graph.ops[node.op], current_registry().arithmetics[graph.arithmetic]
    # What the runtime holds against the float node too is not mended by leaving it in float.
    standing = runtime.objections(node, {name: _as_float(t) for name, t in tensors.items()})
    if objections := [each for each in runtime.objections(node, tensors) if each not in standing]:
        return f"in {runtime.name}, {objections[0].reason}"
    if not definition.rounds:
        # Planning an op that never rounds does not ask whether the runtime has it in this type.
        for position in definition.positions(node, "data"):
            key = f"{node.op}/{tensors[node.inputs[position]].type_name}"
            if key in runtime.table and runtime.table[key] is None:
                return f"{graph.arithmetic} has no {key}"
        if definition.keeps_quantization and _has_dynamic_shapes(graph, node, tensors):
            return None  # it cannot be planned without shapes, but it only moves codes
    try:
        return plan(cut_out(node, tensors, graph.arithmetic), 0).caveat
    except Error as problem:
        return str(problem)


def _as_float(tensor: Tensor) -> Tensor:
    """Return a float tensor in the place of one that holds codes."""
    is_codes = tensor.is_quantized
    return Tensor(tensor.name, np.dtype(np.float32), tensor.shape) if is_codes else tensor


def _has_dynamic_shapes(graph: GraphView, node: Node, tensors: dict[str, Tensor]) -> bool:
    """Tell whether some of a node's sizes are known only once the graph runs."""
    positions = graph.ops[node.op].positions(node, "setting")
    shapes = [tensors[name].shape for name in node.present_inputs]
    has_computed_setting = any(
        tensors[node.inputs[position]].data is None for position in positions
    )
    return has_computed_setting or any(shape is None or None in shape for shape in shapes)
