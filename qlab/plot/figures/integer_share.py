"""How much of a graph runs on integers, after each step of a trace."""

from matplotlib.ticker import MaxNLocator, PercentFormatter

from qlab.analysis.info.integer_share import integer_share as share_of
from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure
from qlab.rewrite import Trace
from qlab.support.errors import check_type


def integer_share(trace: Trace) -> Figure:
    """Plot the share of the arithmetic, and of the nodes, whose inputs are integers."""
    check_type("trace", trace, Trace, "qlab.transform(graph, ...)")
    points = [(0, *share_of(trace.original))]
    points += [(step + 1, *share_of(after)) for step, _, after in trace.rewrites()]
    steps, operations, nodes = zip(*points, strict=True)
    figure = Figure(
        8.0,
        3.3,
        f"{operations[0]:.1%} of the arithmetic is on integers at first, "
        f"and {operations[-1]:.1%} at the end",
    )
    axes = figure.axes_at(0.75, 0.5, 7.0, 2.1)
    (first,) = axes.step(steps, operations, where="post", clip_on=False, **style.DATA_LINE)
    (second,) = axes.step(steps, nodes, where="post", clip_on=False, **style.SECOND_LINE)
    axes.set(xlim=(0, max(steps[-1], 1)), ylim=(0, 1), xlabel="steps taken", ylabel="on integers")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color=style.RULE)
    figure.add_heading(
        {"operations, counting each multiply-add": first, "nodes that compute": second}
    )
    return figure
