"""Only measurements get quantized. Mark the float tensors that are something else."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from qlab import Decision, Graph, GraphView, Node, Patch, rule
from qlab_passes.shared.checks import all_passed
from qlab_passes.shared.lookups import is_float
from qlab_passes.to_integer import examples
from qlab_passes.to_integer.exact_values.divisors import Division, divisions
from qlab_passes.to_integer.exact_values.sentinels import SENTINEL, sentinel_carriers
from qlab_passes.to_integer.exact_values.sizes_and_ids import sizes_and_ids


def _find(graph: Graph, *, data: Any = None) -> dict[str, Any]:
    """Return the rule's `divisions`, and its `reasons`: why each tensor must stay float."""
    judged = divisions(graph, data)
    unsafe = [name for each in judged.values() if each.is_unsafe.passed for name in each.tensors]
    reasons = {
        **dict.fromkeys(unsafe, "a divisor could round to 0"),
        **dict.fromkeys(sentinel_carriers(graph, data), SENTINEL),
        **dict.fromkeys(sizes_and_ids(graph), "it holds sizes, indices or ids"),
    }
    return {"reasons": reasons, "divisions": judged}


@rule("keep-exact-values", guarantee="bit-exact", setup=_find, example=examples.keep_exact_values)
def keep_exact_values(
    graph: GraphView, node: Node, *, reasons: Mapping[str, str], divisions: Mapping[str, Division]
) -> Decision | None:
    """Mark the float tensors that must not be rounded, so that their nodes stay in float.

    - Sizes, indices and ids: what is computed from a shape or an arg_max, or ends up as an index.
    - Sentinels: a mask's -10000, and all that it gets into on its way to a softmax. The mask may
      be a constant, or an input that has such values in the `data`.
    - Divisors that come near 0 on the `data`, with the division itself.

    `_find` follows the whole graph once, and this rule sets each tensor's `float_because`. It
    declines at a division whose divisor is safe, and leaves all other nodes alone.
    """
    model_inputs = [name for name in node.present_inputs if graph.producer(name) is None]
    tensors = [graph.tensors[name] for name in dict.fromkeys((*model_inputs, *node.outputs))]
    marked = tuple(
        replace(tensor, float_because=reasons[tensor.name])
        for tensor in tensors
        if tensor.name in reasons
        and is_float(tensor)
        and tensor.data is None
        and not tensor.float_because
    )
    checks = (divisions[node.name].is_unsafe,) if node.name in divisions else ()
    if not marked:
        is_safe = not all_passed(checks) and not graph.tensors[node.outputs[0]].float_because
        return Decision(node, "keep the division in float", checks) if is_safe else None
    names = " and ".join(tensor.name for tensor in marked)
    action = f"keep {names} in float ({marked[-1].float_because})"
    return Decision(node, action, checks if all_passed(checks) else (), Patch(tensors=marked))
