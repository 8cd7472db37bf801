"""Live views for a notebook. Their numbers come from the real kernels and passes.

Each function takes the settings that its controls start at, and gives a `View`.
"""

from qlab.widgets.clamp_view import range_vs_clamp
from qlab.widgets.dequantize_view import dequantizer
from qlab.widgets.explain_view import explainer
from qlab.widgets.explorer_view import explorer
from qlab.widgets.fixed_point_view import fixed_point
from qlab.widgets.minmax_view import minmax_relu
from qlab.widgets.quantizer_view import quantizer
from qlab.widgets.reorder_view import dequantization_past_relu
from qlab.widgets.stepper_view import stepper
from qlab.widgets.view import View
from qlab.widgets.what_if_view import WhatIf, what_if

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
