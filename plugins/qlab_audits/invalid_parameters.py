"""Scales and zero points that are unusable or missing."""

from collections.abc import Iterator

import numpy as np

from qlab import Finding, Graph, Node, OpDef, Tensor, audit_rule, inputs_by_role
from qlab_audits.shared.layers import scales_run_along, weight_axes
from qlab_audits.shared.nodes import defined_nodes, plan_of, runs_in_float

_CODE_TYPES = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16")))


@audit_rule(
    "invalid-parameters",
    severity="error",
    advice="Quantize again with qlab.quantize(float_graph, data), or repair the tensor. A scale of "
    "0 usually comes from a channel of zeros, and NaN or infinity from the calibration data.",
)
def invalid_parameters(graph: Graph) -> Iterator[Finding]:
    """Find tensors whose parameters no kernel can work with. Each is reported once.

    It is only a warning where no kernel is known to read them: on a bias, or on codes that are
    merely moved.
    """
    reported: set[str] = set()
    for node, tensor, fault, is_read in (*_faults_that_kernels_meet(graph), *_all_faults(graph)):
        if tensor.name not in reported:
            reported.add(tensor.name)
            yield Finding(
                node,
                f"The parameters of its {_place(node, tensor)} are unusable: {fault}.",
                {"tensor": tensor.name, **(tensor.quant.to_dict() if tensor.quant else {})},
                "error" if is_read else "warning",
            )


def _faults_that_kernels_meet(graph: Graph) -> Iterator[tuple[Node, Tensor, str, bool]]:
    """Yield (node, tensor, fault, True) for faulty parameters that a kernel computes with."""
    for node, definition in defined_nodes(graph):
        if not definition.rounds:
            continue
        inputs = inputs_by_role(node, graph.tensors)
        scaled = [*inputs.data, *inputs.weights, *(graph.tensors[name] for name in node.outputs)]
        for tensor in scaled:
            if fault := tensor.quant_fault:
                yield node, tensor, fault, True
        for tensor in _lacking_parameters(graph, node, definition, scaled):
            yield node, tensor, f"its {tensor.type_name} codes have no scale or zero point", True
        if runs_in_float(graph, node):  # weights can be dequantized along any axis
            continue
        for position, axis in weight_axes(graph, node, definition).items():
            weights = graph.tensors[node.inputs[position]]
            is_plain = weights.is_quantized and not weights.needs_decoding
            if is_plain and not scales_run_along(weights, axis):
                fault = f"it has {weights.quant}, but the output channels run along axis {axis}"
                yield node, weights, fault, True


def _all_faults(graph: Graph) -> Iterator[tuple[Node, Tensor, str, bool]]:
    """Yield (node, tensor, fault, False) for all faulty parameters, read by a kernel or not."""
    for node in graph.order:
        for name in (*node.present_inputs, *node.outputs):
            if fault := graph.tensors[name].quant_fault:
                yield node, graph.tensors[name], fault, False


def _lacking_parameters(
    graph: Graph, node: Node, definition: OpDef, scaled: list[Tensor]
) -> list[Tensor]:
    """Return the codes without parameters, in a node that is meant to work on quantized values."""
    # Wider integers hold sizes and indexes, and some ops can also work on raw codes.
    bare = [tensor for tensor in scaled if tensor.quant is None and tensor.dtype in _CODE_TYPES]
    is_quantized = definition.converts or any(tensor.is_quantized for tensor in scaled)
    return bare if bare and is_quantized and plan_of(graph, node) is None else []


def _place(node: Node, tensor: Tensor) -> str:
    """Say where a tensor is, since its name may be hundreds of characters long."""
    if tensor.name in node.outputs:
        return f"output {node.outputs.index(tensor.name)}"
    return f"input {node.inputs.index(tensor.name)}"
