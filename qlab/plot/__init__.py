"""Pictures. Each is a matplotlib `Figure` that shows itself in a notebook."""

from qlab.plot.range_plot import ranges

__all__ = ["ranges"]
