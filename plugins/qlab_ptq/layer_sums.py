"""Running one node of a float graph by itself, perhaps with other weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qlab import ABSENT, Array, Graph, Node, Tensor, current_registry, cut_out, prepare

Values = Mapping[str, Sequence[Array]]
"""Each tensor's value in each batch."""


def run_node(
    node: Node, tensors: Mapping[str, Tensor], values: Values, count: int
) -> Iterator[tuple[Array, ...]]:
    """Give a node's outputs for each of `count` batches."""
    own = {name: _as_it_is_now(tensors[name]) for name in (*node.present_inputs, *node.outputs)}
    own |= {name: replace(own[name], data=None) for name in node.present_inputs if name in values}
    runner = prepare(cut_out(node, own))
    fed = runner.graph.inputs
    return (runner({name: values[name][i] for name in fed}).outputs for i in range(count))


def _as_it_is_now(tensor: Tensor) -> Tensor:
    """Hide the parameters that a float tensor's codes will have, which are not for a kernel yet."""
    return tensor if tensor.is_quantized else replace(tensor, quant=None)


@dataclass(frozen=True)
class Sums:
    """A layer without its bias and its activation. Its weights are a matrix, a row per channel."""

    node: Node
    tensors: Mapping[str, Tensor]
    weights: Tensor
    axis: int

    @classmethod
    def of(cls, graph: Graph, node: Node, weights: Tensor) -> "Sums":
        """Cut a layer out of its graph."""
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
        depth = weights[self._channels_at] if self.node.op == "conv2d" else 1
        return (x[self._channels_at] or 1) // (depth or 1)

    @property
    def _channels_at(self) -> int:
        return 1 if self.node.attrs.get("layout") == "NCHW" else -1

    @property
    def _channel_shape(self) -> list[int]:
        return [
            size or 0 for axis, size in enumerate(self.weights.shape or ()) if axis != self.axis
        ]

    def as_matrix(self, weights: Array) -> Array:
        """Give weights as a matrix."""
        return np.moveaxis(weights, self.axis, 0).reshape(weights.shape[self.axis], -1)

    def as_stored(self, matrix: Array) -> Array:
        """Give a matrix in the weights' own layout. It may have more rows than they have."""
        sizes = self._channel_shape
        return np.moveaxis(matrix.reshape(len(matrix), *sizes), 0, self.axis).astype(np.float32)

    def __call__(self, matrix: Array, values: Values, count: int) -> Iterator[Array]:
        """Give each batch's sums, with a row for each place and a column for each channel."""
        weights = Tensor(self.weights.name, data=self.as_stored(matrix))
        for (sums,) in run_node(self.node, {**self.tensors, weights.name: weights}, values, count):
            yield np.moveaxis(sums, self._channels_at, -1).reshape(-1, len(matrix))

    def input_rows(self, values: Values, count: int) -> Iterator[Array]:
        """Give the inputs that meet each weight, as (group, place, input), for each batch.

        The op itself gathers them: a channel with a single weight of 1 passes that input on.
        """
        size = math.prod(self._channel_shape)
        for rows in self(np.tile(np.eye(size), (self.groups, 1)), values, count):
            yield rows.reshape(len(rows), self.groups, size).swapaxes(0, 1)
