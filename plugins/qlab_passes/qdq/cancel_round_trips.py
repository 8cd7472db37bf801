"""Remove a `quantize` that only undoes a `dequantize`."""

from qlab import Check, Decision, GraphView, Node, rule
from qlab_passes.qdq import examples
from qlab_passes.shared.checks import same_codes
from qlab_passes.shared.edits import bypass
from qlab_passes.shared.lookups import writer_of


@rule(
    "cancel-round-trips",
    guarantee="bit-exact",
    ops=["quantize"],
    example=examples.cancel_round_trips,
)
def cancel_round_trips(graph: GraphView, node: Node) -> Decision | None:
    """Skip a `dequantize` and a `quantize` that give back the codes they started from.

        q -> dequantize -> quantize -> reader      becomes      q -> reader

    It declines if the two differ in type, scale or zero point, or if the codes are not int8, uint8
    or int16. The `dequantize` stays, for `remove-unused-nodes` to find.
    """
    if (producer := writer_of(graph, node.inputs[0], "dequantize")) is None:
        return None
    source, output = graph.tensors[producer.inputs[0]], graph.tensors[node.outputs[0]]
    # An int32 code may not survive the trip: float32 has only 24 bits of precision.
    checks = (
        Check("the codes' type", source.type_name, "in", ("int8", "uint8", "int16")),
        same_codes(source, output),
    )
    return Decision(node, f"skip it and {producer}", checks, bypass(graph, node, source))
