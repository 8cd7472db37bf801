"""Following a layer's channels to the next layer, and checking that they may be scaled."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab import Array, Check, GraphView, Node, Tensor, inputs_by_role
from qlab.quant import ACTIVATION_BOUNDS
from qlab_passes.shared.checks import either, failures
from qlab_passes.shared.lookups import as_activation, fused_activation, is_float

# Each layer's weights have an axis of outputs and one of inputs: with channels last, and first.
WEIGHT_AXES = {
    "conv2d": ((0, 3), (0, 1)),
    "depthwise_conv2d": ((3, 0), (0, 1)),
    "transpose_conv2d": ((0, 3), (1, 0)),
    "fully_connected": ((0, 1), (1, 0)),  # the second is for `transposed`
}
_RESHAPES = ("reshape", "squeeze", "expand_dims")
_REDUCTIONS = ("mean", "reduce_max", "reduce_min", "reduce_sum")
_ON_PIXELS = ("max_pool2d", "average_pool2d", "resize_nearest", "resize_bilinear")
_ON_VALUES = ("none", "relu", "leaky_relu", "prelu", "identity")
# f(s x) = s f(x) holds for these, for any s > 0.
_COMMUTING = (*_ON_VALUES, *_ON_PIXELS, *_REDUCTIONS, *_RESHAPES, "transpose", "pad", "mirror_pad")
# It does not for these. They are followed all the same, so that the pass can say why it declines.
_BLOCKING = (*ACTIVATION_BOUNDS, "clip", "logistic", "tanh", "hard_swish", "gelu", "elu")


@dataclass(frozen=True, eq=False)
class Link:
    """Two layers, the nodes `between` them, and the `checks` on scaling the channels there.

    `channels[i]` is the output channel of `first` that the input i of `second` reads. That is i,
    unless an image is flattened on the way. It is None if the channels are lost.
    """

    first: Node
    between: tuple[Node, ...]
    second: Node
    channels: Array | None
    checks: tuple[Check, ...]


def weights_of(graph: GraphView, layer: Node) -> tuple[Tensor, tuple[int, int]]:
    """Return a layer's weights, and their axes of outputs and of inputs."""
    is_turned = layer.attrs.get("layout") == "NCHW" or layer.attrs.get("transposed", False)
    return inputs_by_role(layer, graph.tensors).weights[0], WEIGHT_AXES[layer.op][bool(is_turned)]


def link_from(graph: GraphView, first: Node) -> Link | None:
    """Return the link to the next layer. Return None if any other op, such as an add, is first."""
    path = [first]
    while len(path) == 1 or path[-1].op not in WEIGHT_AXES:
        tensor = path[-1].outputs[0]
        readers = (each for each in graph.readers(tensor) if _takes_as_data(graph, each, tensor))
        if (reader := next(readers, None)) is None:
            return None
        path.append(reader)
    *writers, second = path
    passing = [graph.tensors[node.outputs[0]] for node in writers]
    roles = [inputs_by_role(layer, graph.tensors) for layer in (first, second)]
    parameters = [tensor for each in roles for tensor in (*each.weights, *each.bias)]
    are_known = all(
        each.data is not None and each.data.size and is_float(each) for each in parameters
    )
    is_untouched = all(
        is_float(t) and not (t.real_range or t.quant) for t in (*passing, *parameters)
    )
    uses = max(_uses(graph, tensor.name) for tensor in passing)
    channels = _channels_read(graph, path) if are_known else None
    checks = (
        _commutes_with_a_scale(graph, writers),
        Check("the number of uses of its output", uses, "==", 1),
        *(
            failures(either("each parameter", are_known, "a float constant", "something else"))
            or failures(
                either("each tensor", is_untouched, "plain float", "quantized, or given a range"),
                either("each channel", channels is not None, "kept apart", "mixed or moved"),
            )
        ),
    )
    return Link(first, tuple(writers[1:]), second, channels, checks)


def _takes_as_data(graph: GraphView, node: Node, tensor: str) -> bool:
    if node.op not in (*WEIGHT_AXES, *_COMMUTING, *_BLOCKING):
        return False
    return inputs_by_role(node, graph.tensors).data[0].name == tensor


def _uses(graph: GraphView, tensor: str) -> int:
    return sum(each.inputs.count(tensor) for each in graph.readers(tensor)) + graph.is_output(
        tensor
    )


def _commutes_with_a_scale(graph: GraphView, writers: list[Node]) -> Check:
    """Check the ops between the layers, and the activations that are fused into any of them."""
    ops = [as_activation(graph, node) or node.op for node in writers[1:]]
    blocker = next(
        (op for op in (*ops, *map(fused_activation, writers)) if op not in _COMMUTING), ""
    )
    found = blocker
    if blocker in ACTIVATION_BOUNDS:
        found += f" (its bound of {ACTIVATION_BOUNDS[blocker][1]:g} would not scale with a channel)"
    return either("each op between them", not blocker, "one with f(s x) = s f(x)", found)


def _channels_read(graph: GraphView, path: list[Node]) -> Array | None:
    """Follow the first layer's channels along a path: their axis, and which is at each index."""
    first, *between, second = path
    weights, (outputs_axis, _) = weights_of(graph, first)
    channels: Array | None = np.arange(np.asarray(weights.data).shape[outputs_axis])
    axis: int | None = _channel_axis(graph, first, first.outputs[0])
    for node in between:
        if axis is None or channels is None:
            return None
        if node.op in _RESHAPES:
            x, y = (graph.tensors[name] for name in (node.inputs[0], node.outputs[0]))
            channels, axis = _in_rows(x, axis, channels, y.shape[-1] if y.shape else None), -1
        else:
            axis = _axis_after(graph, node, axis)
    if axis is None or channels is None:
        return None
    x = inputs_by_role(second, graph.tensors).data[0]
    weights, (_, inputs_axis) = weights_of(graph, second)
    depth = np.asarray(weights.data).shape[inputs_axis]
    if second.op == "fully_connected":  # it cuts its input into rows by itself
        return _in_rows(x, axis, channels, depth)
    fits = axis == _channel_axis(graph, second, x.name) and len(channels) % depth == 0
    return channels if fits else None


def _channel_axis(graph: GraphView, node: Node, image: str) -> int | None:
    """Return the axis, counted from the end, in which a node has an image's channels."""
    if node.attrs.get("layout") != "NCHW":
        return -1
    shape = graph.tensors[image].shape
    return 1 - len(shape) if shape else None


def _in_rows(x: Tensor, axis: int, channels: Array, width: int | None) -> Array | None:
    """Return each column's channel once x is cut into rows, or None if the rows would differ."""
    behind: Any = () if axis == -1 else (x.shape or (None,))[axis + 1 :]
    if None in behind or not width:
        return None
    period = np.repeat(channels, math.prod(behind))
    return None if width % len(period) else np.tile(period, width // len(period))


def _axis_after(graph: GraphView, node: Node, axis: int) -> int | None:
    """Return the channels' axis in a node's output, or None if the node mixes or shifts them."""
    if node.op in _ON_PIXELS:
        return axis if axis == _channel_axis(graph, node, node.inputs[0]) else None
    if node.op in (*_ON_VALUES, *_BLOCKING):
        return axis
    shape = graph.tensors[node.inputs[0]].shape
    setting = graph.tensors[node.inputs[1]].data if node.present_inputs[1:] else None
    if not shape or setting is None or not setting.size:
        return None
    if node.op in ("pad", "mirror_pad"):
        return None if setting.reshape(-1, 2)[axis].any() else axis
    axes = (setting.ravel() % len(shape) - len(shape)).tolist()
    if node.op == "transpose":
        return int(axes.index(axis)) - len(shape)
    if axis in axes:
        return None
    is_kept = graph.ops[node.op].complete(node).attrs["keep_dims"]
    return axis if is_kept else axis + len({each for each in axes if each > axis})
