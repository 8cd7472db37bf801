"""Layers with constant integer weights, in one form whatever their op, layout and file format."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qlab import Array, Graph, Node, OpDef, Tensor, inputs_by_role
from qlab.quant import code_range, is_integer
from qlab_audits.shared.nodes import (
    before_conversion,
    defined_nodes,
    runs_in_float,
    valid_params,
)

_MATRIX_PRODUCTS = ("matmul", "matmul_integer")


@dataclass(frozen=True, eq=False)
class Weights:
    """One tensor of weights, with a row of `codes` for each output channel.

    A row is in the order in which integer kernels sum it: input channels run fastest.
    """

    node: Node
    tensor: Tensor
    codes: Array
    zero_points: Array  # one, or one for each row

    @property
    def centered(self) -> Array:
        """q_w - z_w, in int64: what a kernel multiplies by."""
        return np.asarray(self.codes.astype(np.int64) - self.zero_points.reshape(-1, 1))

    @property
    def dead(self) -> Array:
        """For each channel, whether all its weights stand for 0."""
        return np.asarray(~self.centered.any(axis=1))

    @property
    def share_one_scale(self) -> bool:
        """Whether several channels are known to have one scale between them."""
        params = self.tensor.quant
        return params is not None and not params.per_channel and len(self.codes) > 1


@dataclass(frozen=True, eq=False)
class IntegerLayer:
    """A node that computes sum((q_x - z_x) * (q_w - z_w)) + bias in integers."""

    node: Node
    x: Tensor
    x_centered: tuple[int, int]  # the lowest and the highest q_x - z_x
    weights: Weights
    bias: Tensor | None

    @property
    def bias_codes(self) -> Array | None:
        """The bias of each channel, if the layer has a constant one that fits it."""
        data = self.bias.data if self.bias and is_integer(self.bias.dtype) else None
        if data is None:
            return None
        is_vector = data.size == max(data.shape, default=1)
        return data.ravel() if is_vector and data.size == len(self.weights.codes) else None


def stored_codes(graph: Graph, tensor: Tensor) -> Tensor | None:
    """Return the integer constant that a tensor is or is dequantized from, or else None."""
    stored = tensor if is_integer(tensor.dtype) else before_conversion(graph, tensor) or tensor
    usable = stored.data is not None and stored.data.size and is_integer(stored.dtype)
    return stored if usable and not stored.needs_decoding else None


def weight_axes(graph: Graph, node: Node, definition: OpDef) -> dict[int, int]:
    """Return {input position of a tensor of weights: its axis of output channels} for a node."""
    attrs = definition.complete_attrs(node.attrs)
    if node.op in _MATRIX_PRODUCTS:  # a single constant matrix on the right serves as weights
        is_matrix = len(graph.tensors[node.inputs[1]].shape or ()) == 2
        return {1: 0 if attrs.get("transpose_b") else 1} if is_matrix else {}
    axes = {p: definition.input_at(p).channel_axis for p in definition.positions(node, "weights")}
    return {p: axis(attrs) if callable(axis) else axis or 0 for p, axis in axes.items()}


def scales_run_along(tensor: Tensor, axis: int) -> bool:
    """Tell whether a tensor's scales, if it has several, run along `axis`."""
    params = tensor.quant
    rank = len(tensor.shape or ())
    return params is None or params.axis is None or not rank or (params.axis - axis) % rank == 0


def all_weights(graph: Graph) -> Iterator[Weights]:
    """Yield all integer weights, also those of layers that compute in float."""
    for node, definition in defined_nodes(graph):
        yield from weights_of(graph, node, definition)


def weights_of(graph: Graph, node: Node, definition: OpDef) -> Iterator[Weights]:
    """Yield those of a node's weights that are constant integers with usable parameters."""
    for position, axis in weight_axes(graph, node, definition).items():
        tensor = stored_codes(graph, graph.tensors[node.inputs[position]])
        if tensor is None or tensor.data is None or not scales_run_along(tensor, axis):
            continue
        if tensor.data.ndim < 2 or not -tensor.data.ndim <= axis < tensor.data.ndim:
            continue
        codes = np.moveaxis(tensor.data, axis, 0)
        if node.attrs.get("layout") == "NCHW" and codes.ndim > 2:
            codes = np.moveaxis(codes, 1, -1)
        zero_points = _zero_points(graph, node, definition, position, tensor)
        if zero_points is not None and zero_points.size in (1, len(codes)):
            yield Weights(node, tensor, codes.reshape(len(codes), -1), zero_points)


def integer_layers(graph: Graph) -> Iterator[IntegerLayer]:
    """Yield the nodes that multiply one integer input by one tensor of constant integer weights."""
    for node, definition in defined_nodes(graph):
        data = definition.positions(node, "data")
        if len(weight_axes(graph, node, definition)) != 1 or not data:
            continue
        x = graph.tensors[node.inputs[data[0]]]
        if not is_integer(x.dtype) or runs_in_float(graph, node):
            continue
        low, high = code_range(x.type_name)
        zeros = _zero_points(graph, node, definition, data[0], x)
        # A zero point that is unknown, or computed at run time, may be any code.
        least, most = (low, high) if zeros is None else (int(zeros.min()), int(zeros.max()))
        bias = next(iter(inputs_by_role(node, graph.tensors).bias), None)
        for weights in weights_of(graph, node, definition):
            yield IntegerLayer(node, x, (low - most, high - least), weights, bias)


def _zero_points(
    graph: Graph, node: Node, definition: OpDef, position: int, tensor: Tensor
) -> Array | None:
    """Return the zero points of a node's input, or None if they are computed or invalid.

    Most ops find them in the tensor's parameters. `conv_integer` and `matmul_integer` take them as
    further inputs, such as `x_zero_point` for `x`.
    """
    wanted = f"{definition.input_at(position).name}_zero_point"
    names = [each.name for each in definition.inputs]
    if wanted not in names:
        params = valid_params(tensor)
        return params.zero_points() if params else None
    if not (given := dict(zip(names, node.inputs, strict=False)).get(wanted)):
        return np.zeros(1, np.int64)
    stored = stored_codes(graph, graph.tensors[given])
    return None if stored is None else np.asarray(stored.data, np.int64)
