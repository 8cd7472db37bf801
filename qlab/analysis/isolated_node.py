"""One node on one sample, cut out of its graph so that it can be run again in other ways."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab.analysis.real_values import real_values
from qlab.graph import Graph, Node, Tensor, cut_out
from qlab.records import Arithmetic, at_node
from qlab.runtime import Planner, Result, Runner
from qlab.runtime.planning import Choice
from qlab.support.frozen import Array


@dataclass(frozen=True)
class IsolatedNode:
    """A node with the values of its inputs on one sample, and the state before it ran.

    `tensors` has the node's inputs, each with its `data` filled in, and its outputs.
    """

    node: Node
    tensors: Mapping[str, Tensor]
    state: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        graph: Graph,
        node: Node,
        values: Result | Mapping[str, Array],
        state: Mapping[str, Any],
    ) -> "IsolatedNode":
        """Isolate a node. Its inputs come from `values`, or else from the constants or `state`."""
        tensors = {name: graph.tensors[name] for name in (*node.present_inputs, *node.outputs)}
        for name in node.present_inputs:
            tensor = tensors[name]
            if tensor.is_state:
                tensors[name] = replace(tensor, data=state.get(name, tensor.real_zeros()))
            elif name in values:
                tensors[name] = replace(tensor, data=values[name])
        return cls(node, tensors, state)

    @classmethod
    def during(cls, runner: Runner, node: Node, sample: Mapping[str, Array]) -> "IsolatedNode":
        """Run one sample and isolate a node of that run. `runner` must keep the node's inputs."""
        state = runner.state
        return cls.of(runner.graph, node, runner(sample), state)

    def prepare(
        self, arithmetic: Arithmetic, backend: str = "plain"
    ) -> tuple[Choice, list[Array | None]]:
        """Choose and prepare a kernel. Give that choice, and the input arrays for its plan."""
        planner = Planner(cut_out(self.node, self.tensors), arithmetic, backend)
        planner.state.update(self.state)
        names = planner.definition(self.node).complete(self.node).inputs
        arrays = [self.tensors[name].data if name else None for name in names]
        return planner.choose_as_declared(self.node), arrays

    def outputs(self, arithmetic: Arithmetic) -> list[Array]:
        """Run the node with the roundings of `arithmetic`, and give its outputs."""
        choice, arrays = self.prepare(arithmetic, "numpy")
        with at_node(self.node, choice.culprit), np.errstate(all="ignore"):
            answer = choice.plan.run(*arrays)
        return list(map(np.asarray, answer if isinstance(answer, tuple | list) else [answer]))

    def over_the_reals(self) -> "IsolatedNode":
        """Give the same node with its inputs dequantized, and all real values in float64."""
        tensors = dict(self.tensors)
        for name, tensor in tensors.items():
            if tensor.is_quantized or tensor.type_name == "float32":
                data = None if tensor.data is None else real_values(tensor.data, tensor)
                tensors[name] = Tensor(name, np.dtype(np.float64), tensor.shape, data=data)
        return replace(self, tensors=tensors)
