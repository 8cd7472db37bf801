"""Give one layer of a quantized model another range."""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, QuantParams, Tensor, inputs_by_role, rule
from qlab.quant import dequantize, quantize
from qlab_passes.shared.biases import rescaled_bias
from qlab_passes.shared.parameters import parameters_for
from qlab_passes.shared.ranges import Span, checked_span, range_is_free, range_text


@rule("change-range", guarantee="lossy")
def change_range(
    graph: GraphView, node: Node, *, output_range: Span | None = None
) -> Decision | None:
    """Give a node's quantized output the range `output_range`, and keep the model consistent.

    Tensors that must have the same parameters, as a pool's input and output do, change with it.
    So do the biases of the layers that read them, which are counted in steps of this scale.
    """
    if output_range is None or not node.outputs:
        return None
    span = checked_span(output_range)
    output = graph.tensors[node.outputs[0]]
    action = f"give its output the range {range_text(span)}"
    if output.quant is None or output.type_name not in ("int8", "uint8", "int16"):
        return Decision(node, action, (Check("its output", output.type_name, "==", "quantized"),))
    if (params := parameters_for(*span, output.type_name)) == output.quant:
        return None

    tied = _tied_to(graph, output)
    tensors = [_requantized(tensor, params) for tensor in tied]
    nodes = []
    misfits = 0
    for tensor in tied:
        for reader in graph.readers(tensor.name):
            if tensor not in inputs_by_role(reader, graph.tensors).data:
                continue
            layer, biases = rescaled_bias(graph, reader, x=params)
            if biases is None:
                misfits += 1
            elif biases:
                nodes.append(layer)
                tensors += biases
    checks = (
        range_is_free(graph, *tied),
        Check("the number of biases that would overflow", misfits, "==", 0),
    )
    return Decision(node, action, checks, Patch(tuple(nodes), tuple(tensors)))


def _tied_to(graph: GraphView, start: Tensor) -> list[Tensor]:
    """Follow the ops that cannot rescale, up and down, to all tensors with the same parameters."""
    tied = {start.name: start}
    pending = [start.name]
    while pending:
        name = pending.pop()
        for node in filter(None, (graph.producer(name), *graph.readers(name))):
            op = graph.ops.get(node.op)
            if op is None or not op.ties_quantization:
                continue
            outputs = [graph.tensors[output] for output in node.outputs]
            for tensor in (*inputs_by_role(node, graph.tensors).data, *outputs):
                if tensor.quant == start.quant and tensor.name not in tied:
                    tied[tensor.name] = tensor
                    pending.append(tensor.name)
    return list(tied.values())


def _requantized(tensor: Tensor, params: QuantParams) -> Tensor:
    if tensor.data is None or tensor.quant is None:
        return replace(tensor, quant=params)
    reals = dequantize(tensor.data, tensor.quant, np.float64)
    return replace(tensor, quant=params, data=quantize(reals, params, tensor.type_name), origin={})
