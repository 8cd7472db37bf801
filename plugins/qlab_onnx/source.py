"""What a graph remembers of its .onnx file, so that what was not changed goes out as it came."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import onnx

from qlab import Graph, Node, Tensor


@dataclass(frozen=True, eq=False)
class Original:
    """One node of the file, the nodes that it became, and what their tensors were like then.

    `absorbed` are the inputs of `proto` that no node reads, because their values went into the
    translation, as a scale does. `made` are the tensors that the translation added.
    """

    proto: onnx.NodeProto
    nodes: tuple[Node, ...]
    edges: Mapping[str, tuple[object, ...]]
    absorbed: Mapping[str, Tensor]
    made: Mapping[str, Tensor]

    @classmethod
    def of(
        cls, proto: onnx.NodeProto, nodes: tuple[Node, ...], tensors: Mapping[str, Tensor]
    ) -> "Original":
        """Take note of a node, once the whole file is read."""
        theirs = {*proto.input, *proto.output} - {""}
        ours = {name for node in nodes for name in (*node.present_inputs, *node.outputs)}
        return cls(
            proto,
            nodes,
            edges={name: _meaning(tensors[name]) for name in ours & theirs},
            absorbed={name: tensors[name] for name in proto.input if name and name not in ours},
            made={name: tensors[name] for name in ours - theirs},
        )

    @property
    def first_to_write(self) -> str:
        """The node in whose place `proto` is written: the first that gives one of its outputs."""
        return next(node.name for node in self.nodes if self.edges.keys() & set(node.outputs))

    def still_holds(self, graph: Graph, nodes: Mapping[str, Node]) -> bool:
        """Tell whether `proto` still means what the graph's nodes do."""
        if any(nodes.get(node.name) != node for node in self.nodes):
            return False
        own, tensors = {node.name for node in self.nodes}, graph.tensors
        return (
            all(_meaning(tensors[name]) == was for name, was in self.edges.items())
            and all(_same_values(tensors[name], was) for name, was in self.made.items())
            and all(_can_be_read(graph, was) for was in self.absorbed.values())
            # The file's node would not write what lies between the nodes that it became.
            and not any(
                name in graph.outputs or any(r.name not in own for r in graph.readers(name))
                for name in self.made
            )
        )


def _meaning(tensor: Tensor) -> tuple[object, ...]:
    return tensor.type_name, tensor.quant if tensor.is_quantized else None


def _same_values(first: Tensor, second: Tensor) -> bool:
    if first.data is None or second.data is None:
        return first.data is second.data and _meaning(first) == _meaning(second)
    return replace(first, quant=None) == replace(second, quant=None) and (
        _meaning(first) == _meaning(second)
    )


def _can_be_read(graph: Graph, was: Tensor) -> bool:
    """A constant that has left the graph can be written again. A computed tensor cannot."""
    if was.name not in graph.tensors:
        return was.data is not None
    return _same_values(graph.tensors[was.name], was)


@dataclass(frozen=True, eq=False)
class StoredAs:
    """A constant that the file had as a Constant node or as a sparse one, and its values then."""

    message: onnx.NodeProto | onnx.SparseTensorProto
    tensor: Tensor

    def noted(self) -> Tensor:
        """Give the constant, with this record in its `origin`."""
        return replace(self.tensor, origin={**self.tensor.origin, "stored as": self})

    def still_holds(self, tensor: Tensor) -> bool:
        """Tell whether the message still has the values of a constant. It has no parameters."""
        return replace(tensor, quant=None, real_range=None, code_type=None) == self.tensor


@dataclass(frozen=True, eq=False)
class SourceFile:
    """The file that a graph came from.

    `model` is all of it but its nodes and constants. `idle` are the constants that nothing read.
    `tensor_names` and `node_names` are all that it used, and `inner_names` those tensors' names
    that only its subgraphs have.
    """

    model: onnx.ModelProto
    opset: int
    originals: tuple[Original, ...]
    idle: tuple[Tensor, ...]
    tensor_names: Collection[str]
    node_names: Collection[str]
    inner_names: Collection[str]

    def unchanged(self, graph: Graph) -> dict[str, Original]:
        """Give the file's nodes that still hold, by the names of the nodes that they became."""
        nodes = {node.name: node for node in graph.nodes}
        holding = (each for each in self.originals if each.still_holds(graph, nodes))
        return {node.name: original for original in holding for node in original.nodes}
