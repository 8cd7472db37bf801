"""Seeded random graphs, from small to large."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from qlab.graph import Graph, Shape, Tensor
from qlab.quant import QuantParams, code_range, parse_type
from qlab.rewrite.builder import Builder
from qlab.support.errors import Error, check_numbers, one_or_many
from qlab.support.frozen import Array
from qlab.support.text import quoted

Choice = TypeVar("Choice")

_LARGEST_SIZE = 7


class Draw(Builder):
    """A `Builder` that also makes seeded random choices. `size` limits each axis's length."""

    def __init__(self, seed: int, size: int) -> None:
        super().__init__(f"seed {seed}")
        self.rng, self.size = np.random.default_rng(seed), size

    def pick(self, *choices: Choice) -> Choice:
        """Give one of the choices."""
        return choices[self.rng.integers(len(choices))]

    def shape(self, rank: int | None = None) -> Shape:
        """Give a shape. Its first size is often 1, as that of a model for one sample is."""
        first, *others = self.rng.integers(1, self.size + 1, rank or self.pick(1, 2, 3, 4)).tolist()
        return (self.pick(1, first), *others)

    def params(self, dtype: str) -> QuantParams | None:
        """Give random parameters for an integer type, or None for any other type.

        Half of the scales are powers of two, since those make ties, where rounding rules differ.
        """
        if parse_type(dtype)[0].kind not in "iu":
            return None
        low, high = code_range(dtype)
        scale = self.pick(2.0 ** self.rng.integers(0, 6), self.rng.uniform(1, 30)) / (
            high - low + 1
        )
        zero_point = self.pick(
            low, high, (low + high + 1) // 2, int(self.rng.integers(low, high + 1))
        )
        return QuantParams(np.float32(scale), zero_point if high - low < 256 else 0)

    def values(self, dtype: str, shape: Sequence[int]) -> Array:
        """Give an array. Many of its integers are their type's extremes, and some floats are 0."""
        storage, _ = parse_type(dtype)
        if storage.kind not in "iu":
            return np.asarray(
                self.rng.normal(0, 3, shape) * (self.rng.random(shape) > 0.1), storage
            )
        low, high = code_range(dtype)
        spare = (high - low) // 8
        return np.asarray(
            np.clip(self.rng.uniform(low - spare, high + spare, shape), low, high), storage
        )

    def tensor(self, dtype: str, shape: Sequence[int]) -> str:
        """Add an input, with random parameters if it holds integers."""
        return self.input(f"x{len(self._inputs)}", dtype, shape, self.params(dtype))


Graphs: TypeAlias = Callable[[Draw], Graph] | Graph | Iterable[Graph]


def try_each(graphs: Graphs, trials: int, find_fault: Callable[[Graph, Draw], str | None]) -> None:
    """Call `find_fault` on each graph, and raise an `AssertionError` at the first fault.

    If `graphs` is a function, it builds `trials` graphs, from small to large. `find_fault`
    describes a fault, or gives None.
    """
    check_numbers(trials=trials, whole=True)
    given = None if callable(graphs) else one_or_many(graphs)
    count = trials if given is None else len(given)
    if count < 1:
        raise Error("There is no graph to check.")
    for seed in range(count):
        draw = Draw(seed, 1 + seed * _LARGEST_SIZE // count)
        graph = graphs(draw) if callable(graphs) else (given or [])[seed]
        if not isinstance(graph, Graph):
            raise Error(
                "Give graphs, or a function that takes a Draw and returns draw.build(outputs), "
                f"not {quoted(graph)}."
            )
        try:
            fault = find_fault(graph, draw)
        except Error as problem:
            raise AssertionError(f"{problem}\n{_listing(graph)}") from problem
        if fault:
            raise AssertionError(f"{fault}\n{_listing(graph)}")


def random_inputs(graph: Graph, draw: Draw) -> dict[str, Any]:
    """Give a value for each input."""
    tensors: list[Tensor] = [graph.tensors[name] for name in graph.inputs]
    return {t.name: draw.values(t.type_name, [n or 2 for n in t.shape or ()]) for t in tensors}


def _listing(graph: Graph, most: int = 8) -> str:
    lines = [f"The graph ({graph.name}):"]
    lines += [f"  {name}: {graph.tensors[name].describe()}" for name in graph.inputs]
    for node in graph.order[:most]:
        arguments = [*node.present_inputs, *(f"{k}={v!r}" for k, v in node.attrs.items())]
        results = ", ".join(f"{n}: {graph.tensors[n].describe()}" for n in node.outputs)
        lines.append(f"  {results} = {node.op}({', '.join(arguments)})")
    return "\n".join(lines)
