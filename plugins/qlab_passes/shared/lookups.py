"""Questions about a node and its tensors that several passes ask."""

from qlab import GraphView, Node, Tensor, inputs_by_role
from qlab.quant import ACTIVATION_BOUNDS

RESHAPING_OPS = ("reshape", "transpose", "squeeze", "expand_dims")


def is_float(tensor: Tensor) -> bool:
    """Tell whether a tensor is float32."""
    return tensor.type_name == "float32"


def is_kept_exact(tensor: Tensor) -> bool:
    """Tell whether a tensor must have no error at all, so that even its layer stays in float."""
    return bool(tensor.float_because) and not tensor.is_unrounded


def float_weights(graph: GraphView, node: Node) -> Tensor | None:
    """Return a layer's weights, or None unless it has exactly one such tensor, in float32."""
    weights = inputs_by_role(node, graph.tensors).weights
    return weights[0] if len(weights) == 1 and is_float(weights[0]) else None


def writer_of(graph: GraphView, tensor: str, op: str) -> Node | None:
    """Return the node that writes a tensor if its op is `op`, and else None."""
    producer = graph.producer(tensor)
    return producer if producer and producer.op == op else None


def fused_activation(node: Node) -> str:
    """Return the activation that is fused into a node, or "none"."""
    return str(node.attrs.get("activation", "none"))


def clip_bounds(graph: GraphView, clip: Node) -> tuple[float, float] | None:
    """Return a `clip`'s (low, high), or None if a bound is computed or is not a single number."""
    bounds = list(ACTIVATION_BOUNDS["none"])
    for end, name in enumerate(clip.inputs[1:]):
        if name:
            values = graph.tensors[name].data
            if values is None or values.size != 1:
                return None
            bounds[end] = values.item()
    return bounds[0], bounds[1]


def as_activation(graph: GraphView, node: Node) -> str | None:
    """Return the activation that a node computes, or None. A float clip to [0, 6] is relu6."""
    if node.op != "clip":
        return node.op if node.op in ACTIVATION_BOUNDS else None
    if not is_float(graph.tensors[node.inputs[0]]):
        return None  # the bounds are raw codes
    bounds = clip_bounds(graph, node)
    return next((name for name, known in ACTIVATION_BOUNDS.items() if known == bounds), None)
