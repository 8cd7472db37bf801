"""From the values that a tensor held on some data to its range."""

import math
from collections.abc import Mapping

from qlab import Calibrator, Error, TensorProfile, current_registry
from qlab.quant import Distribution
from qlab_passes.shared.ranges import Span


def calibrator_named(choice: str | Calibrator) -> Calibrator:
    """Return the calibrator of a name. One that is given as a record stays."""
    return choice if isinstance(choice, Calibrator) else current_registry().calibrators[str(choice)]


def chosen_range(calibrator: Calibrator, values: Distribution, codes: int) -> Span:
    """Return the range that a calibrator chooses, widened to hold 0. Raise if it gives none."""
    if not values.counts.any():
        return 0.0, 0.0
    culprit = current_registry().culprit(calibrator)
    try:
        low, high = map(float, calibrator.choose(values, codes))
    except Exception as crash:
        raise Error(f"{culprit} gave no (low, high): {crash!r}") from crash
    if not (math.isfinite(high - low) and low <= high):
        raise Error(f"{culprit} gave the impossible range [{low}, {high}].")
    return min(low, 0.0), max(high, 0.0)  # every range holds 0


def check_all_finite(floats: Mapping[str, TensorProfile]) -> None:
    """Raise if a tensor held NaN or infinity, and name the first such sample."""
    first_invalid = {
        name: each.first_invalid for name, each in floats.items() if each.first_invalid is not None
    }
    if first_invalid:
        name, sample = min(first_invalid.items(), key=lambda item: item[1])
        raise Error(f"Sample {sample} gives NaN or infinity in {name!r}. Remove or repair it.")
