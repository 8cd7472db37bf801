"""The one place where a graph changes: a working copy that patches are applied to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from qlab.graph import Graph, Node, Patch, Tensor, execution_order
from qlab.records import OpDef
from qlab.support.errors import Error
from qlab.support.gc_pause import gc_paused


class Editor:
    """A graph with indexes of producers and readers, so that a patch costs only its own size.

    Rules see it as a `GraphView`.
    """

    def __init__(self, graph: Graph, ops: Mapping[str, OpDef]) -> None:
        self.ops, self.arithmetic = ops, graph.arithmetic
        self._graph = graph
        self._inputs, self._outputs = frozenset(graph.inputs), frozenset(graph.outputs)
        self._tensors = dict(graph.tensors)
        self._nodes: dict[str, Node] = {}
        self._producers: dict[str, Node] = {}
        self._readers: dict[str, dict[str, Node]] = defaultdict(dict)
        self._places = {node.name: place for place, node in enumerate(graph.nodes)}
        self._last_number = len(graph.nodes) - 1
        for node in graph.nodes:
            self._link(node)

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """The tensors by name."""
        return MappingProxyType(self._tensors)

    def node(self, name: str) -> Node | None:
        """Give the node of this name, if it is still there."""
        return self._nodes.get(name)

    def producer(self, tensor: str) -> Node | None:
        """Give the node that writes a tensor."""
        return self._producers.get(tensor)

    def readers(self, tensor: str) -> tuple[Node, ...]:
        """Give the nodes that read a tensor."""
        return tuple(self._readers[tensor].values())

    def is_output(self, tensor: str) -> bool:
        """Tell whether a tensor is an output of the graph."""
        return tensor in self._outputs

    def fresh_name(self, stem: str) -> str:
        """Give a name that no node or tensor has, and that was not given before."""
        while True:
            self._last_number += 1
            name = f"{stem}{self._last_number}"
            if name not in self._places and name not in self._tensors:
                return name

    def apply(self, patch: Patch) -> list[str]:
        """Apply a patch, and give the names of the nodes at and next to the change."""
        for name in patch.remove:
            if name not in self._nodes:
                raise Error(f"It removes the node {name!r}, which is not in the graph.")
        names = dict.fromkeys([*patch.remove, *(node.name for node in patch.nodes)])
        leaving = [self._nodes[name] for name in names if name in self._nodes]
        place = max((self._places[node.name] for node in leaving), default=len(self._places))
        aliases = _inherited_aliases(leaving, patch.nodes)
        for node in leaving:
            self._unlink(node)
        self._tensors |= {tensor.name: tensor for tensor in patch.tensors}
        for node in patch.nodes:
            if node.name not in self._places and node.op in self.ops:
                self.ops[node.op].complete(node)  # a new node has to fit its op
            self._places.setdefault(node.name, place)
            self._link(replace(node, alias=aliases[node.name]) if node.name in aliases else node)

        nodes = [*leaving, *patch.nodes]
        written = [*(t.name for t in patch.tensors), *(n for node in nodes for n in node.outputs)]
        read = [name for node in nodes for name in node.present_inputs]
        for name in dict.fromkeys([*written, *read]):
            self._check_or_drop(name)

        neighbours = [*patch.nodes, *filter(None, map(self.producer, [*read, *written]))]
        neighbours += [reader for name in written for reader in self.readers(name)]
        # A tensor that is left with one reader may now allow a rewrite at that reader.
        neighbours += [self.readers(name)[0] for name in read if len(self._readers[name]) == 1]
        return list(dict.fromkeys(node.name for node in neighbours))

    @gc_paused()
    def freeze(self) -> Graph:
        """Give the graph as it is now. Each node stays as near to its old place as it can."""
        nodes = sorted(self._nodes.values(), key=lambda node: self._places[node.name])
        return replace(self._graph, nodes=execution_order(nodes), tensors=self._tensors)

    def _link(self, node: Node) -> None:
        if node.name in self._nodes:
            raise Error(f"It adds two nodes named {node.name!r}.")
        self._nodes[node.name] = node
        for name in node.outputs:
            if name in self._producers:
                raise Error(f"Both {self._producers[name]} and {node} would write {name!r}.")
            self._producers[name] = node
        for name in node.present_inputs:
            self._readers[name][node.name] = node

    def _unlink(self, node: Node) -> None:
        del self._nodes[node.name]
        for name in node.outputs:
            del self._producers[name]
        for name in node.present_inputs:
            self._readers[name].pop(node.name, None)

    def _check_or_drop(self, name: str) -> None:
        tensor = self._tensors.get(name)
        if tensor is None:
            raise Error(f"It uses the tensor {name!r} without adding it.")
        is_given = name in self._inputs or tensor.data is not None or tensor.is_state
        if name in self._producers:
            if is_given:
                raise Error(f"It has {self._producers[name]} write the input or constant {name!r}.")
        elif self._readers[name] or name in self._outputs:
            if not is_given:
                raise Error(f"It leaves nothing to write {name!r}, which is still read.")
        elif name not in self._inputs:
            del self._tensors[name]


def _inherited_aliases(leaving: Sequence[Node], coming: Sequence[Node]) -> dict[str, str]:
    """Pass on the file's name of each node that leaves: to its namesake, or its output's writer."""
    kept = {node.alias for node in coming}
    unnamed = [node for node in coming if not node.alias]
    namesakes = {node.name for node in unnamed}
    writers = {name: node.name for node in unnamed for name in node.outputs}
    aliases = {}
    for old in leaving:
        if old.alias and old.alias not in kept:
            if old.name in namesakes:
                aliases[old.name] = old.alias
            elif old.outputs and old.outputs[0] in writers:
                aliases.setdefault(writers[old.outputs[0]], old.alias)
    return aliases
