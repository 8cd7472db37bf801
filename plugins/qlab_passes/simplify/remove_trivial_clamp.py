"""Remove a clamp that stands as a node of its own, and that its input's type makes needless.

The mechanism comes from TensorFlow's TOCO converter, which left out the check that the node does
not also rescale.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from qlab import Check, Decision, GraphView, Node, Tensor, cut_out, rule, run
from qlab.quant import ACTIVATION_BOUNDS, code_range
from qlab_passes.shared.checks import all_passed, either, failures, integer_type, same_codes
from qlab_passes.shared.edits import bypass
from qlab_passes.simplify import examples
from qlab_passes.simplify.remove_trivial_activation import activation_checks, rounds_to_even

_RELUS = [name for name in ACTIVATION_BOUNDS if name != "none"]


@rule(
    "remove-trivial-clamp",
    guarantee="bit-exact",
    ops=[*_RELUS, "clip", "minimum", "maximum"],
    example=examples.remove_trivial_clamp,
)
def remove_trivial_clamp(
    graph: GraphView, node: Node, *, test: Literal["integer", "real"] = "integer"
) -> Decision | None:
    """Remove a ReLU, ReLU6, clip, minimum or maximum node that cuts off no code of its input.

        int8 x -> clip(-128, 127) -> y      becomes      int8 x -> y

    A float clamp goes too if only `quantize` nodes read it, and they give their first and last
    code at its bounds:

        x -> clip(0, 6) -> quantize to [0, 6]      becomes      x -> quantize to [0, 6]

    It declines if:

    - a bound lies inside the range of the input's type, so that some codes are cut off;
    - the input is float and more than `quantize` nodes read the result;
    - a ReLU's input has no valid scale and zero point;
    - a bound would broadcast the input to a larger shape;
    - the output has other parameters than the input, so that the node also rescales.

    Bounds that are computed are left alone. For ReLUs, `test` is as in `remove-trivial-activation`,
    which handles the fused ones.
    """
    inputs = [graph.tensors.get(name) for name in graph.ops[node.op].complete(node).inputs]
    if node.op in ("minimum", "maximum"):  # the constant may come first
        inputs.sort(key=lambda tensor: tensor is not None and tensor.data is not None)
    x, *others = inputs
    if x is None or any(bound.data is None for bound in others if bound):
        return None
    # A clip is a maximum and then a minimum.
    kinds = ("maximum", "minimum") if node.op == "clip" else (node.op,)
    bounds = _float_bounds(node, x, dict(zip(kinds, others, strict=False)))
    if bounds and (quantizers := _only_quantizers(graph, node)):
        checks = [check for each in quantizers for check in _saturates(graph, each, bounds)]
        return Decision(node, f"remove the {node.op}", tuple(checks), bypass(graph, node, x))
    checks = []
    if node.op in _RELUS:
        checks = activation_checks(node.op, x, test, "input", rounds_to_even(graph, node))
    for kind, bound in zip(kinds, others, strict=False):
        if bound:
            checks += _bound_checks(kind, x, bound)
    if all_passed(checks):
        checks.append(same_codes(x, graph.tensors[node.outputs[0]]))
    return Decision(node, f"remove the {node.op}", tuple(checks), bypass(graph, node, x))


def _float_bounds(
    node: Node, x: Tensor, given: dict[str, Tensor | None]
) -> tuple[float, float] | None:
    """Return the lower and upper bound of a clamp on floats, if each is a single number."""
    if x.type_name != "float32":
        return None
    if node.op in _RELUS:
        return ACTIVATION_BOUNDS[node.op]
    values = {kind: np.asarray(bound.data) for kind, bound in given.items() if bound}
    if any(each.size != 1 or each.ndim > len(x.shape or ()) for each in values.values()):
        return None
    numbers = {kind: float(each.item()) for kind, each in values.items()}
    return numbers.get("maximum", -np.inf), numbers.get("minimum", np.inf)


def _only_quantizers(graph: GraphView, node: Node) -> tuple[Node, ...]:
    """Return the readers of a node's result, if all quantize it with one valid scale."""
    readers = graph.readers(node.outputs[0])
    if graph.is_output(node.outputs[0]) or any(each.op != "quantize" for each in readers):
        return ()
    outputs = [graph.tensors[each.outputs[0]] for each in readers]
    are_plain = all(y.quant and not (y.quant.per_channel or y.quant_fault) for y in outputs)
    return readers if are_plain else ()


def _saturates(graph: GraphView, quantizer: Node, bounds: tuple[float, float]) -> list[Check]:
    """Check that a `quantize` turns the bounds into its first and last code, as its runtime rounds.

    Then all values beyond the bounds get those codes too, with or without the clamp.
    """
    x, y = (
        replace(graph.tensors[name], shape=(2,))
        for name in (*quantizer.inputs[:1], *quantizer.outputs)
    )
    alone = cut_out(quantizer, {x.name: x, y.name: y}, graph.arithmetic)
    low, high = run(alone, np.array(bounds, np.float32), backend="plain").outputs[0].tolist()
    lowest, highest = code_range(y.type_name)
    return [
        Check("the code of the lower bound", low, "<=", lowest),
        Check("the code of the upper bound", high, ">=", highest),
    ]


def _bound_checks(op: str, x: Tensor, bound: Tensor) -> list[Check]:
    """Check that maximum(x, bound) or minimum(x, bound) is x, whatever codes x holds.

    These ops compare raw codes, so scales and zero points play no part.
    """
    values, sizes = np.asarray(bound.data), x.shape or ()
    pairs = zip(values.shape[::-1], sizes[::-1], strict=False)
    fits = values.ndim <= len(sizes) and all(own in (1, size) for own, size in pairs)
    if unmet := failures(
        integer_type("the input's type", x),
        either("the bound's shape", fits, "within the input's", str(values.shape)),
    ):
        return unmet
    lowest, highest = code_range(x.type_name)
    if op == "maximum":
        return [Check("the bound's code", int(values.max(initial=lowest)), "<=", lowest)]
    return [Check("the bound's code", int(values.min(initial=highest)), ">=", highest)]
