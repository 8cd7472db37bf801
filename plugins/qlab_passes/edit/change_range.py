"""Give one layer of a quantized model another range."""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, QuantParams, Tensor, inputs_by_role, rule
from qlab.quant import dequantize, quantize
from qlab_passes.edit import examples
from qlab_passes.shared.biases import rescaled_bias
from qlab_passes.shared.checks import either, failures
from qlab_passes.shared.parameters import parameters_for
from qlab_passes.shared.ranges import Span, checked_span, range_is_free, range_text


@rule("change-range", guarantee="lossy", example=examples.change_range)
def change_range(
    graph: GraphView, node: Node, *, output_range: Span | None = None
) -> Decision | None:
    """Give a node's quantized output the range `output_range`, and keep the model consistent.

    The range [low, high] gives new parameters: for 8 bits, s = (high - low) / 255. Tensors that
    must have the same parameters, as a pool's input and output do, change with it. So do the
    biases of the layers that read them, whose scale is s_x * s_w. It declines if:

    - the output is not int8, uint8 or int16 with a scale and a zero point;
    - an op dictates the range, as a softmax does;
    - a bias would overflow at its new scale.
    """
    if output_range is None or not node.outputs:
        return None
    span = checked_span(output_range)
    output = graph.tensors[node.outputs[0]]
    action = f"give its output the range {range_text(span)}"
    if unmet := failures(
        Check("its output's type", output.type_name, "in", ("int8", "uint8", "int16")),
        either("its output's quantization", output.quant, "known", "missing"),
    ):
        return Decision(node, action, tuple(unmet))
    if (params := parameters_for(*span, output.type_name)) == output.quant:
        return None

    tied = _tied_to(graph, output)
    tensors = [_requantized(tensor, params) for tensor in tied]
    nodes = []
    overflows = 0
    for tensor in tied:
        for reader in graph.readers(tensor.name):
            if tensor not in inputs_by_role(reader, graph.tensors).data:
                continue
            layer, biases = rescaled_bias(graph, reader, x=params)
            if biases is None:
                overflows += 1
            elif biases:
                nodes.append(layer)
                tensors += biases
    checks = (
        range_is_free(graph, *tied),
        Check("the number of biases that would overflow", overflows, "==", 0),
    )
    return Decision(node, action, checks, Patch(tuple(nodes), tuple(tensors)))


def _tied_to(graph: GraphView, start: Tensor) -> list[Tensor]:
    """Return `start` and all tensors that ops which cannot rescale tie to its parameters."""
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
    """Return a tensor with new parameters. A constant's values are quantized again for them."""
    if tensor.data is None or tensor.quant is None:
        return replace(tensor, quant=params)
    reals = dequantize(tensor.data, tensor.quant, np.float64)
    return replace(tensor, quant=params, data=quantize(reals, params, tensor.type_name), origin={})
