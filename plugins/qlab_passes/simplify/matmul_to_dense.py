"""Find the dense layers that an exporter wrote as plain matrix products."""

import math
from dataclasses import replace

import numpy as np

from qlab import Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.shared.checks import either
from qlab_passes.shared.lookups import is_float
from qlab_passes.simplify import examples

_ACTION = "make it a dense layer"


@rule(
    "matmul-to-dense",
    guarantee="equal-over-reals",
    ops=["matmul"],
    example=examples.matmul_to_dense,
)
def matmul_to_dense(graph: GraphView, node: Node) -> Decision | None:
    """Turn a product with a constant float matrix into a dense layer, which has weights and a bias.

        matmul(x, W)      becomes      fully_connected(x, weights=W.T)

    ONNX's dense layer takes and gives a matrix. So if x has more axes, one reshape merges the
    leading ones and another restores them. It declines if the output's rank is unknown.
    A product of two computed tensors, or with a batch of matrices, is left alone.
    """
    x, matrix, output = (graph.tensors[name] for name in (*node.inputs, *node.outputs))
    if matrix.data is None or matrix.data.ndim != 2 or not is_float(matrix):
        return None
    if node.attrs.get("transpose_a") or x.data is not None:
        return None
    sizes = [-1 if size is None else size for size in output.shape or (None, None)]
    checks = (either("its output's rank", output.shape is not None, "known", "unknown"),)
    row_per_output = matrix.data if node.attrs.get("transpose_b") else matrix.data.T
    weights = Tensor(graph.fresh_name("c"), data=row_per_output.copy())
    dense = replace(node, op="fully_connected", inputs=(x.name, weights.name), attrs={}, origin={})
    if len(sizes) == 2:
        return Decision(node, _ACTION, checks, Patch((dense,), (weights,)))

    units, depth = row_per_output.shape
    count = None if -1 in sizes else math.prod(sizes[:-1])
    rows = Tensor(graph.fresh_name("t"), x.dtype, (count, depth))
    products = Tensor(graph.fresh_name("t"), output.dtype, (count, units))
    restore = Patch((_reshape(graph, products, output, sizes),))
    if sizes.count(-1) > 1:
        restore = _reshape_as(graph, products, output, like=x)
    nodes = (
        _reshape(graph, x, rows, [-1, depth]),
        replace(dense, inputs=(rows.name, weights.name), outputs=(products.name,)),
        *restore.nodes,
    )
    return Decision(
        node, _ACTION, checks, Patch(nodes, (weights, rows, products, *restore.tensors))
    )


def _reshape(graph: GraphView, source: Tensor, target: Tensor, sizes: list[int]) -> Node:
    name = graph.fresh_name("reshape_")
    return Node(name, "reshape", (source.name,), (target.name,), {"new_shape": tuple(sizes)})


def _reshape_as(graph: GraphView, source: Tensor, target: Tensor, like: Tensor) -> Patch:
    """Return nodes that reshape `source` to (*like.shape[:-1], -1), measuring `like` at run time.

    A constant shape will not do where several sizes are unknown, since it can hold only one -1.
    """
    rank = len(target.shape or ())
    whole, leading, sizes = (
        Tensor(graph.fresh_name("t"), np.dtype(np.int32), (length,))
        for length in (rank, rank - 1, rank)
    )
    start, end, step, rest = constants = [
        Tensor(graph.fresh_name("c"), data=np.array([value], np.int32)) for value in (0, -1, 1, -1)
    ]

    def node(op: str, inputs: list[Tensor], output: Tensor, **attrs: int) -> Node:
        names = tuple(tensor.name for tensor in inputs)
        return Node(graph.fresh_name(f"{op}_"), op, names, (output.name,), attrs)

    nodes = (
        node("shape", [like], whole),
        node("strided_slice", [whole, start, end, step], leading),
        node("concat", [leading, rest], sizes, axis=0),
        node("reshape", [source, sizes], target),
    )
    return Patch(nodes, (whole, leading, sizes, *constants))
