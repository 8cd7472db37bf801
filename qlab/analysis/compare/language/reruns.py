"""Running a model again with other weights in a few places, and only from those places on."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from qlab.analysis.compare.language.weight_pairs import (
    Place,
    real_weights,
    running_nodes,
    weights_by_place,
)
from qlab.graph import Graph
from qlab.runtime import Planner
from qlab.runtime.schedule import make_schedule
from qlab.support.frozen import Array


class Rerunner:
    """A model whose weights are inputs, so that no kernel holds on to them.

    `weights` has its own values for each place.
    """

    def __init__(self, graph: Graph) -> None:
        places = weights_by_place(graph)
        fed = {t.name: t for t in places.values() if t.data is None or t.dtype == np.float32}
        values = {name: t.data for name, t in graph.tensors.items() if t.data is not None}
        values |= {name: real_weights(graph, name) for name in fed}
        self.weights = {place: values[tensor.name] for place, tensor in places.items()}
        opened = replace(
            graph,
            nodes=tuple(running_nodes(graph)),
            tensors={**graph.tensors, **{name: replace(t, data=None) for name, t in fed.items()}},
            inputs=(*graph.inputs, *fed),
        )
        self._steps = make_schedule(Planner(opened), graph.outputs, (), every_node=False).steps

    def run(
        self,
        known: Mapping[str, Array],
        places: Collection[Place] = (),
        weights_at: Callable[[Place], Array] | None = None,
    ) -> Iterator[tuple[str, Array]]:
        """Compute each tensor that is not `known`, or that changes if `places` get other weights.

        `known` has the input, and perhaps all tensors of an earlier run.
        """
        new: dict[str, Array] = {}
        touched = {node for node, _ in places}

        def stack(node: str, position: int, name: str) -> Array | None:
            if weights_at and (node, position) in places:
                return weights_at((node, position))[np.newaxis]
            value = self.weights.get((node, position), new.get(name, known.get(name)))
            return None if value is None else value[np.newaxis]

        for step, read_last in self._steps:
            node = step.node
            is_stale = node.name in touched or not new.keys().isdisjoint(node.inputs)
            if is_stale or node.outputs[0] not in known:
                with np.errstate(all="ignore"):
                    stacks = step([stack(node.name, *each) for each in enumerate(node.inputs)])
                for name, result in zip(node.outputs, stacks, strict=True):
                    new[name] = result[0, ...]
                    yield name, new[name]
            for name in read_last:
                new.pop(name, None)
