"""What each node's output can represent, and how much of that its clamp lets through."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from qlab.graph import Graph, Node, NodeRef, Tensor
from qlab.quant import ACTIVATION_BOUNDS, Clamp, activation_clamp, representable_range
from qlab.registry import current_registry
from qlab.runtime import Planner
from qlab.support.errors import Error, one_or_many
from qlab.support.text import counted


@dataclass(frozen=True)
class NodeRange:
    """A node's first output, with the kernel's clamp if that output holds usable codes.

    For a node that decodes stored weights, `output` is their codes. The clamp of a number format
    counts the grid's levels from 0.

    - `rescales` is set for an activation that is a node of its own and changes the parameters.
    - `part_of` is the node into which the runtime fuses this one, if the clamp comes from there.
    """

    node: Node
    output: Tensor | None
    clamp: Clamp | None
    rescales: bool = False
    part_of: Node | None = None

    @property
    def representable(self) -> tuple[float, float] | None:
        """The real values of the type's lowest and highest code."""
        if not (self.clamp and self.output and self.output.quant):
            return None
        return representable_range(self.output.quant, self.output.type_name)

    @property
    def reachable(self) -> tuple[float, float] | None:
        """The real values of the lowest and highest code that the clamp lets through."""
        if not (self.clamp and self.output and (params := self.output.quant)):
            return None
        if self.output.has_format:
            return self.representable
        low, high = (
            (code - params.zero_points()) * params.scale
            for code in (self.clamp.low, self.clamp.high)
        )
        return float(np.min(low)), float(np.max(high))

    @property
    def clamps(self) -> bool:
        """Whether some codes are cut off."""
        return self.clamp is not None and not self.clamp.is_trivial

    @property
    def cuts_nothing(self) -> bool:
        """Whether there is an activation, and it cuts off no code."""
        return self.clamp is not None and self.clamp.activation != "none" and not self.clamps

    @property
    def is_idle(self) -> bool:
        """Whether there is an activation, and it could go without changing a code."""
        return self.cuts_nothing and not self.rescales

    @property
    def verdict(self) -> str:
        """What the clamp does, in a few words."""
        if self.output is None:
            return "no output"
        if self.output.quant_fault:
            return "invalid parameters"
        if self.clamp is None:
            return f"{self.output.type_name} output, no codes"
        if self.output.has_format:
            kind = "codes" if self.output.data is None else "weights"
            scales = counted(np.size(self.output.quant.scale if self.output.quant else 1), "scale")
            return f"{self.output.format_name} {kind}, {scales}"
        if self.clamps:
            name = "the clamp" if self.clamp.activation == "none" else self.clamp.activation
            return f"{name} wastes {self.clamp.wasted:,} of {self.clamp.codes:,} codes"
        if self.cuts_nothing:
            return f"{self.clamp.activation} {'only rescales' if self.rescales else 'does nothing'}"
        return "no activation"


def node_ranges(graph: Graph, nodes: Iterable[NodeRef] | NodeRef | None = None) -> list[NodeRange]:
    """Give the range and clamp of each node, or of the chosen ones."""
    planner = Planner(graph, backend="numpy")
    ranges = []
    for node in graph.nodes if nodes is None else map(graph.node, one_or_many(nodes)):
        output = _decoded_constant(graph, node) or graph.tensors.get(next(iter(node.outputs), ""))
        clamp = _clamp(planner, node, output) if output else None
        ranges.append(NodeRange(node, output, clamp, bool(clamp) and _rescales(graph, node)))
    return ranges


def _decoded_constant(graph: Graph, node: Node) -> Tensor | None:
    """Give the constant in a number format that a node turns into real values, if it does."""
    definition = current_registry().ops.get(node.op)
    source = graph.tensors.get(node.inputs[0]) if definition and definition.converts else None
    return source if source and source.data is not None and source.has_format else None


def _rescales(graph: Graph, node: Node) -> bool:
    """Tell whether a node is an activation whose output has other codes than its input."""
    definition = current_registry().ops.get(node.op)
    if not (definition and definition.activation):
        return False
    ends = [graph.tensors[name] for name in (*node.present_inputs[:1], node.outputs[0])]
    return (ends[0].type_name, ends[0].quant) != (ends[-1].type_name, ends[-1].quant)


def _clamp(planner: Planner, node: Node, output: Tensor) -> Clamp | None:
    """Give the clamp of a node's kernel, or None if its output holds no usable codes."""
    if output.quant is None or not output.is_quantized or output.quant_fault:
        return None
    if output.has_format:
        highest = output.quant.grid(output.type_name).size - 1
        return Clamp(0, highest, 0, highest)
    with suppress(Error):
        if clamp := planner.choose_as_declared(node).plan.clamp:
            return clamp
    # A node that cannot run still has a range, and perhaps an activation that says how it clamps.
    definition = current_registry().ops.get(node.op)
    activation = definition.activation_of(node) if definition else "none"
    activation = activation if activation in ACTIVATION_BOUNDS else "none"
    return activation_clamp(activation, output.quant, output.type_name)
