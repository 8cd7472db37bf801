"""Turn dequantize, op, quantize into one integer op, as a runtime does with a QDQ model."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from qlab import (
    Check,
    Decision,
    GraphView,
    Node,
    Patch,
    QuantParams,
    Tensor,
    current_registry,
    rule,
)
from qlab.quant import ACTIVATION_BOUNDS, dequantize
from qlab_passes.edits import integer_kernel, is_float, same_codes, writer_of


@rule("fold-quantized-nodes", guarantee="equal-over-reals")
def fold_quantized_nodes(graph: GraphView, node: Node) -> Decision | None:
    """Fold a node that reads only dequantized tensors, and whose result is quantized again.

    A ReLU or a clip on the way becomes its fused activation. A bias is rescaled to the scale of the
    accumulator, which moves it by at most half of that small step.
    """
    definition = graph.ops.get(node.op)
    if definition is None or definition.converts or len(node.outputs) != 1:
        return None
    if not (definition.rounds or definition.keeps_quantization):
        return None
    inputs = {i: graph.tensors[name] for i, name in enumerate(node.inputs) if name}
    data, weights, biases = (
        definition.positions(node, role) for role in ("data", "weights", "bias")
    )
    sources = {i: writer_of(graph, inputs[i].name, "dequantize") for i in data + weights}
    if not (any(sources.values()) and is_float(graph.tensors[node.outputs[0]])):
        return None

    action, floats = (
        "fold it into an integer op",
        sum(source is None for source in sources.values()),
    )
    followers, activation = _followers(graph, node, fuses="activation" in definition.attrs)
    ending = followers[-1].op if followers else "something else as well, or nothing"
    checks = [
        Check("the number of its inputs with no codes", floats, "==", 0),
        Check("what reads its result", ending, "==", "quantize"),
    ]
    if not all(check.passed for check in checks):
        return Decision(node, action, tuple(checks))

    inputs |= {i: graph.tensors[source.inputs[0]] for i, source in sources.items() if source}
    output, added = graph.tensors[followers[-1].outputs[0]], []
    if fault := next(filter(None, (t.quant_fault for t in (*inputs.values(), output))), None):
        return Decision(node, action, (Check("a fault in its parameters", fault, "==", "absent"),))
    if definition.keeps_quantization and not (definition.rescales or _rescales_anyway(graph, node)):
        checks += [same_codes(inputs[i], output) for i in data]
    for position in biases:
        bias, check = _rescaled_bias(
            graph, inputs[position], inputs[data[0]], inputs[weights[0]], output
        )
        checks.append(check)
        if bias:
            added.append(bias)
            inputs[position] = bias
    names = tuple(inputs[i].name if name else name for i, name in enumerate(node.inputs))
    integer = replace(node, inputs=names, outputs=(output.name,))
    if activation:
        integer, action = (
            integer.with_attrs(activation=activation),
            f"{action}, with a fused {activation}",
        )
    if all(check.passed for check in checks):
        checks.append(integer_kernel(graph, integer, added))
    return Decision(
        node,
        action,
        tuple(checks),
        Patch((integer,), tuple(added), tuple(n.name for n in followers)),
    )


def _rescales_anyway(graph: GraphView, node: Node) -> bool:
    """A runtime that computes the op in float is free to give it other parameters."""
    rounding = current_registry().arithmetics[graph.arithmetic].rounding(node.op, "int8")
    return rounding is not None and rounding.method == "via float"


def _only_reader(graph: GraphView, node: Node) -> Node | None:
    readers = graph.readers(node.outputs[0])
    return readers[0] if len(readers) == 1 and not graph.is_output(node.outputs[0]) else None


def _followers(graph: GraphView, node: Node, *, fuses: bool) -> tuple[list[Node], str | None]:
    """Give the node after this one, or the two after it if the first can be fused."""
    if (first := _only_reader(graph, node)) is None:
        return [], None
    activation = (
        _as_activation(graph, first)
        if fuses and node.attrs.get("activation", "none") == "none"
        else None
    )
    if activation and (second := _only_reader(graph, first)):
        return [first, second], activation
    return [first], None


def _as_activation(graph: GraphView, node: Node) -> str | None:
    if node.op != "clip":
        return node.op if node.op in ACTIVATION_BOUNDS else None
    given = [
        graph.tensors[name].data if name else np.array(end)
        for name, end in zip_longest(node.inputs[1:], (-np.inf, np.inf), fillvalue="")
    ]
    bounds = tuple(None if end is None or end.size != 1 else end.item() for end in given)
    return next((name for name, known in ACTIVATION_BOUNDS.items() if known == bounds), None)


def _rescaled_bias(
    graph: GraphView, bias: Tensor, x: Tensor, weights: Tensor, output: Tensor
) -> tuple[Tensor | None, Check]:
    source = writer_of(graph, bias.name, "dequantize")
    stored = graph.tensors[source.inputs[0]] if source else bias
    if (
        stored.data is None
        or not (x.quant and weights.quant and output.quant)
        or x.quant.per_channel
    ):
        return None, Check("its bias", "computed, or without a known scale", "==", "constant")
    reals = (
        dequantize(stored.data, stored.quant, np.float64)
        if source and stored.quant
        else stored.data
    )
    params = QuantParams(x.quant.scales() * weights.quant.scales(), axis=0)
    # Codes beyond an int32 are cut off, and so show as a large move.
    codes = np.clip(
        np.rint(np.nan_to_num(reals.ravel() / np.asarray(params.scale))), -(2**30), 2**30
    )
    moved = np.abs(codes * params.scale - reals.ravel()).max(initial=0) / np.min(output.quant.scale)
    check = Check("its bias's move, in output codes", float(moved), "<=", 0.5)
    return Tensor(graph.fresh_name("c"), quant=params, data=codes.astype(np.int32)), check
