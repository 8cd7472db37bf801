"""In a transformer, mark what cannot bear 8 bits, so that only the layers go to integers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from qlab import Check, Decision, Graph, GraphView, Node, Patch, current_registry, rule
from qlab.quant import code_range
from qlab_passes.shared.lookups import is_float
from qlab_passes.shared.parameters import Activations
from qlab_passes.transformers import examples
from qlab_passes.transformers.stretches import (
    PART_OPS,
    Stretch,
    is_layer,
    is_part,
    is_transformer,
    stretches,
    typical_shares,
)

# Values with no outliers leave a typical channel about 170 of 256 codes. This is one bit lost.
_FEWEST_CODES = 128

_PART = "it belongs with a normalization or an attention"
_NO_KERNEL = "no runtime has a normalization or an attention on codes"
_OUTLIERS = "outliers would leave a typical channel few codes"
_EDGE = "a transformer takes and gives floats"


class _Finding(NamedTuple):
    """Why a tensor stays in float, or "" if it need not, and the comparisons behind that."""

    reason: str
    checks: tuple[Check, ...]


def _judge(
    graph: Graph, *, data: Any = None, activations: Activations = "int8", float_parts: bool = True
) -> dict[str, Any]:
    """Judge each stretch, and return the rule's `findings` by tensor."""
    if not (float_parts and is_transformer(graph)):
        parts = (name for node in graph.nodes if node.op in PART_OPS for name in node.outputs)
        return {"findings": dict.fromkeys(parts, _Finding(_NO_KERNEL, ()))}
    low, high = code_range(activations)
    spans = {
        name: round(share * (high - low)) for name, share in typical_shares(graph, data).items()
    }
    findings: dict[str, _Finding] = {}
    for stretch in stretches(graph):
        if finding := _finding(graph, stretch, spans):
            unrounded = (name for name in stretch.tensors if _can_be_float(graph, name))
            findings |= dict.fromkeys(unrounded, finding)
    return {"findings": findings}


def _finding(graph: Graph, stretch: Stretch, spans: Mapping[str, int]) -> _Finding | None:
    """Judge one stretch. `spans` has the number of codes for each tensor's typical channel."""
    parts = sum(is_part(graph, node) for node in stretch.nodes)
    edges = len({*graph.inputs, *graph.outputs}.intersection(stretch.tensors))
    checks = {
        _PART: Check("the number of normalizations and attentions in its stretch", parts, ">=", 1),
        _EDGE: Check("the number of the model's inputs and outputs in its stretch", edges, ">=", 1),
    }
    ops = current_registry().ops
    # What is only moved from one layer to the next gets rounded there in any case.
    computes = any(node.op not in ops or not ops[node.op].only_moves for node in stretch.nodes)
    if computes and (measured := [name for name in stretch.tensors if name in spans]):
        worst = min(measured, key=spans.__getitem__)
        label = f"the number of codes that a typical channel of {worst} would span"
        checks[_OUTLIERS] = Check(label, spans[worst], "<", _FEWEST_CODES)
    reasons = [reason for reason in (_PART, _OUTLIERS, _EDGE) if reason in checks]
    if passed := [reason for reason in reasons if checks[reason].passed]:
        return _Finding(passed[0], tuple(checks[reason] for reason in passed))
    return _Finding("", (checks[_OUTLIERS],)) if _OUTLIERS in checks else None


def _can_be_float(graph: Graph, name: str) -> bool:
    """An integer layer's output can be float only in a runtime that has a kernel for that."""
    writer = graph.producer(name)
    table = current_registry().arithmetics[graph.arithmetic].table
    return not (writer and is_layer(graph, writer)) or bool(table.get(f"{writer.op}/int8>float32"))


@rule("keep-float-parts", guarantee="bit-exact", setup=_judge, example=examples.keep_float_parts)
def keep_float_parts(
    graph: GraphView, node: Node, *, findings: Mapping[str, _Finding]
) -> Decision | None:
    """Mark the tensors between a transformer's layers that are to stay in float.

        float -> quantize -> integer layer -> float -> add -> layer_norm -> float -> quantize -> ...

    A transformer has a normalization or an attention, and most of its weights in dense layers.
    `_judge` cuts it into stretches between the layers. One stays in float if it has:

    - a normalization or an attention, as the residual stream does;
    - a tensor whose median channel would span fewer than 128 codes on the `data`;
    - an input or an output of the model.

    It declines any other stretch. In other models, and with `float_parts=False`, it marks only the
    ops that no runtime has on codes: the normalizations and `attention`.
    """
    model_inputs = [name for name in node.present_inputs if graph.producer(name) is None]
    tensors = [graph.tensors[name] for name in dict.fromkeys((*model_inputs, *node.outputs))]
    judged = [t for t in tensors if t.name in findings and is_float(t) and not t.float_because]
    if not judged:
        return None
    # A layer's input and its output lie in two stretches, so each gets a decision of its own.
    finding = next(filter(lambda f: f.reason, (findings[t.name] for t in judged)), None)
    finding = finding or findings[judged[-1].name]
    # Outside a transformer, the layers around the op still take and give codes.
    code_type = None if finding.reason == _NO_KERNEL else "float32"
    marked = tuple(
        replace(tensor, float_because=finding.reason, code_type=code_type)
        for tensor in judged
        if findings[tensor.name] is finding
    )
    action = f"keep {' and '.join(tensor.name for tensor in marked)} in float"
    return Decision(node, action, finding.checks, Patch(tensors=marked))
