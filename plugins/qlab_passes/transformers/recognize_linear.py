"""Find the linear layers that work on every token of a sequence."""

from collections.abc import Collection
from dataclasses import replace

from qlab import Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.shared.lookups import fused_activation, is_float
from qlab_passes.transformers import examples
from qlab_passes.transformers.patterns import is_along_last_axes, other_input, with_skipped


@rule(
    "recognize-linear",
    guarantee="equal-over-reals",
    ops=["matmul"],
    setup=with_skipped,
    example=examples.recognize_linear,
)
def recognize_linear(graph: GraphView, node: Node, *, skipped: Collection[str]) -> Decision | None:
    """Make one dense layer of a product with a constant matrix, and of the bias that follows.

        add(matmul(x, W), b)      becomes      fully_connected(x, W.T, b, keep_dims=True)

    Exporters write a linear layer so if x has over two axes. As an op of its own, the `add` would
    get an 8-bit bias and round a second time. It stays if b is not one value for each output
    channel, or if something else reads the product. The pass never declines. A matrix x, and one
    of unknown rank, is left to `matmul-to-dense`.
    """
    x, matrix, product = (graph.tensors[name] for name in (*node.inputs, *node.outputs))
    if matrix.data is None or matrix.data.ndim != 2 or not is_float(matrix):
        return None
    if node.attrs.get("transpose_a") or x.data is not None or len(product.shape or ()) < 3:
        return None
    row_per_output = matrix.data if node.attrs.get("transpose_b") else matrix.data.T
    weights = Tensor(graph.fresh_name("c"), data=row_per_output.copy())
    inputs, attrs = (x.name, weights.name), {"keep_dims": True}
    dense = replace(node, op="fully_connected", inputs=inputs, attrs=attrs, origin={})
    known = [weights]
    if x.shape and x.shape[-1] is None:  # behind a computed reshape, only the weights tell
        known.append(replace(x, shape=(*x.shape[:-1], row_per_output.shape[1])))
    add = _bias_add(graph, product)
    if add is None or add.name in skipped:
        return Decision(node, "make it a dense layer", (), Patch((dense,), tuple(known)))

    stored = other_input(graph, add, product.name).data
    assert stored is not None
    bias = Tensor(graph.fresh_name("c"), data=stored.ravel())
    dense = replace(dense, inputs=(*inputs, bias.name), outputs=add.outputs)
    dense = dense.with_attrs(activation=fused_activation(add))
    patch = Patch((dense,), (*known, bias), (add.name,))
    return Decision(node, f"make it a dense layer, with {add} as its bias", (), patch)


def _bias_add(graph: GraphView, product: Tensor) -> Node | None:
    """Return the `add` of a constant for each channel, if nothing else needs the product."""
    readers = graph.readers(product.name)
    if len(readers) != 1 or readers[0].op != "add" or graph.is_output(product.name):
        return None
    is_bias = is_along_last_axes(other_input(graph, readers[0], product.name), product)
    return readers[0] if is_bias else None
