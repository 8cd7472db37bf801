"""Remove a `quantize` that only undoes a `dequantize`."""

from qlab import Check, Decision, GraphView, Node, rule
from qlab_passes.shared.checks import same_codes
from qlab_passes.shared.edits import bypass
from qlab_passes.shared.lookups import writer_of


@rule("cancel-round-trips", guarantee="bit-exact", ops=["quantize"])
def cancel_round_trips(graph: GraphView, node: Node) -> Decision | None:
    """Read the codes themselves, where they are dequantized and then quantized in the same way."""
    if (producer := writer_of(graph, node.inputs[0], "dequantize")) is None:
        return None
    source, output = graph.tensors[producer.inputs[0]], graph.tensors[node.outputs[0]]
    # float32 holds the real value of a wider code too coarsely to find the code again.
    checks = (
        Check("the codes' type", source.type_name, "in", ("int8", "uint8", "int16")),
        same_codes(source, output),
    )
    return Decision(node, f"skip it and {producer}", checks, bypass(graph, node, source))
