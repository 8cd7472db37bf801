"""Making graphs and patches by hand, with types and shapes from the op definitions."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from qlab.graph import ABSENT, Graph, Node, Patch, Tensor
from qlab.quant import QuantParams, code_range, is_integer, parse_type
from qlab.records import GraphView, OpDef, at_node
from qlab.registry import current_registry
from qlab.runtime.shapes import infer_outputs
from qlab.support.errors import Error, one_or_many, unknown
from qlab.support.frozen import Array, array_of_numbers


class _NodeMaker(ABC):
    """What `Builder` and `PatchBuilder` share. Every call gives the names of new tensors."""

    def __init__(self, ops: Mapping[str, OpDef], existing: Mapping[str, Tensor]) -> None:
        self._ops = ops
        self._nodes: list[Node] = []
        self._new: dict[str, Tensor] = {}
        # A ChainMap writes only to its first mapping.
        self._tensors = ChainMap(self._new, cast("MutableMapping[str, Tensor]", existing))

    @abstractmethod
    def _node_name(self, op: str) -> str: ...

    @abstractmethod
    def _tensor_name(self, stem: str) -> str: ...

    def constant(
        self,
        data: ArrayLike,
        *,
        quant: QuantParams | None = None,
        dtype: Any = None,
        name: str | None = None,
    ) -> str:
        """Add a constant. Python floats become float32 and Python integers int32."""
        values = _constant_values(data, dtype)
        return self._add(Tensor(name or self._tensor_name("c"), dtype, quant=quant, data=values))

    def op(
        self,
        op: str,
        /,
        *inputs: str | None,
        quant: QuantParams | Literal["auto"] | None = "auto",
        dtype: Any = None,
        name: str | None = None,
        **attrs: Any,
    ) -> Any:
        """Add a node, and give its output's name, or a tuple of names if it has several.

        None stands for an optional input that is left out. `quant` and `name` describe the first
        output, and `dtype` overrides its type rule. By default, an op that keeps its input's
        quantization passes it on. An op that no plugin defines needs `output_types=[...]`.
        """
        for tensor in inputs:
            self._check_is_tensor(tensor, optional=True)
        definition = self._ops.get(op)
        if definition is None and "output_types" not in attrs:
            hint = "For an op that no plugin defines, give output_types=[...]."
            raise unknown("op", op, self._ops, hint)

        node = Node(self._node_name(op), op, tuple(t or ABSENT for t in inputs), (), attrs)
        with at_node(node):
            if definition:
                count = definition.output_count(definition.complete_attrs(attrs))
            else:
                count = len(attrs["output_types"])
            names = [name if name and i == 0 else self._tensor_name("t") for i in range(count)]
            node = replace(node, outputs=tuple(names))
            if definition:
                node = replace(node, attrs=definition.complete(node).attrs)

        kept = self._kept_quantization(node)
        for position, output in enumerate(names):
            params = quant if position == 0 and quant != "auto" else kept
            self._add(Tensor(output, None if position else dtype, quant=params))
        self._nodes.append(node)
        return names[0] if count == 1 else tuple(names)

    def _kept_quantization(self, node: Node) -> QuantParams | None:
        definition = self._ops.get(node.op)
        if definition is None or not definition.keeps_quantization:
            return None
        return self._tensors[node.inputs[definition.positions(node, "data")[0]]].quant

    def _add(self, tensor: Tensor) -> str:
        if tensor.name in self._tensors:
            raise Error(f"There is already a tensor named {tensor.name!r}.")
        self._new[tensor.name] = tensor
        return tensor.name

    def _check_is_tensor(self, name: object, *, optional: bool = False) -> None:
        if name is None and optional:
            return
        if not isinstance(name, str):
            raise Error(
                f"Expected the name of a tensor, but got a {type(name).__name__}. "
                "constant(data) turns numbers into a tensor."
            )
        if name not in self._tensors:
            raise unknown("tensor", name, self._tensors)

    def _inferred(self) -> dict[str, Tensor]:
        """Give the new tensors, with their types and shapes filled in."""
        inferred = dict(self._new)
        tensors = ChainMap(inferred, self._tensors)
        for node in self._nodes:
            outputs = [tensors[name] for name in node.outputs]
            if definition := self._ops.get(node.op):
                complete = definition.complete(node)
                inputs = [tensors.get(name) for name in complete.inputs]
                outputs = infer_outputs(definition, complete, inputs, outputs)
            else:
                types = node.attrs["output_types"]
                outputs = [replace(t, dtype=dtype) for t, dtype in zip(outputs, types, strict=True)]
            inferred |= {tensor.name: tensor for tensor in outputs}
        return inferred


class Builder(_NodeMaker):
    """Makes a graph, one node at a time.

    >>> b = Builder()
    >>> x = b.input("x", "float32", (1, 4))
    >>> b.build(outputs=[b.op("relu", x)])
    <Graph graph: 1 node, float32[1,4] -> float32[1,4]>
    """

    def __init__(self, name: str = "graph") -> None:
        super().__init__(current_registry().ops, {})
        self._name = name
        self._inputs: list[str] = []
        self._tensors_named = 0

    def input(
        self,
        name: str,
        dtype: Any,
        shape: Sequence[int | str | None] | None,
        quant: QuantParams | None = None,
    ) -> str:
        """Add an input of the graph. A size that is None or a name is taken from the data."""
        if not name or not isinstance(name, str):
            raise Error(f"An input needs a name, not {name!r}.")
        if shape is not None and not _is_shape(shape):
            raise Error(f"The shape of {name!r} must be a tuple of sizes, not {shape!r}.")
        sizes: Any = None if shape is None else tuple(shape)
        self._inputs.append(self._add(Tensor(name, dtype, sizes, quant)))
        return name

    def build(self, outputs: str | Iterable[str], *, infer: bool = True) -> Graph:
        """Give the graph. With `infer=False` the nodes' outputs have no types or shapes yet."""
        names = tuple(one_or_many(outputs))
        for name in names:
            self._check_is_tensor(name)
        tensors = self._inferred() if infer else self._new
        return Graph(tuple(self._nodes), tensors, tuple(self._inputs), names, self._name)

    def _node_name(self, op: str) -> str:
        return f"{op}_{len(self._nodes)}"

    def _tensor_name(self, stem: str) -> str:
        while True:
            self._tensors_named += 1
            if (name := f"{stem}{self._tensors_named}") not in self._tensors:
                return name


class PatchBuilder(_NodeMaker):
    """Makes a patch inside a rule: build the new nodes on the graph's tensors, then `replace`."""

    def __init__(self, graph: GraphView) -> None:
        super().__init__(graph.ops, graph.tensors)
        self._graph = graph

    def replace(self, node: Node, result: str) -> Patch:
        """Give the patch in which the new tensor `result` takes the place of `node`'s output.

        The output keeps its name, so its readers notice nothing. Nodes that only `node` needed
        are removed with it, and a new node takes the name of a removed one with the same op.
        """
        if len(node.outputs) != 1 or not any(result in new.outputs for new in self._nodes):
            raise Error("replace() takes a node with one output, and an output of this builder.")
        old, tensors = self._graph.tensors[node.outputs[0]], self._inferred()
        new = tensors.pop(result)
        if old.dtype is not None and new.dtype is not None and old.dtype != new.dtype:
            raise Error(f"The replacement is {new.type_name}, but its readers get {old.type_name}.")

        def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(old.name if name == result else name for name in names)

        unused = self._unused_without(node)
        spare_names: dict[str, list[str]] = {}
        for removed in unused:
            spare_names.setdefault(removed.op, []).append(removed.name)
        nodes = [
            replace(
                new,
                name=spare_names[new.op].pop() if spare_names.get(new.op) else new.name,
                inputs=renamed(new.inputs),
                outputs=renamed(new.outputs),
            )
            for new in self._nodes
        ]
        return Patch(tuple(nodes), tuple(tensors.values()), tuple(n.name for n in unused))

    def _unused_without(self, node: Node) -> list[Node]:
        """Give `node`, and all nodes above it whose outputs would have no reader left."""
        still_read = {name for new in self._nodes for name in new.inputs}
        unused = {node.name: node}

        def is_unused(tensor: str) -> bool:
            if tensor in still_read or self._graph.is_output(tensor):
                return False
            return all(reader.name in unused for reader in self._graph.readers(tensor))

        pending = list(node.present_inputs)
        while pending:
            above = self._graph.producer(pending.pop())
            # An opaque or stateful node may do more than write its outputs.
            if above is None or above.op not in self._ops or self._ops[above.op].stateful:
                continue
            if above.name not in unused and all(map(is_unused, above.outputs)):
                unused[above.name] = above
                pending += above.present_inputs
        return list(unused.values())

    def _node_name(self, op: str) -> str:
        return self._graph.fresh_name(f"{op}_")

    def _tensor_name(self, stem: str) -> str:
        return self._graph.fresh_name(stem)


def _is_shape(shape: object) -> bool:
    return isinstance(shape, list | tuple) and all(
        size is None
        or (isinstance(size, str) and size.isidentifier())
        or (isinstance(size, int | np.integer) and size >= 0)
        for size in shape
    )


def _constant_values(data: ArrayLike, dtype: Any) -> Array:
    values = array_of_numbers(data, "A constant")
    if dtype is None and not isinstance(data, np.ndarray | np.generic):
        dtype = {"f": "float32", "i": "int32"}.get(values.dtype.kind)
    if dtype is None:
        return values
    storage, _ = parse_type(dtype)
    if is_integer(storage):
        low, high = code_range(dtype)
        if not ((low <= values) & (values <= high) & (values == np.round(values))).all():
            raise Error(f"A constant of type {dtype} holds whole numbers from {low} to {high}.")
    return values.astype(storage)
