"""Find each tensor's range by running the float model on data. This is called calibration."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import (
    Check,
    Decision,
    Error,
    Graph,
    GraphView,
    Node,
    Patch,
    computable_tensors,
    prepare,
    rule,
    samples_of,
)
from qlab_passes.edits import is_float

Span = tuple[float, float]


def _measure(graph: Graph, *, data: Any = None) -> dict[str, Any]:
    """Give the lowest and the highest value of each float tensor. `data` is samples or batches."""
    if data is None:
        return {"seen": {}}
    names = [name for name in computable_tensors(graph) if is_float(graph.tensors[name])]
    runner, seen = prepare(graph, outputs=names), dict[str, Span]()
    for position, sample in enumerate(samples_of(graph, data)):
        result = runner(sample)
        for name in names:
            low, high = seen.get(name, (0.0, 0.0))  # every range holds 0
            ends = float(result[name].min(initial=low)), float(result[name].max(initial=high))
            if not np.isfinite(ends).all():
                raise Error(
                    f"Sample {position} gives NaN or infinity in {name!r}. Remove or repair it."
                )
            seen[name] = ends
    return {"seen": seen}


@rule("observe-ranges", guarantee="bit-exact", setup=_measure)
def observe_ranges(graph: GraphView, node: Node, *, seen: Mapping[str, Span]) -> Decision | None:
    """Give each float tensor with no range the lowest and highest value that it takes on `data`."""
    names: Iterable[str] = dict.fromkeys((*node.present_inputs, *node.outputs))
    bare = [name for name in names if name in seen and graph.tensors[name].real_range is None]
    if not bare:
        return None
    checks = tuple(
        Check(
            f"what {name} holds",
            f"from {seen[name][0]:.6g} to {seen[name][1]:.6g}",
            "!=",
            "unknown",
        )
        for name in bare
    )
    tensors = tuple(replace(graph.tensors[name], real_range=seen[name]) for name in bare)
    return Decision(node, "note the ranges that were seen", checks, Patch(tensors=tensors))
