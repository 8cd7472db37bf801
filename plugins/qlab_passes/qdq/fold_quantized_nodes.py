"""Turn dequantize, op, quantize into one integer op, as a runtime does with a QDQ model."""

from dataclasses import replace

import numpy as np

from qlab import (
    Check,
    Decision,
    GraphView,
    Method,
    Node,
    Patch,
    Tensor,
    current_registry,
    rule,
)
from qlab.quant import bias_params, code_range, dequantize
from qlab_passes.qdq import examples
from qlab_passes.shared.checks import (
    all_passed,
    constant,
    either,
    failures,
    same_codes,
    valid_quantization,
)
from qlab_passes.shared.kernel_checks import integer_kernel
from qlab_passes.shared.lookups import as_activation, fused_activation, is_float, writer_of


@rule("fold-quantized-nodes", guarantee="equal-over-reals", example=examples.fold_quantized_nodes)
def fold_quantized_nodes(
    graph: GraphView, node: Node, *, like_session: bool = False
) -> Decision | None:
    """Turn a float op between `dequantize` and `quantize` nodes into one integer op.

        q_x -> dequantize -> conv2d -> relu -> quantize -> q_y
        becomes      q_x -> conv2d(activation="relu") -> q_y

    A ReLU or a clip on the way becomes the fused activation. A bias is quantized with the scale
    s_x * s_w, which moves it by at most half of that small step. It declines if:

    - an input or the weights do not come from a `dequantize`;
    - anything but one `quantize` reads the result;
    - a scale or a zero point is invalid;
    - the op cannot rescale, as a max pool cannot, and its input and output parameters differ;
    - the bias is computed, or quantizing it moves the output by over half a code;
    - the runtime has no integer kernel for it;
    - `like_session` is set, and a session of the runtime would leave it in float. ONNX Runtime
      does so beside int8 codes that have several readers.
    """
    definition = graph.ops.get(node.op)
    if definition is None or definition.converts or len(node.outputs) != 1:
        return None
    if not (definition.rounds or definition.keeps_quantization):
        return None
    data, weights = (definition.positions(node, role) for role in ("data", "weights"))
    sources = {i: writer_of(graph, node.inputs[i], "dequantize") for i in data + weights}
    if not (any(sources.values()) and is_float(graph.tensors[node.outputs[0]])):
        return None

    action = "fold it into an integer op"
    floats = sum(source is None for source in sources.values())
    followers, activation = _followers(graph, node, fuses="activation" in definition.attrs)
    ending = followers[-1].op if followers else "something else as well, or nothing"
    checks = [
        Check("the number of its inputs with no codes", floats, "==", 0),
        Check("what reads its result", ending, "==", "quantize"),
    ]
    if not all_passed(checks):
        return Decision(node, action, tuple(checks))

    inputs = {i: graph.tensors[name] for i, name in enumerate(node.inputs) if name}
    inputs |= {i: graph.tensors[source.inputs[0]] for i, source in sources.items() if source}
    output = graph.tensors[followers[-1].outputs[0]]
    quantized = [tensor for tensor in (*inputs.values(), output) if tensor.quant]
    if unmet := failures(
        *(valid_quantization(f"the quantization of {t.name}", t) for t in quantized)
    ):
        return Decision(node, action, tuple(unmet))
    if definition.ties_quantization and not _rescales_anyway(graph, node):
        checks += [same_codes(inputs[i], output) for i in data]
    fuses = current_registry().arithmetics[graph.arithmetic].fuses
    if like_session and fuses and definition.rounds:
        is_fused = fuses(graph, node, [*(inputs[i] for i in data), output])
        checks.append(either("in a session of the runtime, it", is_fused, "fused", "left in float"))
    added = []
    for i in definition.positions(node, "bias"):
        bias, check = _rescaled_bias(graph, inputs[i], inputs[data[0]], inputs[weights[0]], output)
        checks.append(check)
        if bias:
            added.append(bias)
            inputs[i] = bias

    names = tuple(inputs[i].name if name else name for i, name in enumerate(node.inputs))
    integer = replace(node, inputs=names, outputs=(output.name,))
    if activation:
        integer = integer.with_attrs(activation=activation)
        action += f", with a fused {activation}"
    if all_passed(checks):
        checks.append(integer_kernel(graph, integer, added))
    patch = Patch((integer,), tuple(added), tuple(follower.name for follower in followers))
    return Decision(node, action, tuple(checks), patch)


def _rescales_anyway(graph: GraphView, node: Node) -> bool:
    """Tell whether the runtime computes this op in float, and so can change its parameters."""
    rounding = current_registry().arithmetics[graph.arithmetic].rounding(node.op, "int8")
    return rounding is not None and rounding.method == Method.VIA_FLOAT


def _next_node(graph: GraphView, node: Node) -> Node | None:
    """Return the node that reads this one's result, if nothing else needs that."""
    readers = graph.readers(node.outputs[0])
    return readers[0] if len(readers) == 1 and not graph.is_output(node.outputs[0]) else None


def _followers(graph: GraphView, node: Node, *, fuses: bool) -> tuple[list[Node], str | None]:
    """Return the nodes that folding would absorb, and the name of the activation among them.

    That is the next node, or the next two if the op `fuses` activations and the first is one.
    The caller checks that the last is a `quantize`.
    """
    if (first := _next_node(graph, node)) is None:
        return [], None
    has_room = fuses and fused_activation(node) == "none"
    activation = as_activation(graph, first) if has_room else None
    if activation and (second := _next_node(graph, first)):
        return [first, second], activation
    return [first], None


@np.errstate(all="ignore")  # an invalid scale fails the check
def _rescaled_bias(
    graph: GraphView, bias: Tensor, x: Tensor, weights: Tensor, output: Tensor
) -> tuple[Tensor | None, Check]:
    """Return the bias as int32 codes of the scale s_x * s_w, and a check that it moves little.

    If the bias is computed or that scale is unknown, return None and the check that failed.
    """
    source = writer_of(graph, bias.name, "dequantize")
    stored = graph.tensors[source.inputs[0]] if source else bias
    has_scale = x.quant and weights.quant and output.quant and not x.quant.per_channel
    if unmet := failures(
        constant("its bias", stored),
        either("the scale for its bias", has_scale, "known", "unknown"),
    ):
        return None, unmet[0]
    assert x.quant and weights.quant and output.quant and stored.data is not None  # noqa: PT018
    reals = stored.data
    if source and stored.quant:
        reals = dequantize(reals, stored.quant, np.float64)
    params = bias_params(x.quant, weights.quant)
    steps = np.nan_to_num(reals.ravel() / np.asarray(params.scale))
    # A bias too large for the accumulator is clipped here, and then fails the check.
    # One that the file holds as int32 is fused by a runtime as it is, even if the sum then wraps.
    low, high = code_range("int32") if stored.type_name == "int32" else (-(2**30), 2**30)
    codes = np.clip(np.rint(steps), low, high)
    moved = np.abs(codes * params.scale - reals.ravel()).max(initial=0) / np.min(output.quant.scale)
    check = Check("its bias's move, in output codes", float(moved), "<=", 0.5)
    return Tensor(graph.fresh_name("c"), quant=params, data=codes.astype(np.int32)), check
