"""Finding the blocks that a large model repeats, so that a picture need show only one of them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from qlab.graph import Graph, Node
from qlab.runtime import constant_tensors
from qlab.support.frozen import Array

_MOST_NODES_UNFOLDED = 100  # a graph of this size is shown whole
_FEWEST_NODES_HIDDEN = 16
_LONGEST_BLOCK = 1500  # in steps

Step = list[Node]


@dataclass(frozen=True)
class Repeat:
    """Blocks that follow each other, with the same ops, attributes, shapes and wiring.

    Their weights and their scales may differ.
    """

    blocks: tuple[tuple[Node, ...], ...]

    def others(self, shown: int = 0) -> list[Node]:
        """Give the nodes of all blocks but one."""
        return [n for index, block in enumerate(self.blocks) if index != shown for n in block]


def steps_of(graph: Graph) -> list[Step]:
    """Group each node with those that only prepare its constants, as by dequantizing weights."""
    constants = constant_tensors(graph)
    places: dict[str, int] = {}
    for place, node in reversed(list(enumerate(graph.order))):
        readers = [places[reader.name] for name in node.outputs for reader in graph.readers(name)]
        follows = constants.issuperset(node.outputs)
        places[node.name] = min(readers, default=place) if follows else place
    steps: list[Step] = [[] for _ in graph.order]
    for node in graph.order:
        steps[places[node.name]].append(node)
    return [step for step in steps if step]


def repeats_to_fold(graph: Graph, fold: bool | None = None) -> list[Repeat]:
    """Give a graph's repeats, in order.

    By default there are none unless it has over 100 nodes, and one fold hides a quarter of them.

    Each step becomes a number, the same for steps that are alike. A block of p steps repeats where
    that row of numbers equals itself shifted by p. Where two overlap, the larger fold wins.
    """
    if not (len(graph.nodes) > _MOST_NODES_UNFOLDED if fold is None else fold):
        return []
    steps, numbers = steps_of(graph), dict[Hashable, int]()
    kinds = np.array([numbers.setdefault(_kind(graph, step[-1]), len(numbers)) for step in steps])
    sources = _sources(steps)
    taken, found = np.zeros(len(steps), bool), {}
    for start, end, period in sorted(_periodic_stretches(kinds), key=_steps_hidden, reverse=True):
        free = _longest(~taken[start:end])
        starts = _block_starts(sources, start + free.start, start + free.stop, period)
        blocks = [tuple(n for step in steps[at : at + period] for n in step) for at in starts]
        if sum(map(len, blocks[1:])) >= _FEWEST_NODES_HIDDEN:
            taken[starts[0] : starts[-1] + period] = True
            found[starts[0]] = Repeat(tuple(blocks))
    if fold is None and all(4 * len(each.others()) < len(graph.nodes) for each in found.values()):
        return []
    return [found[start] for start in sorted(found)]


def _kind(graph: Graph, node: Node) -> Hashable:
    tensors = (graph.tensors[name] for name in (*node.present_inputs, *node.outputs))
    return node.op, str(node.to_dict()["attrs"]), *((t.type_name, t.shape) for t in tensors)


def _sources(steps: Sequence[Step]) -> list[list[int]]:
    """Give, for each step, the steps that write what it reads. An input or a constant has -1."""
    writers = {name: at for at, step in enumerate(steps) for name in step[-1].outputs}
    return [[writers.get(name, -1) for name in step[-1].inputs] for step in steps]


def _periodic_stretches(kinds: Array) -> Iterator[tuple[int, int, int]]:
    """Give each (start, end, period) that has room for two periods or more."""
    for period in range(1, min(len(kinds) // 2, _LONGEST_BLOCK) + 1):
        starts, ends = _runs(kinds[period:] == kinds[:-period])
        is_long = ends - starts >= period
        for start, end in zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True):
            yield start, end + period, period


def _steps_hidden(stretch: tuple[int, int, int]) -> int:
    start, end, period = stretch
    return ((end - start) // period - 1) * period


def _runs(flags: Array) -> tuple[Array, Array]:
    """Give the starts and the ends of the runs of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _longest(flags: Array) -> range:
    return max(map(range, *_runs(flags)), key=len, default=range(0))


def _block_starts(sources: Sequence[Sequence[int]], start: int, end: int, period: int) -> list[int]:
    """Cut a periodic stretch into blocks, and keep the longest row of them that is wired alike."""
    count, slack = divmod(end - start, period)
    if count < 2:
        return []

    def crossing(first: int) -> int:
        """Count the steps of the first block from which the second one reads."""
        read = {at for step in sources[first + period : first + 2 * period] for at in step}
        return sum(first <= at < first + period for at in read)

    def wiring(first: int) -> list[list[int]]:
        return [[max(at - first, -1) for at in step] for step in sources[first : first + period]]

    # The stretch may take in a part of a block, such as the norm before a BERT's first one.
    first = min(range(start + slack, start - 1, -1), key=crossing)
    alike = groupby(range(first, first + count * period, period), key=wiring)
    return max((list(starts) for _, starts in alike), key=len)
