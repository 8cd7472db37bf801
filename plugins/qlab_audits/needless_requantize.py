"""A conversion that changes nothing, or two where one would do."""

from collections import Counter
from collections.abc import Iterator

from qlab import Finding, Graph, Tensor, audit_rule
from qlab_audits.shared.nodes import (
    before_conversion,
    converts,
    output_of,
    same_codes,
    valid_params,
)


@audit_rule(
    "needless-requantize",
    severity="info",
    advice="Each conversion is a pass over the tensor, and may round. Convert once, or not at all: "
    "the pass cancel-round-trips removes a dequantize and a quantize that undo each other.",
)
def needless_requantize(graph: Graph) -> Iterator[Finding]:
    """Find conversions to codes that are there already, and conversions of a conversion.

    A single change of scale or type, such as uint8 to int8 at a model's edge, is left alone.
    """
    uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
    for node in filter(converts, graph.order):
        x, output = graph.tensors[node.inputs[0]], output_of(graph, node)
        if not valid_params(output):
            continue
        if same_codes(x, output):
            message = f"It converts {_form(x)} to the very same codes."
            yield Finding(node, message, {"conversions": 1, "needed": 0})
            continue
        source = before_conversion(graph, x)
        if source is None or source.data is not None:  # a runtime converts a constant only once
            continue
        steps = f"It converts {_form(source)} to {_form(x)} and"
        if same_codes(source, output) and not x.is_quantized:
            yield Finding(node, f"{steps} back again.", {"conversions": 2, "needed": 0})
        elif uses[x.name] == 1:
            message = f"{steps} then to {_form(output)}, where one step would do."
            yield Finding(node, message, {"conversions": 2, "needed": 1})


def _form(tensor: Tensor) -> str:
    return f"{tensor.type_name} ({tensor.quant})" if tensor.is_quantized else tensor.type_name
