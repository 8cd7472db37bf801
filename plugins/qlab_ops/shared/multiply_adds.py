"""How many multiply-adds each kind of layer takes, for `OpDef.multiply_adds`.

Each rule gets the node, its output and its inputs, and works in either layout. A product with a
padded zero counts like any other. Adding the bias does not count.
"""

import math

from qlab import Node, Operand


def _size(operand: Operand) -> int:
    return math.prod(operand.shape)


def of_conv(node: Node, y: Operand, x: Operand, weights: Operand, *_: Operand | None) -> int:
    """Each output value takes one whole filter, which is only as deep as its group."""
    return _size(y) * math.prod(weights.shape[1:])


def of_depthwise(node: Node, y: Operand, x: Operand, weights: Operand, *_: Operand | None) -> int:
    """Each output value takes one window of one channel."""
    window = weights.shape[1:3] if node.attrs["layout"] == "NHWC" else weights.shape[2:]
    return _size(y) * math.prod(window)


def of_transposed_conv(
    node: Node, y: Operand, shape: Operand | None, weights: Operand, x: Operand, *_: Operand | None
) -> int:
    """Each input value paints one window in every output channel."""
    painted = weights.shape[:3] if node.attrs["layout"] == "NHWC" else weights.shape[1:]
    return _size(x) * math.prod(painted)


def of_dense(node: Node, y: Operand, x: Operand, weights: Operand, *_: Operand | None) -> int:
    """Each output value takes one row of the input."""
    return _size(y) * weights.shape[0 if node.attrs["transposed"] else 1]


def of_matmul(node: Node, y: Operand, a: Operand, *_: Operand | None) -> int:
    """Each output value takes one row of a, whether or not b is a constant."""
    return _size(y) * a.shape[-2 if node.attrs["transpose_a"] else -1]


def of_lstm(node: Node, y: Operand, x: Operand, *others: Operand | None) -> int:
    """Each step of each sequence goes through every matrix of weights once."""
    matrices = (each for each in others if each and each.rank == 2 and not each.is_state)
    return math.prod(x.shape[:2]) * sum(map(_size, matrices))
