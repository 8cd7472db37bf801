"""Counting the multiply-adds of a node."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab.graph import Node, Tensor
from qlab.records import Operand, at_node
from qlab.registry import current_registry
from qlab.support.errors import Error


class UncountableError(Error):
    """A node's multiply-adds cannot be told. The message is the reason, as a clause."""


def multiply_adds(node: Node, tensors: Mapping[str, Tensor]) -> int:
    """Count the products that a layer or a matrix product sums in one run. Other ops have none.

    The count comes from the op's own rule. Raise `UncountableError` if nothing says what the op
    does, or if its sizes are open.
    """
    registry = current_registry()
    if (op := registry.ops.get(node.op)) is None:
        raise UncountableError("qlab cannot look into an opaque node")
    if op.multiply_adds is None:
        if op.standard:
            return 0
        raise UncountableError(f"the op {node.op} has no multiply_adds rule")
    operands = {name: _operand(tensors[name]) for name in (*node.present_inputs, *node.outputs)}
    try:
        with at_node(node, registry.culprit(op)):
            node = op.complete(node)
            inputs = [operands.get(name) for name in node.inputs]
            return int(op.multiply_adds(node, operands[node.outputs[0]], *inputs))
    except Error as problem:
        raise UncountableError(f"the op's rule gives none. {str(problem).rstrip('.')}") from None


def _operand(tensor: Tensor) -> Operand:
    shape: Any = tensor.shape
    if shape is None or None in shape:
        raise UncountableError("the sizes are not known")
    return Operand.of(tensor, np.dtype(tensor.dtype), shape)
