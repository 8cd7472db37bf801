"""Recording the run of one float layer, so that gradients can be taken back through it.

Gradients come as (probe, sample, value): several go back at once, and each sample is flat.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qlab.analysis.compare.layers import holds_reals
from qlab.graph import Graph, Node
from qlab.quant import ACTIVATION_BOUNDS
from qlab.records import Plan, Run, at_node
from qlab.registry import current_registry
from qlab.runtime import constant_tensors
from qlab.support.errors import Error
from qlab.support.frozen import Array


class _Call(NamedTuple):
    """One call of a kernel, on one sample or on several."""

    forward: Run
    inputs: Sequence[Any]
    outputs: Sequence[Array]


class Tape:
    """An observer of one run of a graph, which keeps what each kernel got and gave."""

    def __init__(self, graph: Graph) -> None:
        constants = constant_tensors(graph)
        self._varying = {n for n, t in graph.tensors.items() if holds_reals(t)} - constants
        self._calls: dict[Node, list[_Call]] = defaultdict(list)

    def instrument(self, node: Node, plan: Plan) -> Run:
        """Give a function that runs a node's plan, and records the call."""

        def recording(*inputs: Any) -> Any:
            answer = plan.run(*inputs)
            self._calls[node].append(_Call(plan.run, inputs, [*map(np.asarray, _each(answer))]))
            return answer

        return recording

    def saw(self, name: str, stack: Array, first: int) -> None:
        """Ignore a node's output, which its call has already given."""

    def backward(self, of_outputs: Mapping[str, Array]) -> dict[str, Array]:
        """Give the gradients of the graph's inputs. Raise if an op on the way has none."""
        gradients = dict(of_outputs)
        for node, calls in reversed(self._calls.items()):
            dys = {at: gradients.pop(n) for at, n in enumerate(node.outputs) if n in gradients}
            for name, dx in self._through(node, calls, dys) if dys else ():
                gradients[name] = gradients[name] + dx if name in gradients else dx
        return gradients

    def _through(
        self, node: Node, calls: Sequence[_Call], dys: Mapping[int, Array]
    ) -> Iterator[tuple[str, Array]]:
        """Yield the gradient of each input. `dys` has those of some outputs, by their position."""
        wanted = [at for at, name in enumerate(node.inputs) if name in self._varying]
        first, dy = next(iter(dys.items()))
        probes, samples, size = dy.shape
        found = {at: np.empty((probes, samples, 0), np.float32) for at in wanted}
        start = 0
        for call in calls:
            count = call.outputs[first].size // max(size, 1) or samples
            own = slice(start, start := start + count)
            for probe in range(probes):
                dxs = _chain_rule(node, call, {at: dy[probe, own] for at, dy in dys.items()})
                for at in wanted:
                    dx = _summed_to(call.inputs[at], dxs.get(at)).reshape(count, -1)
                    if not found[at].size:
                        found[at] = np.empty((probes, samples, dx.shape[1]), np.float32)
                    found[at][probe, own] = dx
        return ((node.inputs[at], dx) for at, dx in found.items())


def _chain_rule(node: Node, call: _Call, flat_dys: Mapping[int, Array]) -> dict[int, Any]:
    """Call the gradient of a node's op, after that of its fused activation."""
    registry, activation = current_registry(), node.attrs.get("activation", "none")
    if node.op not in registry.gradients or activation not in ACTIVATION_BOUNDS:
        raise Error(f"{node} has no gradient.")
    dys = [
        flat_dys[at].reshape(y.shape) if at in flat_dys else np.zeros_like(y)
        for at, y in enumerate(call.outputs)
    ]
    if activation != "none":
        low, high = ACTIVATION_BOUNDS[activation]
        dys = [dy * ((low < y) & (y < high)) for dy, y in zip(dys, call.outputs, strict=True)]
    dy, y = (tuple(arrays) if len(arrays) > 1 else arrays[0] for arrays in (dys, call.outputs))
    gradient = registry.gradients[node.op]
    keywords = gradient.keywords({**node.attrs, "y": y, "forward": call.forward})
    with at_node(node, registry.culprit(gradient)):
        return dict(enumerate(_each(gradient.backward(dy, *call.inputs, **keywords))))


def _summed_to(x: Array, dx: Any) -> Array:
    """Undo broadcasting: a value that is used many times gets the sum of their gradients."""
    if dx is None:
        raise Error("A gradient leaves out an input that is not constant.")
    sizes = (1,) * (np.ndim(dx) - x.ndim) + x.shape
    if np.shape(dx) != x.shape:
        dx = np.sum(dx, tuple(axis for axis in range(np.ndim(dx)) if sizes[axis] == 1))
    if np.size(dx) != x.size:
        raise Error("A gradient does not have the shape of its input.")
    return np.asarray(dx)


def _each(answer: Any) -> Sequence[Any]:
    return answer if isinstance(answer, tuple | list) else [answer]
