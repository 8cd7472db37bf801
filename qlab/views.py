"""The plugin with the built-in views.

Each is given by where it is, so that matplotlib and ipywidgets load only once one is used.
"""

from qlab.analysis.diff.result import Diff
from qlab.graph import Graph
from qlab.hookspecs import hookimpl
from qlab.records import ViewDef

# By folder of qlab/widgets. Each view is a function in the file of the same name.
_WIDGETS = {
    "lessons": (
        "atlas",
        "dequantization_past_relu",
        "dequantizer",
        "fixed_point",
        "minmax_relu",
        "quantizer",
        "range_vs_clamp",
    ),
    "models": (
        "budget",
        "error_vs_bits",
        "explainer",
        "explorer",
        "outliers",
        "format_grids",
        "next_tokens",
        "stepper",
        "tensor_map",
        "training",
        "what_if",
    ),
}


@hookimpl
def qlab_views() -> list[ViewDef]:
    """Return the views of `qlab.widgets`, and the pictures of a graph and of a diff."""
    return [
        *(
            ViewDef(name, f"qlab.widgets.{folder}.{name}:{name}")
            for folder, names in _WIDGETS.items()
            for name in names
        ),
        ViewDef("graph", "qlab.plot.graph.diagrams:notebook_forms", shows=Graph),
        ViewDef("diff", "qlab.plot.figures.growth:notebook_forms", shows=Diff),
    ]
