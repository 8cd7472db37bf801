"""A quantized model's nodes as they would compute on real values, each with its gradient."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qlab.graph import Graph, Node, Tensor
from qlab.quant import ACTIVATION_BOUNDS
from qlab.records import Plan, Run, at_node
from qlab.registry import current_registry
from qlab.runtime import Planner
from qlab.runtime.step import Step, merge_samples
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import counted, join_words

Stacks = Sequence[Array | None]


def nodes_between(
    graph: Graph, sources: Collection[str], ends: Collection[str]
) -> list["FloatNode"]:
    """Return the nodes through which the tensors `sources` act on `ends`, in the order of a run.

    Integers that are no codes, such as sizes and indices, carry no gradient. Raise if the op of one
    of these nodes has none.
    """
    moved = set(sources)
    for node in graph.order:
        if not moved.isdisjoint(node.inputs):
            moved.update(name for name in node.outputs if is_real(graph.tensors[name]))
    wanted, nodes = moved & set(ends), []
    for node in reversed(graph.order):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(moved.intersection(node.inputs))
            nodes.append(_on_reals(node))
    _check_gradients(nodes[::-1])
    tensors = {name: _as_float(t) if is_real(t) else t for name, t in graph.tensors.items()}
    # What is being learned must not be taken for a constant while a kernel prepares.
    fed = [name for name in sources if graph.tensors[name].data is not None]
    fed += [name for name, t in graph.tensors.items() if t.is_quantized and t.data is not None]
    tensors |= {name: replace(tensors[name], data=None) for name in fed}
    planner = Planner(
        replace(graph, tensors=tensors, inputs=(*graph.inputs, *fed)), backend="numpy"
    )
    return [FloatNode(planner, node, wanted) for node in reversed(nodes)]


def is_real(tensor: Tensor) -> bool:
    """Tell whether a tensor stands for real values: it holds floats, or codes with a scale."""
    return tensor.is_quantized or tensor.dtype is None or tensor.dtype.kind == "f"


def _as_float(tensor: Tensor) -> Tensor:
    if not tensor.is_quantized:
        return tensor
    return Tensor(tensor.name, np.dtype(np.float32), tensor.shape)


def _on_reals(node: Node) -> Node:
    """A `quantize` or a `dequantize` leaves the real value as it is."""
    op = current_registry().ops.get(node.op)
    return replace(node, op="identity", attrs={}) if op and op.converts else node


def _check_gradients(nodes: Sequence[Node]) -> None:
    if lacking := [node for node in nodes if node.op not in current_registry().gradients]:
        ops = list(dict.fromkeys(node.op for node in lacking))
        raise Error(
            f"There is no gradient for the op {join_words(map(repr, ops), 'or')}, so nothing "
            f"before node {lacking[0]} can learn. Write one with @qlab.gradient({ops[0]!r}) and "
            "qlab.register it, or install a plugin that has it. qlab.quantize needs none."
        )


class FloatNode:
    """One node without its rounding and its fused activation. It runs forward and backward."""

    def __init__(self, planner: Planner, node: Node, wanted: Collection[str]) -> None:
        activation = node.attrs.get("activation", "none")
        if is_clamp := activation != "none" and activation in ACTIVATION_BOUNDS:
            node = node.with_attrs(activation="none")
        self.activation_bounds = ACTIVATION_BOUNDS[activation if is_clamp else "none"]
        self._step = Step(planner, node)
        self._node, self._wanted = self._step.node, wanted
        self.name, self.inputs, self.outputs = node.name, self._node.inputs, self._node.outputs
        self._gradient = current_registry().gradients[node.op]
        self._culprit = current_registry().culprit(self._gradient)

    def forward(self, inputs: Stacks) -> list[Array]:
        """Return a stack for each output, from the op's float kernel."""
        return self._step(inputs)

    def backward(
        self, dys: Sequence[Array], inputs: Stacks, ys: Sequence[Array]
    ) -> Iterator[tuple[str, Array]]:
        """Yield the name and the gradient of each input that leads to something learned.

        As in a run, all samples go through in one call if the op's plan allows that. An input that
        the samples share gets the sum of their gradients.
        """
        count = len(ys[0])
        varying = {i for i, stack in enumerate(inputs) if stack is not None and len(stack) > 1}
        plan = self._step.choose_for([None if x is None else x[0, ...] for x in inputs]).plan
        goes_together = varying.issubset(set(plan.batch_inputs) - self._step.computed_settings)
        if varying and goes_together:
            found = self._for_all(dys, inputs, ys, plan)
        else:
            parts = [self._for_one(index, dys, inputs, ys) for index in range(count)]
            found = {i: np.concatenate([part[i] for part in parts]) for i in parts[0]}
        for position, dx in found.items():
            is_shared = position not in varying and len(dx) > 1
            yield self.inputs[position], dx.sum(0, keepdims=True) if is_shared else dx

    def _for_one(
        self, index: int, dys: Sequence[Array], inputs: Stacks, ys: Sequence[Array]
    ) -> dict[int, Array]:
        arrays = [None if x is None else x[index % len(x), ...] for x in inputs]
        dy, y = ([stack[index, ...] for stack in stacks] for stacks in (dys, ys))
        found = self._call(dy, arrays, y, self._step.choose_for(arrays).plan.run)
        return {position: dx[np.newaxis] for position, dx in found.items()}

    def _for_all(
        self, dys: Sequence[Array], inputs: Stacks, ys: Sequence[Array], plan: Plan
    ) -> dict[int, Array]:
        count = len(ys[0])
        stacks = {
            i: np.broadcast_to(x, (count, *x.shape[1:])) if i in plan.batch_inputs else x
            for i, x in enumerate(inputs)
            if x is not None
        }
        arrays = [merge_samples(stacks[i]) if i in stacks else None for i in range(len(inputs))]
        found = self._call([*map(merge_samples, dys)], arrays, [*map(merge_samples, ys)], plan.run)
        return {position: dx.reshape(stacks[position].shape) for position, dx in found.items()}

    def _call(
        self, dys: Sequence[Array], inputs: Stacks, ys: Sequence[Array], forward: Run
    ) -> dict[int, Array]:
        """Call the op's gradient on plain arrays. Return each wanted one by its position."""
        dy, y = (tuple(arrays) if len(arrays) > 1 else arrays[0] for arrays in (dys, ys))
        keywords = self._gradient.keywords({**self._node.attrs, "y": y, "forward": forward})
        with at_node(self._node, self._culprit):
            answer = self._gradient.backward(dy, *inputs, **keywords)
            dxs = list(answer) if isinstance(answer, tuple | list) else [answer]
            if len(dxs) > len(inputs):
                given = counted(len(dxs), "gradient")
                raise Error(f"{self._culprit} gave {given} for {counted(len(inputs), 'input')}.")
            dxs += [None] * (len(inputs) - len(dxs))
            return {
                position: self._summed_to(x, dx, self.inputs[position])
                for position, (x, dx) in enumerate(zip(inputs, dxs, strict=True))
                if x is not None and self.inputs[position] in self._wanted
            }

    def _summed_to(self, x: Array, answer: Any, name: str) -> Array:
        """Undo broadcasting: a value that is used many times gets the sum of their gradients."""
        if answer is None:
            raise Error(
                f"{self._culprit} gave None for {name!r}, so nothing before that can learn."
            )
        dx = np.asarray(answer, x.dtype)
        if dx.shape == x.shape:
            return dx
        sizes = (1,) * (dx.ndim - x.ndim) + x.shape
        total = dx.sum(tuple(a for a in range(dx.ndim) if sizes[a] == 1), keepdims=True)
        if total.shape != sizes:
            raise Error(f"{self._culprit} gave the shape {dx.shape} for {name!r}, not {x.shape}.")
        return np.reshape(total, x.shape)
