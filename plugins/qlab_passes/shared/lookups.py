"""Questions about a node and its tensors that several passes ask."""

from qlab import GraphView, Node, Tensor, inputs_by_role
from qlab.quant import ACTIVATION_BOUNDS


def is_float(tensor: Tensor) -> bool:
    """Tell whether a tensor is float32."""
    return tensor.type_name == "float32"


def float_weights(graph: GraphView, node: Node) -> Tensor | None:
    """Give a layer's one tensor of weights, if it is float32."""
    weights = inputs_by_role(node, graph.tensors).weights
    return weights[0] if len(weights) == 1 and is_float(weights[0]) else None


def writer_of(graph: GraphView, tensor: str, op: str) -> Node | None:
    """Give the node that writes a tensor, if it has this op."""
    producer = graph.producer(tensor)
    return producer if producer and producer.op == op else None


def fused_activation(node: Node) -> str:
    """Give the activation that is fused into a node, or "none"."""
    return str(node.attrs.get("activation", "none"))


def clip_bounds(graph: GraphView, clip: Node) -> tuple[float, float] | None:
    """Give the bounds of a `clip`, unless one is more than a single constant."""
    bounds = list(ACTIVATION_BOUNDS["none"])
    for end, name in enumerate(clip.inputs[1:]):
        if name:
            values = graph.tensors[name].data
            if values is None or values.size != 1:
                return None
            bounds[end] = values.item()
    return bounds[0], bounds[1]


def as_activation(graph: GraphView, node: Node) -> str | None:
    """Give the activation that a node amounts to. A float clip to [0, 6] is a relu6."""
    if node.op != "clip":
        return node.op if node.op in ACTIVATION_BOUNDS else None
    if not is_float(graph.tensors[node.inputs[0]]):
        return None  # the bounds are raw codes
    bounds = clip_bounds(graph, node)
    return next((name for name, known in ACTIVATION_BOUNDS.items() if known == bounds), None)
