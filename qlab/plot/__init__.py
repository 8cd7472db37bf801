"""Pictures: matplotlib figures that show themselves in a notebook, and the graph as SVG."""

from qlab.plot.graph_plot import graph_svg
from qlab.plot.growth_plot import growth
from qlab.plot.range_plot import ranges
from qlab.plot.ranking_plot import ranking
from qlab.plot.share_plot import integer_share

__all__ = ["graph_svg", "growth", "integer_share", "ranges", "ranking"]
