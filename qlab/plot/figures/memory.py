"""How much memory a model's activations take as each node runs."""

import numpy as np
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from qlab.analysis.info.memory import byte_count, lifetimes
from qlab.analysis.info.result import Info
from qlab.analysis.info.run import info
from qlab.graph import Graph
from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure
from qlab.runtime import constant_tensors
from qlab.support.errors import Error, check_type
from qlab.support.text import shorten

_MOST_NODES_NAMED = 40


def memory(model: Graph | Info) -> Figure:
    """Plot the bytes of the activations that are alive as each node runs, and mark their peak.

    `model` is a graph, or what `qlab.info` gave for one.
    """
    counted = info(model) if isinstance(model, Graph) else model
    check_type("model", counted, Info, "qlab.info(graph)")
    if counted.peak_node is None:
        raise Error("The graph has no nodes, so there is no run to plot.")
    graph, peak = counted.graph, counted.peak_activation_bytes
    sizes = {n: byte_count(graph.tensors[n]) for n in lifetimes(graph, constant_tensors(graph))}
    alive = [each.peak_activation_bytes for each in counted.nodes]
    own = [
        sum(sizes.get(name) or 0 for name in {*node.inputs, *node.outputs}) for node in graph.order
    ]

    has_names = len(alive) <= _MOST_NODES_NAMED
    below = 1.4 if has_names else 0.5
    amount = f"{peak:,} bytes{' or more' * (None in sizes.values())}"
    figure = Figure(
        8.0, below + 2.8, f"Activations peak at {amount}, in {shorten(counted.peak_node.name, 32)}"
    )
    axes = figure.axes_at(1.05, below, 6.7, 2.1)
    edges = np.arange(len(alive) + 1) - 0.5
    waiting = axes.stairs(alive, edges, fill=True, color=style.DATA_FILL, linewidth=0)
    in_use = axes.stairs(own, edges, fill=True, **style.DATA_BAR)
    line = axes.axhline(peak, **style.SECOND_LINE)
    axes.plot(alive.index(peak), peak, "v", color=style.INK, clip_on=False)
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1.08 * max(peak, 1)), ylabel="bytes")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if has_names:
        names = [shorten(node.name, 20) for node in graph.order]
        axes.set_xticks(
            range(len(names)),
            names,
            parse_math=False,
            rotation=55,
            ha="right",
            rotation_mode="anchor",
        )
        axes.vlines(edges[1:-1], 0, peak, color=style.PAPER, linewidth=1.5, zorder=1.5)
    else:
        axes.set_xlabel("nodes, in the order that they run")
    figure.add_heading(
        {"the node's inputs and outputs": in_use, "kept for later": waiting, "peak": line}
    )
    return figure
