"""A plugin's ops in a file.

One with no `Spelling` is a custom op of its own name, with its attributes as a FlexBuffer map.
So are the custom ops that LiteRT itself ships with.
"""

import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from qlab import Error, OpDef, Spelling
from qlab_tflite.spellings import BY_OP
from qlab_tflite.tables import enum_value

SHIPPED_WITH_LITERT = ("TFLite_Detection_PostProcess",)


def spelling_of(definition: OpDef) -> Spelling | None:
    """Give an op's spelling, unless it is one of the format's own or of another runtime's."""
    if "tflite" in definition.spellings:
        return definition.spellings["tflite"]
    if definition.standard and definition.name in SHIPPED_WITH_LITERT:
        return Spelling(definition.name, partial(decode_known, definition), _encode)
    is_taken = (
        definition.name in BY_OP or enum_value("BuiltinOperator", definition.name) is not None
    )
    return None if definition.standard or is_taken else Spelling(definition.name, _decode, _encode)


def decode_known(definition: OpDef, options: bytes) -> dict[str, Any]:
    """Read an op's attributes, and pass over a converter's own notes, as LiteRT does."""
    stated = _decode(options)
    return definition.complete_attrs({k: v for k, v in stated.items() if k in definition.attrs})


def _encode(attrs: Mapping[str, Any]) -> bytes:
    plain = {
        k: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for k, v in attrs.items()
    }
    return bytes(flexbuffers.Dumps(plain)) if plain else b""


def _decode(options: bytes) -> Mapping[str, Any]:
    try:
        attrs = flexbuffers.Loads(options) if options else {}
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError, struct.error):
        attrs = None
    if not isinstance(attrs, dict):
        raise Error("Its custom options are no FlexBuffer map.")
    return attrs
