"""How far a graph can be run."""

from qlab.graph import Graph
from qlab.runtime.planning import Planner


def computable_tensors(graph: Graph) -> list[str]:
    """Give the inputs, and then each numeric tensor that no opaque node stands in the way of."""
    planner, names, blocked = Planner(graph), list(graph.inputs), set[str]()
    for node in graph.order:
        if planner.knows(node) and blocked.isdisjoint(node.inputs):
            names += [name for name in node.outputs if graph.tensors[name].type_name != "object"]
        else:
            blocked.update(node.outputs)
    return names
