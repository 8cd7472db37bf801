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
class Call:
    """A node whose inputs are all constants, with the state that it found."""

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
    ) -> "Call":
        """Take the inputs from `values`, or from the graph's constants and the `state` before."""
        tensors = {name: graph.tensors[name] for name in (*node.present_inputs, *node.outputs)}
        for name in node.present_inputs:
            tensor = tensors[name]
            if tensor.is_state:
                tensors[name] = replace(tensor, data=state.get(name, tensor.real_zeros()))
            elif name in values:
                tensors[name] = replace(tensor, data=values[name])
        return cls(node, tensors, state)

    @classmethod
    def during(cls, runner: Runner, node: Node, sample: Mapping[str, Array]) -> "Call":
        """Run a sample with a runner that keeps the node's inputs."""
        state = runner.state
        return cls.of(runner.graph, node, runner(sample), state)

    def prepare(
        self, arithmetic: Arithmetic, backend: str = "plain"
    ) -> tuple[Choice, list[Array | None]]:
        """Give a fresh plan, and the arrays to call it with."""
        planner = Planner(cut_out(self.node, self.tensors), arithmetic, backend)
        planner.state.update(self.state)
        names = planner.definition(self.node).complete(self.node).inputs
        arrays = [self.tensors[name].data if name else None for name in names]
        return planner.choose_as_declared(self.node), arrays

    def outputs(self, arithmetic: Arithmetic) -> list[Array]:
        """Run the node."""
        choice, arrays = self.prepare(arithmetic, "numpy")
        with at_node(self.node, choice.culprit), np.errstate(all="ignore"):
            answer = choice.plan.run(*arrays)
        return list(map(np.asarray, answer if isinstance(answer, tuple | list) else [answer]))

    def over_the_reals(self) -> "Call":
        """Give the same call on the real values that the codes stand for, in float64."""
        tensors = dict(self.tensors)
        for name, tensor in tensors.items():
            if tensor.is_quantized or tensor.type_name == "float32":
                data = None if tensor.data is None else real_values(tensor.data, tensor)
                tensors[name] = Tensor(name, np.dtype(np.float64), tensor.shape, data=data)
        return replace(self, tensors=tensors)
