"""A model's metadata: GGUF's keys and typed values. A folder's are put into this form too."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from gguf import GGUFValue, GGUFValueType

from qlab import Error

Metadata: TypeAlias = Mapping[str, GGUFValue]
Kind = TypeVar("Kind", bool, int, float, str)

ARCHITECTURE = "general.architecture"
ORIGIN = "gguf"  # the key in `Graph.origin` that holds a `Source`
MOST_TEXT_BYTES = 128 << 20  # of a string or a JSON file. The largest tokenizer.json has a quarter.

_TYPES = {
    bool: GGUFValueType.BOOL,
    int: GGUFValueType.UINT32,
    float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING,
}


class UnsupportedError(Error):
    """A sound model that needs something which qlab lacks. `clause` names that thing."""

    def __init__(self, clause: str) -> None:
        super().__init__(f"{clause}.")
        self.clause = clause


@dataclass(frozen=True)
class Source:
    """What a graph keeps of its file or folder, so that it can be saved.

    Attributes:
        metadata: All keys, those of the tokenizer and the chat template included.
        types: The GGUF type of each tensor, by its name, in the file's order.
        unwritable: Why the metadata falls short of the folder that it was made from, if it does.
    """

    metadata: Metadata
    types: Mapping[str, str]
    unwritable: str = ""


def typed(values: Mapping[str, Any]) -> dict[str, GGUFValue]:
    """Give Python values the types that llama.cpp expects of them. None is left out."""
    return {key: _typed(value) for key, value in values.items() if value not in (None, [])}


def _typed(value: Any) -> GGUFValue:
    if not isinstance(value, list):
        return GGUFValue(value, _TYPES[type(value)])
    return GGUFValue(value, GGUFValueType.ARRAY, GGUFValueType.get_type(value[0]))


def value_of(metadata: Metadata, key: str, kind: type[Kind], default: Kind | None = None) -> Kind:
    """Give the value of a key, which must be of this kind. With no default, it must be there."""
    if key not in metadata and default is None:
        raise Error(f"its metadata lacks {key}.")
    value = metadata[key].value if key in metadata else default
    if isinstance(value, list):
        raise UnsupportedError(f"a list of values for {key} is not implemented")
    if type(value) is not kind:
        raise Error(f"its {key} must be of the type {kind.__name__}, but is {value!r:.40}.")
    return value


def list_of(metadata: Metadata, key: str, kind: type[Kind]) -> list[Kind]:
    """Give the list under a key, whose items must be of this kind. It is empty if there is none."""
    values = metadata[key].value if key in metadata else []
    if not isinstance(values, list) or (values and type(values[0]) is not kind):
        raise Error(f"its {key} must be a list of the type {kind.__name__}.")
    return values
