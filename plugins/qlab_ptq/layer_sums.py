"""Run one layer of a float model alone, with other weights, to see its sums of products."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qlab import (
    ABSENT,
    Array,
    Error,
    Graph,
    Node,
    Tensor,
    current_registry,
    cut_out,
    inputs_by_role,
    prepare,
)

Values = Mapping[str, Sequence[Array]]
"""Each tensor's value in each batch."""


def run_node(
    node: Node, tensors: Mapping[str, Tensor], values: Values, batches: int
) -> Iterator[tuple[Array, ...]]:
    """Run a node alone on the `values` of its inputs, and yield its outputs for each batch."""
    own = {
        name: _without_planned_params(tensors[name])
        for name in (*node.present_inputs, *node.outputs)
    }
    own |= {name: replace(own[name], data=None) for name in node.present_inputs if name in values}
    runner = prepare(cut_out(node, own))
    inputs = runner.graph.inputs
    return (runner({name: values[name][i] for name in inputs}).outputs for i in range(batches))


def _without_planned_params(tensor: Tensor) -> Tensor:
    """Drop the scale that was chosen for a tensor which is still float, so it runs as float."""
    return tensor if tensor.is_quantized else replace(tensor, quant=None)


@dataclass(frozen=True)
class LayerSums:
    """A layer without its bias and its activation: calling it computes sum(x * w) for any weights.

    Whatever the op and its layout, weights are passed as a matrix with a row per output channel.
    `axis` is the axis of output channels in the stored weights.
    """

    node: Node
    tensors: Mapping[str, Tensor]
    weights: Tensor
    axis: int

    @classmethod
    def of(cls, graph: Graph, node: Node, weights: Tensor) -> "LayerSums":
        """Make the sums of a layer of `graph`."""
        op = current_registry().ops[node.op]
        biases = op.positions(node, "bias")
        inputs = tuple(ABSENT if i in biases else name for i, name in enumerate(node.inputs))
        bare = replace(node, inputs=inputs)
        bare = bare.with_attrs(activation="none") if "activation" in op.attrs else bare
        tensors = {name: graph.tensors[name] for name in bare.present_inputs}
        tensors |= {name: Tensor(name) for name in node.outputs}
        return cls(bare, tensors, weights, op.channel_axis(node) % len(weights.shape or ()))

    @property
    def groups(self) -> int:
        """The number of groups of channels, each of which sees other inputs."""
        if self.node.op not in ("conv2d", "depthwise_conv2d"):
            return 1
        x, weights = (self.tensors[name].shape or () for name in self.node.inputs[:2])
        depth = weights[self._data_channel_axis] if self.node.op == "conv2d" else 1
        return (x[self._data_channel_axis] or 1) // (depth or 1)

    @property
    def data_name(self) -> str:
        """The name of the tensor that the weights multiply."""
        return inputs_by_role(self.node, self.tensors).data[0].name

    @property
    def _data_channel_axis(self) -> int:
        return 1 if self.node.attrs.get("layout") == "NCHW" else -1

    @property
    def _shape_of_one_channel(self) -> list[int]:
        return [
            size or 0 for axis, size in enumerate(self.weights.shape or ()) if axis != self.axis
        ]

    def as_matrix(self, weights: Array) -> Array:
        """Return stored weights as a matrix, with a row for each output channel."""
        return np.moveaxis(weights, self.axis, 0).reshape(weights.shape[self.axis], -1)

    def as_stored(self, matrix: Array) -> Array:
        """Undo `as_matrix`. The matrix may have more rows than the layer has channels."""
        sizes = self._shape_of_one_channel
        return np.moveaxis(matrix.reshape(len(matrix), *sizes), 0, self.axis).astype(np.float32)

    def __call__(self, matrix: Array, values: Values, batches: int) -> Iterator[Array]:
        """Run the layer with the weights `matrix`, and yield each batch's sums.

        They have a column for each channel, and a row for each position: a pixel of a sample.
        """
        weights = Tensor(self.weights.name, data=self.as_stored(matrix))
        for (sums,) in run_node(
            self.node, {**self.tensors, weights.name: weights}, values, batches
        ):
            yield np.moveaxis(sums, self._data_channel_axis, -1).reshape(-1, len(matrix))

    def input_rows(self, values: Values, batches: int) -> Iterator[Array]:
        """Yield the inputs that the weights multiply, as (group, position, input) for each batch.

        For a convolution these are its windows, flattened. Running the layer with the identity
        for weights gathers them: a channel with a single weight of 1 copies that input.
        """
        size = math.prod(self._shape_of_one_channel)
        if self.node.op == "fully_connected" and self.data_name in values:
            yield from (x.reshape(1, -1, size) for x in values[self.data_name][:batches])
            return
        for rows in self(np.tile(np.eye(size), (self.groups, 1)), values, batches):
            yield rows.reshape(len(rows), self.groups, size).swapaxes(0, 1)

    def by_group(self, sums: Array) -> Array:
        """Turn (position, channel) into (group, position, channel within the group)."""
        return sums.reshape(len(sums), self.groups, -1).swapaxes(0, 1)

    def is_sum_of_products(self, values: Values) -> bool:
        """Tell whether the layer computes `input_rows` times its weights. A plugin's op may not."""
        if self.node.op == "fully_connected" and self.data_name in values:
            return True
        matrix = self.as_matrix(np.asarray(self.weights.data))
        try:
            rows, sums = next(self.input_rows(values, 1)), next(self(matrix, values, 1))
        except Error:
            return False
        found = rows @ matrix.reshape(self.groups, -1, matrix.shape[1]).swapaxes(1, 2)
        wanted, slack = self.by_group(sums), 1e-3 * np.abs(sums).max(initial=0)
        return found.shape == wanted.shape and np.allclose(found, wanted, rtol=0, atol=slack)
