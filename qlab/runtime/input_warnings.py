"""Noticing real values that were scaled for another model."""

import numpy as np

from qlab.graph import Tensor
from qlab.quant import representable_range
from qlab.support.errors import warn_about_data
from qlab.support.frozen import Array
from qlab.support.text import percent

_SAMPLES_JUDGED, _FEWEST_VALUES_JUDGED, _SHARE_FAR_OUTSIDE = 16, 16, 0.25
_PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255), (-128, 127))


def warn_if_misscaled(tensor: Tensor, stack: Array) -> None:
    """Warn if real values are scaled quite differently from what a quantized input was made for."""
    values = stack[:_SAMPLES_JUDGED]
    if tensor.quant is None or tensor.quant_fault or values.size < _FEWEST_VALUES_JUDGED:
        return
    low, high = representable_range(tensor.quant, tensor.type_name)
    least, most, slack = float(values.min()), float(values.max()), (high - low) / 4
    far_outside = np.count_nonzero((values < low - slack) | (values > high + slack))
    if far_outside > _SHARE_FAR_OUTSIDE * values.size:
        harm = f"{percent(far_outside / values.size)} of it lies far outside"
    elif 0 < most - least < (high - low) / 100:
        harm = "it fills under a hundredth of that"
    else:
        return
    message = (
        f"The input {tensor.name!r} takes real values from {low:.4g} to {high:.4g}, but the data "
        f"runs from {least:.4g} to {most:.4g}, so {harm}. {_likely_fix(least, most, low, high)}"
    )
    warn_about_data(message)


def _likely_fix(least: float, most: float, low: float, high: float) -> str:
    def nearest(first: float, last: float) -> tuple[int, int] | None:
        fitting = (
            span
            for span in _PIXEL_RANGES
            if np.allclose(span, (first, last), 0, (span[1] - span[0]) / 3)
        )
        return next(fitting, None)

    given, wanted = nearest(least, most), nearest(low, high)
    if not (given and wanted) or given == wanted:
        return "Scale it as in training."
    factor = (wanted[1] - wanted[0]) / (given[1] - given[0])
    scaled = f"x / {1 / factor:g}" if factor < 1 else f"x * {factor:g}"
    offset = wanted[0] - given[0] * factor
    return f"If these are pixels, pass {scaled}{f' {offset:+g}' if offset else ''}."
