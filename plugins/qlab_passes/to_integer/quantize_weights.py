"""Store a layer's weights as codes."""

from qlab import Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.shared.edits import with_inputs
from qlab_passes.shared.lookups import float_weights
from qlab_passes.shared.weights import weight_codes
from qlab_passes.to_integer import examples


@rule("quantize-weights", guarantee="lossy", example=examples.quantize_weights)
def quantize_weights(graph: GraphView, node: Node) -> Decision | None:
    """Replace float weights by their nearest codes, followed by a `dequantize`.

        w      becomes      dequantize(q_w),   where q_w = clip(round(w / s_w), -top, top)

    top is the highest code, 127 for 8 bits. It never declines. Weights that are computed, or that
    got no scales from `choose-weight-parameters`, are left alone.
    """
    weights = float_weights(graph, node)
    if weights is None or weights.data is None or weights.quant is None:
        return None
    code_type = weights.code_type or "int8"
    codes = weight_codes(graph.fresh_name("c"), weights.data, weights.quant, code_type)
    reals = Tensor(graph.fresh_name("t"), weights.dtype, weights.shape)
    restore = Node(graph.fresh_name("dequantize_"), "dequantize", (codes.name,), (reals.name,))
    patch = Patch((restore, with_inputs(node, {weights.name: reals.name})), (codes, reals))
    return Decision(node, f"round its weights to {code_type} codes", (), patch)
