"""A graph: nodes joined by the names of tensors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

from qlab.graph.language import Language
from qlab.graph.node import Node
from qlab.graph.order import execution_order
from qlab.graph.tensor import Tensor
from qlab.support.errors import Error, unknown
from qlab.support.frozen import FrozenMap
from qlab.support.mapping import check_not_overwritten
from qlab.support.notebook_form import ShownByView, notebook_form
from qlab.support.text import counted, quoted, shorten

NodeRef: TypeAlias = int | str | Node


@dataclass(frozen=True, repr=False)
class Graph(ShownByView):
    """A model. It never changes: a pass gives a new one.

    `arithmetic` names the runtime that the model was made for, and `file_format` the format that it
    was loaded from, if any. `origin` is that format's own, for what it needs to save the model
    again: no other plugin reads it. A language model has a `language`, and takes text as data.
    `order` is `nodes` in an order that can run.
    """

    nodes: tuple[Node, ...]
    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = field(default="graph", compare=False)
    arithmetic: str = "litert-reference"
    origin: Mapping[str, Any] = field(default_factory=FrozenMap, compare=False)
    file_format: str = field(default="", compare=False)
    language: Language | None = field(default=None, compare=False)
    order: tuple[Node, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("nodes", "inputs", "outputs"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "tensors", FrozenMap(self.tensors, kind="tensor"))
        object.__setattr__(self, "origin", FrozenMap(self.origin))
        _check_wiring(self)
        object.__setattr__(self, "order", execution_order(self.nodes))

    def node(self, ref: NodeRef) -> Node:
        """Find a node by its index, its name, the name that it has in its file, or its output.

        Where one node of a file became several, the file's name finds the last of them.
        """
        return self.nodes_named(ref)[-1]

    def nodes_named(self, ref: NodeRef) -> tuple[Node, ...]:
        """Do as `node`, but give all the nodes that one node of a file became."""
        if isinstance(ref, Integral):
            if not -len(self.nodes) <= int(ref) < len(self.nodes):
                raise Error(f"There is no node {ref}: the last is {len(self.nodes) - 1}.")
            return (self.nodes[int(ref)],)
        if not isinstance(ref, str | Node):
            raise Error(f"A node is given by its name or its index, not by {quoted(ref)}.")
        return self._by_name[ref.name if isinstance(ref, Node) else ref]

    def select(self, selector: NodeRef) -> tuple[Node, ...]:
        """Give the nodes of a name, of an op as in "op:softmax", or of a pattern as in "*/head/*".

        A pattern is tried on each node's name, its name in its file, and its outputs. A selector
        that matches nothing is an error.
        """
        if not isinstance(selector, str) or selector in self._by_name:
            return self.nodes_named(selector)
        if selector.startswith("op:"):
            op = selector.removeprefix("op:")
            if found := tuple(n for n in self.nodes if fnmatchcase(n.op.lower(), op.lower())):
                return found
            raise unknown("node with the op", op, dict.fromkeys(node.op for node in self.nodes))
        if not set(selector) & set("*?["):
            return self.nodes_named(selector)
        names = ((n, filter(None, (n.name, n.alias, *n.outputs))) for n in self.nodes)
        if found := tuple(n for n, own in names if any(fnmatchcase(x, selector) for x in own)):
            return found
        raise unknown("node that matches", selector, self._by_name)

    def producer(self, tensor: str) -> Node | None:
        """Give the node that writes a tensor. An input or a constant has none."""
        return self._producers.get(tensor)

    def readers(self, tensor: str) -> tuple[Node, ...]:
        """Give the nodes that read a tensor, each once."""
        return tuple(self._readers.get(tensor, ()))

    def with_tensors_renamed(self, new_names: Mapping[str, str]) -> "Graph":
        """Give the same graph, with new names for some of its tensors."""

        def renamed(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(new_names.get(name, name) for name in names)

        named = zip(renamed(self.tensors), self.tensors.values(), strict=True)
        tensors = {name: t if t.name == name else replace(t, name=name) for name, t in named}
        if len(tensors) < len(self.tensors):
            raise Error("Two tensors would have the same name.")
        nodes = (
            replace(n, inputs=renamed(n.inputs), outputs=renamed(n.outputs)) for n in self.nodes
        )
        inputs, outputs = renamed(self.inputs), renamed(self.outputs)
        return replace(self, nodes=tuple(nodes), tensors=tensors, inputs=inputs, outputs=outputs)

    @cached_property
    def _by_name(self) -> Mapping[str, tuple[Node, ...]]:
        """The nodes under each name that finds them. Their own names win, then their file's."""
        by_alias: dict[str, tuple[Node, ...]] = defaultdict(tuple)
        for node in self.order:
            if node.alias:
                by_alias[node.alias] += (node,)
        by_output = {name: (node,) for name, node in self._producers.items()}
        own = {node.name: (node,) for node in self.nodes}
        # `own` also comes first, so that an error lists those names.
        return FrozenMap(own | by_output | by_alias | own, kind="node")

    @cached_property
    def _producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def _readers(self) -> Mapping[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for name in set(node.present_inputs):
                readers[name].append(node)
        return readers

    def to_dict(self) -> dict[str, Any]:
        """Give the structure, without the constants' data, as plain Python values."""
        return {
            "name": self.name,
            "inputs": list(self.inputs),
            "outputs": list(self.outputs),
            "nodes": [node.to_dict() for node in self.nodes],
            "tensors": [tensor.to_dict() for tensor in self.tensors.values()],
        }

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(self.tensors[name].describe() for name in names) or "nothing"
            for names in (self.inputs, self.outputs)
        )
        size = counted(len(self.nodes), "node")
        return f"<Graph {shorten(self.name)}: {size}, {inputs} -> {outputs}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return notebook_form(self)


def cut_out(
    node: Node, tensors: Mapping[str, Tensor], arithmetic: str = "litert-reference"
) -> Graph:
    """Give a graph of one node, to plan or to run it alone.

    `tensors` has the node's inputs and outputs, perhaps among others. Those of its inputs that have
    no data become the inputs of the graph.
    """
    own = {name: tensors[name] for name in (*node.present_inputs, *node.outputs)}
    fed = tuple(name for name in dict.fromkeys(node.present_inputs) if own[name].data is None)
    return Graph((node,), own, fed, node.outputs, arithmetic=arithmetic)


def check_graph(graph: object) -> None:
    """Raise unless `graph` is a `Graph`. A file's path is the usual slip.

    It also raises if the weights are mapped from a file that has been overwritten.
    """
    if not isinstance(graph, Graph):
        raise Error(
            f"Expected a qlab.Graph, but got a {type(graph).__name__}. "
            "qlab.load(path), Builder.build() and trace.graph each give one."
        )
    check_not_overwritten(tensor.data for tensor in graph.tensors.values())


def _check_wiring(graph: Graph) -> None:
    """Check that names are unique, and that each tensor that is read has exactly one source."""
    for name, count in Counter(node.name for node in graph.nodes).items():
        if count > 1:
            raise Error(f"{count} nodes are named {name!r}. Node names must be unique.")
    given = [name for name, t in graph.tensors.items() if t.data is not None or t.is_state]
    sources = Counter(
        [*{*given, *graph.inputs}, *(n for node in graph.nodes for n in node.outputs)]
    )
    for name, count in sources.items():
        if name not in graph.tensors:
            raise unknown("tensor", name, graph.tensors)
        if count > 1:
            raise Error(f"The tensor {name!r} gets its value from {count} places.")
    readers = [(f"Node {node}", node.present_inputs) for node in graph.nodes]
    for reader, names in [*readers, ("The graph's output list", graph.outputs)]:
        for name in names:
            if name not in sources:
                raise Error(f"{reader} reads {name!r}, which is no input, constant or output.")
