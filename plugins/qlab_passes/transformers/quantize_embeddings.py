"""Store an embedding table as codes. In a small transformer it is half of all the weights."""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, QuantParams, Tensor, rule
from qlab_passes.shared.checks import all_passed
from qlab_passes.shared.kernel_checks import integer_kernel
from qlab_passes.shared.lookups import is_float, is_kept_exact
from qlab_passes.shared.weights import weight_codes, weight_parameters
from qlab_passes.transformers import examples


@rule(
    "quantize-embeddings", guarantee="lossy", ops=["gather"], example=examples.quantize_embeddings
)
def quantize_embeddings(
    graph: GraphView, node: Node, *, per_channel: bool = True
) -> Decision | None:
    """Look the rows of a float table up as int8 codes, and dequantize only those rows.

        gather(table, ids)      becomes      dequantize(gather(codes, ids))

    Each column has a symmetric scale, or all share one without `per_channel`. It declines a table
    with a value that is not finite. One of sizes, ids or sentinels is left alone.
    """
    table, rows = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
    if table.data is None or table.data.ndim != 2 or not is_float(table) or not table.data.size:
        return None
    if node.attrs.get("axis", 0) not in (0, -2) or rows.shape is None or is_kept_exact(rows):
        return None
    action = "store its table as int8 codes"
    checks = (Check("its largest value", float(np.abs(table.data).max()), "<", np.inf),)
    if not all_passed(checks):
        return Decision(node, action, checks)

    params = weight_parameters(table.data, 1 if per_channel else None, 8, np.zeros(1))
    codes = weight_codes(graph.fresh_name("c"), table.data, params, "int8")
    along_last_axis = QuantParams(params.scale, axis=len(rows.shape) - 1)
    picked = Tensor(graph.fresh_name("q"), codes.dtype, rows.symbolic_shape, along_last_axis)  # type: ignore[arg-type]
    gather = replace(node, inputs=(codes.name, node.inputs[1]), outputs=(picked.name,), origin={})
    restore = Node(graph.fresh_name("dequantize_"), "dequantize", (picked.name,), (rows.name,))
    kernel = integer_kernel(graph, restore, (picked,))
    patch = Patch((gather, restore), (codes, picked))
    return Decision(node, f"{action}, with {params}", (*checks, kernel), patch)
