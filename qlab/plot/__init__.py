"""Pictures: matplotlib figures that show themselves in a notebook, and the graph as SVG."""

from qlab.plot.figures.growth import growth
from qlab.plot.figures.integer_share import integer_share
from qlab.plot.figures.memory import memory
from qlab.plot.figures.outliers import outliers
from qlab.plot.figures.ranges import ranges
from qlab.plot.figures.ranking import ranking
from qlab.plot.graph.diagrams import graph_svg

__all__ = ["graph_svg", "growth", "integer_share", "memory", "outliers", "ranges", "ranking"]
