"""Find each tensor's range by running the float model on data. This is called calibration."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from qlab import (
    Calibrator,
    Decision,
    Graph,
    GraphView,
    Node,
    Patch,
    Tensor,
    inputs_by_role,
    profile,
    rule,
)
from qlab.quant import code_range
from qlab_passes.shared.calibration import calibrator_named, check_all_finite, chosen_range
from qlab_passes.shared.lookups import is_float, is_kept_exact
from qlab_passes.shared.parameters import Activations
from qlab_passes.shared.ranges import Span, range_text
from qlab_passes.to_integer import examples
from qlab_passes.to_integer.exact_values.sentinels import SENTINEL


def calibrate(
    graph: Graph,
    *,
    data: Any = None,
    calibrator: str | Calibrator = "minmax",
    activations: Activations = "int8",
    executor: Executor | None = None,
    overrides: Mapping[str, Mapping[str, Any]],
) -> dict[str, Any]:
    """Run the model on `data`, and return each float tensor's range as the rule's `seen`."""
    for each in (calibrator, *(own.get("calibrator", calibrator) for own in overrides.values())):
        calibrator_named(each)  # a misspelt name shows before the long run
    if data is None:
        return {"seen": {}}
    profiles = profile(graph, data, executor, leave_out=_never_rounded(graph))
    floats = {name: each for name, each in profiles.items() if is_float(each.tensor)}
    for name, each in list(floats.items()):  # a mask may well hold minus infinity
        if each.first_invalid is not None and _may_be_infinite(graph, each.tensor):
            del floats[name]
    check_all_finite(floats)
    seen = {}
    for name, each in floats.items():
        writer = graph.producer(name)
        own = overrides.get(writer.name, {}) if writer else {}
        low, high = code_range(own.get("activations", activations))
        chosen = calibrator_named(own.get("calibrator", calibrator))
        seen[name] = chosen_range(chosen, each.distribution, high - low + 1)
    return {"seen": seen}


def _never_rounded(graph: Graph) -> set[str]:
    """Return a transformer's computed float parts that no layer reads. They need no range."""
    read = {
        tensor.name
        for roles in (inputs_by_role(node, graph.tensors) for node in graph.nodes)
        for tensor in (roles.data if roles.weights else ())
    }
    computed = (name for node in graph.nodes for name in node.outputs)
    return {name for name in computed if graph.tensors[name].is_unrounded} - read


def _may_be_infinite(graph: Graph, tensor: Tensor) -> bool:
    """Tell whether a tensor is kept exact. Of the model's inputs, only a mask may be infinite."""
    is_input = graph.producer(tensor.name) is None
    return tensor.float_because == SENTINEL if is_input else is_kept_exact(tensor)


@rule("observe-ranges", guarantee="bit-exact", setup=calibrate, example=examples.observe_ranges)
def observe_ranges(graph: GraphView, node: Node, *, seen: Mapping[str, Span]) -> Decision | None:
    """Give each float tensor with no range the one that `calibrator` chooses from `data`.

        run the float model on data -> a histogram of each tensor -> calibrator -> [low, high]

    `calibrate` does that once for the whole graph, and this rule gets the result as `seen`. It
    never declines. A tensor that has a range, as from a fake-quant node, is left alone, and
    without `data` all of them are.
    """
    names = dict.fromkeys((*node.present_inputs, *node.outputs))
    unset = [name for name in names if name in seen and graph.tensors[name].real_range is None]
    if not unset:
        return None
    action = "note the ranges seen: " + ", ".join(f"{n} in {range_text(seen[n])}" for n in unset)
    tensors = tuple(replace(graph.tensors[name], real_range=seen[name]) for name in unset)
    return Decision(node, action, (), Patch(tensors=tensors))
