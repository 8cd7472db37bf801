"""Live views for a notebook. Their numbers come from the real kernels and passes.

Each function takes the settings that its controls start at, and gives a `View`.
"""

from qlab.widgets.kit.view import View
from qlab.widgets.lessons.dequantization_past_relu import dequantization_past_relu
from qlab.widgets.lessons.dequantizer import dequantizer
from qlab.widgets.lessons.fixed_point import fixed_point
from qlab.widgets.lessons.minmax_relu import minmax_relu
from qlab.widgets.lessons.quantizer import quantizer
from qlab.widgets.lessons.range_vs_clamp import range_vs_clamp
from qlab.widgets.models.explainer import explainer
from qlab.widgets.models.explorer import explorer
from qlab.widgets.models.stepper import stepper
from qlab.widgets.models.what_if import WhatIf, what_if

__all__ = [
    "View",
    "WhatIf",
    "dequantization_past_relu",
    "dequantizer",
    "explainer",
    "explorer",
    "fixed_point",
    "minmax_relu",
    "quantizer",
    "range_vs_clamp",
    "stepper",
    "what_if",
]
