"""The checker for the lessons' exercises, and the broken models to practise on."""

from typing import Any

from qlab.exercises import (
    on_activations,
    on_calibration,
    on_codes,
    on_fitting,
    on_formats,
    on_language_models,
    on_outliers,
    on_pipelines,
    on_plugins,
    on_rounding,
    on_training,
    on_types,
    on_weights,
)
from qlab.exercises.broken_models import broken_model
from qlab.exercises.checker import Feedback, judge
from qlab.support.frozen import FrozenMap

__all__ = ["Feedback", "broken_model", "check", "names"]

_EXERCISES = FrozenMap(
    {
        **on_codes.EXERCISES,
        **on_activations.ON_REMOVING,
        **on_types.EXERCISES,
        **on_activations.ON_MOVING,
        **on_rounding.EXERCISES,
        **on_pipelines.EXERCISES,
        **on_calibration.EXERCISES,
        **on_plugins.EXERCISES,
        **on_weights.EXERCISES,
        **on_fitting.EXERCISES,
        **on_formats.EXERCISES,
        **on_outliers.EXERCISES,
        **on_language_models.EXERCISES,
        **on_training.EXERCISES,
    },
    kind="exercise",
)


def names() -> list[str]:
    """Give the names of all exercises."""
    return list(_EXERCISES)


def check(name: str, answer: Any) -> Feedback:
    """Try an answer on some inputs, and say what is wrong with it, if anything."""
    return judge(_EXERCISES[name], answer)
