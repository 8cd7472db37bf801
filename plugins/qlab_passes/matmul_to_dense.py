"""Find the dense layers that an exporter wrote as plain matrix products."""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.edits import is_float


@rule("matmul-to-dense", guarantee="equal-over-reals", ops=["matmul"])
def matmul_to_dense(graph: GraphView, node: Node) -> Decision | None:
    """Turn a product with a constant float matrix into a dense layer, which has weights and a bias.

    A dense layer gives a matrix, so a reshape restores any further axes.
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
    patch = Patch((dense,), (weights,))
    if len(sizes) != 2:
        rows = Tensor(graph.fresh_name("t"), output.dtype, (None, len(by_unit)))
        restore = Node(graph.fresh_name("reshape_"), "reshape", (rows.name,), node.outputs)
        nodes = (replace(dense, outputs=(rows.name,)), restore.with_attrs(new_shape=sizes))
        patch = Patch(nodes, (weights, rows))
    return Decision(node, "make it a dense layer", checks, patch)
