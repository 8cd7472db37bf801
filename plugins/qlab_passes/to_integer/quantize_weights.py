"""Store a layer's weights as codes."""

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.shared.edits import reading
from qlab_passes.shared.lookups import float_weights
from qlab_passes.shared.parameters import weight_codes


@rule("quantize-weights", guarantee="lossy")
def quantize_weights(graph: GraphView, node: Node) -> Decision | None:
    """Replace float weights that have parameters by their nearest codes, behind a `dequantize`."""
    weights = float_weights(graph, node)
    if weights is None or weights.data is None or weights.quant is None:
        return None
    code_type = weights.code_type or "int8"
    codes = weight_codes(graph.fresh_name("c"), weights.data, weights.quant, code_type)
    reals = Tensor(graph.fresh_name("t"), weights.dtype, weights.shape)
    restore = Node(graph.fresh_name("dequantize_"), "dequantize", (codes.name,), (reals.name,))
    patch = Patch((restore, reading(node, {weights.name: reals.name})), (codes, reals))
    check = Check("the type of their codes", code_type, "!=", "unknown")
    return Decision(node, "round its weights to their codes", (check,), patch)
