"""How the schema holds a tensor's type, shape and name. Reading and writing both need this."""

from collections.abc import Container

import numpy as np

from qlab import Array
from qlab_tflite.tables import enum_names

TYPE_NAMES = {code: name.lower() for code, name in enum_names("TensorType").items()}
TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}


def int32s(values: object) -> Array:
    """Make the kind of vector that the schema uses for shapes and indexes."""
    return np.array(values, np.int32)


def unused_name(name: str, taken: Container[str]) -> str:
    """Give a name, with as many underscores behind it as make it new."""
    while name in taken:
        name += "_"
    return name
