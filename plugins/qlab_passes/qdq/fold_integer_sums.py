"""Find the layer in an integer product whose sums are scaled to floats."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qlab import Array, Decision, GraphView, Node, PatchBuilder, QuantParams, Tensor, rule
from qlab_passes.qdq import examples
from qlab_passes.shared.checks import either
from qlab_passes.shared.kernel_checks import integer_kernel
from qlab_passes.shared.lookups import writer_of
from qlab_passes.transformers.patterns import keeps_rank, other_input, read_by


class _Input(NamedTuple):
    """What a layer is to read, and the scale of each output channel's weights."""

    name: str
    weight_scales: Array


@rule(
    "fold-integer-sums",
    guarantee="equal-over-reals",
    ops=["matmul_integer", "conv_integer"],
    example=examples.fold_integer_sums,
)
def fold_integer_sums(graph: GraphView, node: Node) -> Decision | None:
    """Make one layer of the nodes with which an ONNX file multiplies codes and gives floats.

        codes -> matmul_integer -> cast -> mul by s_x * s_w      becomes      fully_connected

    If a `dynamic_quantize` gives the codes, the layer takes the floats before it, and is a
    dynamic-range layer. It declines if the factor is not s_x times a constant for each channel, or
    if the runtime has no kernel for the layer. Computed weights are left alone, and so is a factor
    that adds axes.
    """
    inputs = [graph.tensors.get(name) for name in graph.ops[node.op].complete(node).inputs]
    _, weights, _, zero_point = inputs
    cast = read_by(graph, node.outputs[0], "cast")
    mul = cast and read_by(graph, cast.outputs[0], "mul")
    if not (cast and mul and weights) or weights.data is None or node.attrs.get("transpose_a"):
        return None
    is_dense = node.op == "matmul_integer"
    if (is_dense and weights.data.ndim != 2) or (zero_point and zero_point.data is None):
        return None
    if not keeps_rank(graph, node.outputs[0], mul):
        return None
    axes_behind = 0 if is_dense else weights.data.ndim - 2  # behind the output's channels
    x = _input_of(graph, node, other_input(graph, mul, cast.outputs[0]), axes_behind)
    action = "make one layer of it and its scaling"
    is_scaled = either("its sums' factor", x, "s_x times a scale for each channel", "another")
    if x is None:
        return Decision(node, action, (is_scaled,))

    b, axis = PatchBuilder(graph), int(is_dense and not node.attrs.get("transpose_b"))
    zeros = zero_point.data.ravel() if zero_point and zero_point.data is not None else 0
    codes = b.constant(weights.data, quant=QuantParams(x.weight_scales, zeros, axis))
    attrs = {"keep_dims": True, "transposed": bool(axis)} if is_dense else node.attrs
    op = "fully_connected" if is_dense else "conv2d"
    patch = b.replace(mul, b.op(op, x.name, codes, dtype="float32", **attrs))
    layer = replace(patch.nodes[0], name=node.name)
    removed = tuple(name for name in patch.remove if name != node.name)
    checks = (is_scaled, integer_kernel(graph, layer, patch.tensors))
    return Decision(node, action, checks, replace(patch, nodes=(layer,), remove=removed))


def _input_of(graph: GraphView, product: Node, factor: Tensor, axes_behind: int) -> _Input | None:
    """Split the sums' factor into the input's scale and the weights', or return None."""
    codes, _, zero_point, *_ = (*product.inputs, "")
    if quantizer := writer_of(graph, codes, "dynamic_quantize"):
        _, scale, own_zero_point = quantizer.outputs
        mul = writer_of(graph, factor.name, "mul")
        if mul is None or scale not in mul.inputs or zero_point != own_zero_point:
            return None
        name, scales = quantizer.inputs[0], other_input(graph, mul, scale).data
    else:
        params = graph.tensors[codes].quant
        stored = graph.tensors[zero_point].data if zero_point else 0
        if params is None or params.per_channel or not np.all(stored == params.zero_point):
            return None
        name, scales = codes, None if factor.data is None else factor.data / params.scales()
    if scales is None or scales.size not in (1, *scales.shape[-1 - axes_behind :][:1]):
        return None
    is_per_channel = scales.size == 1 or scales.ndim > axes_behind
    return _Input(name, scales.ravel()) if is_per_channel else None
