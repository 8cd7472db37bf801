"""Find the dense layers that an exporter wrote as plain matrix products."""

import math
from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.lookups import is_float

_ACTION = "make it a dense layer"


@rule("matmul-to-dense", guarantee="equal-over-reals", ops=["matmul"])
def matmul_to_dense(graph: GraphView, node: Node) -> Decision | None:
    """Turn a product with a constant float matrix into a dense layer, which has weights and a bias.

    ONNX's dense layer takes and gives a matrix, so reshapes fold and restore any further axes.
    A product of two computed tensors, or with a stack of matrices, is left alone.
    """
    x, matrix, output = (graph.tensors[name] for name in (*node.inputs, *node.outputs))
    if matrix.data is None or matrix.data.ndim != 2 or not is_float(matrix):
        return None
    if node.attrs.get("transpose_a") or x.data is not None:
        return None
    sizes = [-1 if size is None else size for size in output.shape or (None, None)]
    checks = (Check("the number of its output's unknown sizes", sizes.count(-1), "<=", 1),)
    by_unit = matrix.data if node.attrs.get("transpose_b") else matrix.data.T
    weights = Tensor(graph.fresh_name("c"), data=by_unit.copy())
    dense = replace(node, op="fully_connected", inputs=(x.name, weights.name), attrs={}, origin={})
    if len(sizes) == 2:
        return Decision(node, _ACTION, checks, Patch((dense,), (weights,)))

    units, depth = by_unit.shape
    count = None if -1 in sizes else math.prod(sizes[:-1])
    rows = Tensor(graph.fresh_name("t"), x.dtype, (count, depth))
    products = Tensor(graph.fresh_name("t"), output.dtype, (count, units))
    nodes = (
        _reshape(graph, x, rows, [-1, depth]),
        replace(dense, inputs=(rows.name, weights.name), outputs=(products.name,)),
        _reshape(graph, products, output, sizes),
    )
    return Decision(node, _ACTION, checks, Patch(nodes, (weights, rows, products)))


def _reshape(graph: GraphView, source: Tensor, target: Tensor, sizes: list[int]) -> Node:
    name = graph.fresh_name("reshape_")
    return Node(name, "reshape", (source.name,), (target.name,), {"new_shape": tuple(sizes)})
