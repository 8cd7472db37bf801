"""Run a float model and its rounded copy node by node, so that layers can be fitted on the way."""

from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeAlias

import numpy as np

from qlab import (
    Array,
    Error,
    Graph,
    Node,
    Tensor,
    computable_tensors,
    current_registry,
    progress,
)
from qlab.quant import dequantize, quantize
from qlab_ptq.layer_sums import Values, run_node

Replacement: TypeAlias = tuple[Node, tuple[Tensor, ...]]
"""A node as the rounded model has it, and the constants that are new or changed for it."""


def fittable_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that data can reach, in order. In a model with state there are none."""
    ops = current_registry().ops
    if any(ops[node.op].stateful for node in graph.nodes if node.op in ops):
        return []
    computable = set(computable_tensors(graph))
    return [node for node in graph.order if node.outputs and computable.issuperset(node.outputs)]


def side_by_side(
    graph: Graph,
    nodes: list[Node],
    batches: list[dict[str, Array]],
    fit: Callable[[Node, Values, Values], Replacement],
) -> None:
    """Run two copies of a model node by node, and call `fit` with their values before each node.

    One is the float model. The other has the nodes as `fit` gives them, and rounds each tensor as
    the integer model will. Each has a thread. Only values that a later node reads are held.
    """
    float_values = {name: [batch[name] for batch in batches] for name in graph.inputs}
    quantized_values = {
        name: _rounded(graph.tensors[name], arrays) for name, arrays in float_values.items()
    }
    reads_left = Counter(name for node in nodes for name in node.inputs)
    with (
        progress("Fitting the layers", len(nodes), " nodes") as advance,
        ThreadPoolExecutor(1) as helper,
    ):
        for node in nodes:
            fitted, added = fit(node, float_values, quantized_values)
            tensors = {name: graph.tensors[name] for name in (*node.present_inputs, *node.outputs)}
            in_float = helper.submit(
                copy_context().run, _outputs, node, tensors, float_values, len(batches)
            )
            own = tensors | {tensor.name: tensor for tensor in added}
            quantized_values |= _outputs(fitted, own, quantized_values, len(batches))
            float_values |= in_float.result()
            for name in node.outputs:
                _check_no_new_nan(node, float_values[name], quantized_values[name])
                quantized_values[name] = _rounded(tensors[name], quantized_values[name])

            reads_left.subtract(node.inputs)
            # Free the values that no later node reads.
            for name in [name for name in float_values if reads_left[name] <= 0]:
                del float_values[name], quantized_values[name]
            advance(1)


def _outputs(
    node: Node, tensors: Mapping[str, Tensor], values: Values, batches: int
) -> dict[str, list[Array]]:
    by_output = zip(*run_node(node, tensors, values, batches), strict=True)
    return dict(zip(node.outputs, map(list, by_output), strict=True))


def _check_no_new_nan(node: Node, float_values: list[Array], quantized_values: list[Array]) -> None:
    """Raise if a node gives NaN on rounded inputs, where the float model gave none."""
    for before, after in zip(float_values, quantized_values, strict=True):
        if after.dtype.kind == "f" and np.isnan(after).any() and not np.isnan(before).any():
            raise Error(
                f"{node} gives NaN once the values before it are rounded to codes, as when a "
                "divisor rounds to 0. Leave the nodes that lead up to it in float, with skip."
            )


def _rounded(tensor: Tensor, arrays: list[Array]) -> list[Array]:
    """Return a float tensor's values after quantizing and dequantizing, if it has a scale."""
    if (params := tensor.quant) is None or tensor.is_quantized:
        return arrays
    return [dequantize(quantize(a, params, tensor.code_type or "int8"), params) for a in arrays]
