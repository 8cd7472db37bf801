"""Let a layer find its input's scale as it runs. This is called dynamic-range quantization."""

from qlab import Decision, GraphView, Node, Patch, inputs_by_role, rule
from qlab_passes.shared.edits import with_inputs
from qlab_passes.shared.kernel_checks import kernel_and_tensors
from qlab_passes.shared.lookups import is_float, is_kept_exact, writer_of
from qlab_passes.to_integer import examples


@rule("make-layers-dynamic", guarantee="lossy", example=examples.make_layers_dynamic)
def make_layers_dynamic(graph: GraphView, node: Node) -> Decision | None:
    """Give a float layer the codes of its weights, so that it multiplies integers.

        layer(x, dequantize(q_w))      becomes      layer(x, q_w)

    Such a layer takes and gives floats. Each time it runs, it quantizes x with the range that x
    has then, so no value is ever clipped. It declines if the runtime has no such kernel. A layer
    whose output must stay exact is left alone.
    """
    data, weights, _ = inputs_by_role(node, graph.tensors)
    restore = writer_of(graph, weights[0].name, "dequantize") if len(weights) == 1 else None
    if restore is None or not is_float(data[0]) or is_kept_exact(graph.tensors[node.outputs[0]]):
        return None
    codes = graph.tensors[restore.inputs[0]]
    if codes.data is None or not codes.is_quantized or codes.needs_decoding:
        return None
    dynamic = with_inputs(node, {weights[0].name: codes.name})
    if "asymmetric_inputs" in graph.ops[node.op].attrs:  # a zero point puts all codes to use
        dynamic = dynamic.with_attrs(asymmetric_inputs=True)
    kernel, tensors = kernel_and_tensors(graph, dynamic, ())
    action = "make it quantize its input as it runs"
    return Decision(node, action, (kernel,), Patch((dynamic,), tensors))
