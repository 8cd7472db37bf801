"""The rewrites that a runtime makes as it loads a model, such as folding QDQ pairs."""

from contextlib import suppress

from qlab.graph import Graph
from qlab.registry import current_registry
from qlab.rewrite import transform
from qlab.support.errors import Error


def as_its_runtime_runs_it(graph: Graph) -> Graph:
    """Give the graph after the rewrites that its runtime makes on loading it.

    ONNX Runtime, for example, turns DequantizeLinear, Conv, QuantizeLinear into one integer
    convolution. Nodes keep their names. If the runtime makes no rewrites, the graph stays as it is.
    """
    arithmetic = current_registry().arithmetics.get(graph.arithmetic)
    with suppress(Error):  # a model that is too broken to rewrite is examined as it is
        if arithmetic and arithmetic.on_load:
            return transform(graph, arithmetic.on_load).graph
    return graph
