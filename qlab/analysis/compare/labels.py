"""Reading the labels of a classifier's samples."""

from typing import Any

import numpy as np

from qlab.support.errors import Error, one_or_many
from qlab.support.frozen import Array


def class_numbers(labels: Any, samples: int, classes: int) -> Array:
    """Give each sample's class as the position of its score in the model's output.

    Labels may be numbers, numbers as text, or one-hot rows. Whatever could never equal such a
    position is refused, because it would count as a mistake of the model's.

    >>> class_numbers(["2", "0"], 2, 3), class_numbers([[0, 0, 1], [1, 0, 0]], 2, 3)
    (array([2, 0]), array([2, 0]))
    """
    if classes < 2:
        raise Error("Accuracy needs an output with one score for each class. Leave the labels out.")
    try:
        values = np.asarray(labels if hasattr(labels, "shape") else one_or_many(labels), np.float64)
    except (TypeError, ValueError) as problem:
        raise Error(
            f"Labels must be class numbers ({problem}). "
            "For names, pass [class_names.index(name) for name in labels]."
        ) from None
    if values.shape[-1:] == (classes,) and values.size != samples and values.ndim > 1:  # one-hot
        values = values.argmax(axis=-1)
    if values.size != samples:
        raise Error(f"There are {values.size} labels for {samples} samples. Give one for each.")
    if (invalid := np.setdiff1d(values, range(classes))).size:
        raise Error(
            f"The label {invalid[0]:g} is no class. The model gives {classes} scores, "
            f"so number the classes from 0 to {classes - 1}."
        )
    return values.ravel().astype(np.int64)
