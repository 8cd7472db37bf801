"""Divisors that come so near to 0 that their code could be the zero point."""

from typing import Any, NamedTuple

import numpy as np

from qlab import (
    Check,
    Graph,
    Node,
    computable_tensors,
    constant_tensors,
    inputs_by_role,
    prepare,
    samples_of,
)

# The input that must not be 0, by op
_DIVISOR_AT = {"div": 1, "floor_div": 1, "floor_mod": 1, "rsqrt": 0, "log": 0}
# An 8-bit step is up to 1/127 of the largest size. A divisor of four steps is off by 1/8 at most.
_SMALLEST_SAFE_SHARE = 4 / 127


class Division(NamedTuple):
    """A check that passes if a divisor comes too near 0, and the tensors that then stay float."""

    is_unsafe: Check
    tensors: tuple[str, ...]


def divisions(graph: Graph, data: Any) -> dict[str, Division]:
    """Judge each node that divides by a float, and return the verdicts by its name.

    A divisor is unsafe if its smallest size on the `data` is a small share of the largest size in
    it, or in what leads to it: a variance is 0 if all its squares round to 0. Without data, every
    computed divisor is unsafe.
    """
    constants = constant_tensors(graph)
    chains = [
        (node, _leading_to(graph, divisor, constants))
        for node in graph.order
        if (divisor := _divisor_of(graph, node)) and graph.tensors[divisor].type_name == "float32"
    ]
    names = {name for _, chain in chains for name in chain}
    sizes, found = _smallest_and_largest(graph, names, data), {}
    for node, chain in chains:
        # A root is judged by what is under it, where small values are smaller still.
        writer = graph.producer(chain[0])
        judged = chain[1:] if writer and writer.op == "sqrt" and chain[1:] else chain
        smallest, largest = np.transpose([sizes.get(name, (0, np.inf)) for name in judged])
        share = float(smallest[0] / largest.max()) if 0 < largest.max() < np.inf else 0.0
        check = Check("its smallest divisor over the largest", share, "<", _SMALLEST_SAFE_SHARE)
        found[node.name] = Division(check, (*node.outputs, *chain))
    return found


def _divisor_of(graph: Graph, node: Node) -> str | None:
    if node.op == "pow":  # x^-1 is 1 / x
        exponent = graph.tensors[node.inputs[1]].data
        return node.inputs[0] if exponent is not None and (exponent < 0).any() else None
    return node.inputs[_DIVISOR_AT[node.op]] if node.op in _DIVISOR_AT else None


def _smallest_and_largest(graph: Graph, names: set[str], data: Any) -> dict[str, tuple[Any, Any]]:
    """Return the smallest and the largest |value| of those tensors for which that can be told."""
    sizes: dict[str, tuple[Any, Any]] = {}

    def note(name: str, values: Any) -> None:
        smallest, largest = sizes.get(name, (np.inf, 0))
        found = np.abs(values, dtype=np.float64)
        sizes[name] = (found.min(initial=smallest), found.max(initial=largest))

    for name in names:
        if (stored := graph.tensors[name].data) is not None:
            note(name, stored)
    computed = [name for name in computable_tensors(graph) if name in names]
    if computed and data is not None:
        runner = prepare(graph, outputs=computed)
        for result in map(runner, samples_of(graph, data)):
            for name in computed:
                note(name, result[name])
    return sizes


def _leading_to(graph: Graph, divisor: str, constants: set[str]) -> list[str]:
    """Return a divisor, and the tensors before it for as long as each follows from just one.

    That takes in a variance and the epsilon that is added to it, and ends at a layer.
    """
    chain = [divisor]
    while (writer := graph.producer(chain[-1])) and (
        source := _one_source(graph, writer, constants)
    ):
        if (above := graph.producer(source)) and not _one_source(graph, above, constants):
            break
        chain.append(source)
    return chain


def _one_source(graph: Graph, node: Node, constants: set[str]) -> str | None:
    data, weights, _ = inputs_by_role(node, graph.tensors)
    varying = {tensor.name for tensor in data} - constants
    return varying.pop() if len(varying) == 1 and not (weights or node.op == "matmul") else None
