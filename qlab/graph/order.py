"""Putting nodes in an order in which they can run."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from qlab.graph.node import Node
from qlab.support.errors import Error
from qlab.support.text import join_words


def execution_order(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Put each node after those that it reads from, and otherwise keep the given order.

    Keeping it matters, because nodes that share state depend on each other with no edge between
    them. Takes O(edges + nodes * log(nodes)).
    """
    produced = {name for node in nodes for name in node.outputs}
    waiting_for: dict[str, list[int]] = defaultdict(list)
    missing = [0] * len(nodes)
    for position, node in enumerate(nodes):
        for name in produced.intersection(node.inputs):
            waiting_for[name].append(position)
            missing[position] += 1

    ready = [position for position, count in enumerate(missing) if count == 0]
    ordered = []
    while ready:
        node = nodes[heapq.heappop(ready)]
        ordered.append(node)
        for name in node.outputs:
            for position in waiting_for[name]:
                missing[position] -= 1
                if missing[position] == 0:
                    heapq.heappush(ready, position)

    if stuck := [node for node, count in zip(nodes, missing, strict=True) if count]:
        raise Error(f"The graph has a cycle, so {join_words(stuck[:5])} can never run.")
    return tuple(ordered)
