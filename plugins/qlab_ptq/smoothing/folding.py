"""Put a group's factors in place: multiply its weights, and divide what makes its input."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from qlab import Array, GraphView, Node, Patch, Tensor
from qlab_ptq.smoothing.groups import (
    LAYERS,
    Group,
    as_stored,
    channel_count,
    is_float_constant,
    weight_matrix,
)

_NORMS = ("layer_norm", "rms_norm")  # their inputs are x, a gain, and perhaps a bias


def absorbing_path(graph: GraphView, group: Group, skip: Collection[str]) -> tuple[Node, ...]:
    """Return the nodes that can divide a group's input at no cost, from that input upwards.

    The last is a norm, a layer or a product with a constant, which takes the factors into its
    constants. The others pass a division on, as in (x + b) / s = x / s + b / s. There is no such
    path if anything else uses a value on it, as the residual add after a BERT's norm does.
    """
    channels = channel_count(graph.tensors[group.source])
    pending: list[tuple[str, Sequence[Node], tuple[Node, ...]]]
    pending = [(group.source, (*group.layers, *group.reshapes), ())]
    while pending:
        name, readers, path = pending.pop()
        node = graph.producer(name)
        if node is None or node.name in skip or not _only_read_by(graph, name, readers):
            continue
        if channel_count(graph.tensors[name]) != channels or channels is None:  # broadcast, perhaps
            continue
        if node.attrs.get("activation", "none") not in ("none", "relu"):
            continue  # ReLU6 would cut a divided channel at 6, and not at 6 / s
        if _absorbs(graph.tensors, node):
            return (*path, node)
        pending += [(above, (node,), (*path, node)) for above in _passes_on_to(graph.tensors, node)]
    return ()


def _only_read_by(graph: GraphView, name: str, readers: Sequence[Node]) -> bool:
    """Tell whether `readers` alone use a tensor's values, each as just one of its inputs."""
    users = [each for each in graph.readers(name) if each.op != "shape"]
    return not graph.is_output(name) and all(
        each in readers and each.inputs.count(name) == 1 for each in users
    )


def _absorbs(tensors: Mapping[str, Tensor], node: Node) -> bool:
    """Tell whether dividing a node's constants, channel by channel, divides its output."""
    is_constant = [is_float_constant(tensors[name]) for name in node.present_inputs]
    if node.op == "mul":
        return sum(is_constant) == 1
    if node.op in LAYERS and weight_matrix(tensors, node) is None:
        return False
    has_gain = len(node.inputs) > 1 and node.inputs[1] in tensors
    return node.op in (*LAYERS, *_NORMS) and has_gain and all(is_constant[1:])


def _passes_on_to(tensors: Mapping[str, Tensor], node: Node) -> list[str]:
    """Return the inputs of which any one may be divided, with the constants, for the output."""
    computed = [name for name in node.present_inputs if not is_float_constant(tensors[name])]
    if node.op in ("relu", "add", "sub"):
        return computed if len(computed) == 1 else []
    return computed if node.op == "mul" else []  # a gate: silu(g) * u / s = silu(g) * (u / s)


def smoothing_patch(graph: GraphView, group: Group, path: Sequence[Node], factors: Array) -> Patch:
    """Return the patch that divides a group's input by `factors` and multiplies its weights.

    With no `path` to absorb the division, a new `mul` does it. Constants are copied, since others
    may share them, and a tensor that holds other values afterwards gets another name.
    """
    tensors: list[Tensor] = []

    def constant(name: str, values: Array) -> str:
        data = np.ascontiguousarray(values, graph.tensors[name].dtype)
        tensors.append(Tensor(graph.fresh_name(f"{name}_"), data=data))
        return tensors[-1].name

    def scaled(node: Node, position: int, factors: Array) -> str:
        """Multiply a constant input. `factors` lie as a layer's (output, channel) do."""
        name = node.inputs[position]
        if node.op in LAYERS and position == 1:
            factors = as_stored(node, factors)
        return constant(name, np.asarray(graph.tensors[name].data) * factors.astype(np.float32))

    changed = [node.outputs[0] for node in (*path, *group.reshapes)]
    names = {name: graph.fresh_name(f"{name}_") for name in dict.fromkeys([group.source, *changed])}
    tensors += [replace(graph.tensors[a], name=b, real_range=None) for a, b in names.items()]

    nodes = {node.name: node for node in group.reshapes}
    for layer in group.layers:
        weights = scaled(layer, 1, factors[np.newaxis])
        nodes[layer.name] = replace(layer, inputs=(layer.inputs[0], weights, *layer.inputs[2:]))
    for node in path:
        inputs = list(node.inputs)
        for at in _divided_inputs(graph.tensors, node):
            is_matrix = node.op in LAYERS and at == 1
            inputs[at] = scaled(node, at, 1 / (factors[:, np.newaxis] if is_matrix else factors))
        nodes[node.name] = replace(node, inputs=tuple(inputs))
    for name in changed:  # what is left reads only their shapes
        nodes = {each.name: each for each in graph.readers(name)} | nodes

    renamed = [_renamed(node, names) for node in nodes.values()]
    if not path:
        operands = (group.source, constant(group.source, 1 / factors))
        renamed.append(Node(graph.fresh_name("mul_"), "mul", operands, (names[group.source],)))
    return Patch(tuple(renamed), tuple(tensors))


def _divided_inputs(tensors: Mapping[str, Tensor], node: Node) -> list[int]:
    """Return the positions of a node's constants, other than what a layer or a norm works on."""
    first = int(node.op in (*LAYERS, *_NORMS))
    inputs = list(enumerate(node.inputs))[first:]
    return [at for at, name in inputs if name in tensors and is_float_constant(tensors[name])]


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    inputs, outputs = ([names.get(n, n) for n in side] for side in (node.inputs, node.outputs))
    return replace(node, inputs=tuple(inputs), outputs=tuple(outputs))
