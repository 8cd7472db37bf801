"""Find the dense layers that an exporter wrote as plain matrix products."""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.lookups import is_float


@rule("matmul-to-dense", guarantee="equal-over-reals", ops=["matmul"])
def matmul_to_dense(graph: GraphView, node: Node) -> Decision | None:
    """Turn a product with a constant float matrix into a dense layer, which has weights and a bias.

    A product of two computed tensors, or with a stack of matrices, stays as it is.
    """
    x, matrix = (graph.tensors[name] for name in node.inputs)
    if matrix.data is None or not is_float(matrix):
        return None
    if node.attrs.get("transpose_a") or x.data is not None:
        return None
    check = Check("the number of its constant's axes", matrix.data.ndim, "==", 2)
    by_unit = matrix.data if node.attrs.get("transpose_b") else matrix.data.T
    weights = Tensor(graph.fresh_name("c"), data=by_unit.copy())
    attrs = {} if len(x.shape or ()) == 2 else {"keep_dims": True}
    inputs = (x.name, weights.name)
    dense = replace(node, op="fully_connected", inputs=inputs, attrs=attrs, origin={})
    return Decision(node, "make it a dense layer", (check,), Patch((dense,), (weights,)))
