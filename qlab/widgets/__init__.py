"""Live views for a notebook. Their numbers come from the real kernels and passes.

Each function takes the values that its controls start at, and returns a `View`. The functions come
from plugins, through the hook `qlab_views`; qlab/views.py lists the built-in ones. To write one,
use `View`, `Scene`, `controls` and `LiveFigure`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from qlab.plot.kit.live import LiveFigure
from qlab.registry.views import widget_function, widget_names
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.variables import given
from qlab.widgets.kit.view import View
from qlab.widgets.models.what_if import WhatIf

if TYPE_CHECKING:  # at run time, __getattr__ asks the registry for these
    from qlab.widgets.lessons.atlas import atlas
    from qlab.widgets.lessons.dequantization_past_relu import dequantization_past_relu
    from qlab.widgets.lessons.dequantizer import dequantizer
    from qlab.widgets.lessons.fixed_point import fixed_point
    from qlab.widgets.lessons.minmax_relu import minmax_relu
    from qlab.widgets.lessons.quantizer import quantizer
    from qlab.widgets.lessons.range_vs_clamp import range_vs_clamp
    from qlab.widgets.models.budget import budget
    from qlab.widgets.models.error_vs_bits import error_vs_bits
    from qlab.widgets.models.explainer import explainer
    from qlab.widgets.models.explorer import explorer
    from qlab.widgets.models.format_grids import format_grids
    from qlab.widgets.models.next_tokens import next_tokens
    from qlab.widgets.models.outliers import outliers
    from qlab.widgets.models.stepper import stepper
    from qlab.widgets.models.tensor_map import tensor_map
    from qlab.widgets.models.training import training
    from qlab.widgets.models.what_if import what_if

__all__ = [
    "LiveFigure",
    "Scene",
    "View",
    "WhatIf",
    "atlas",
    "budget",
    "controls",
    "dequantization_past_relu",
    "dequantizer",
    "error_vs_bits",
    "explainer",
    "explorer",
    "fixed_point",
    "format_grids",
    "given",
    "minmax_relu",
    "next_tokens",
    "outliers",
    "quantizer",
    "range_vs_clamp",
    "stepper",
    "tensor_map",
    "training",
    "what_if",
]


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):  # tools probe a module for such names, which need load no plugin
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return widget_function(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *widget_names()})
