"""The parts of LiteRT's schema that came after the last release of the `tflite` package.

qlab computes with none of them. It has to know them to name them, and to write them back.
"""

from typing import Any

import flatbuffers
import numpy as np

from qlab import Array

# The fields that follow a table's older ones, in order. Each is an int32, or a vector of a type.
_BLOCKS = {"Scales": None, "ZeroPoints": None, "BlockSize": None}
NEWER_FIELDS: dict[str, dict[str, str | None]] = {
    "BlockwiseQuantization": {**_BLOCKS, "BlockShape": "int32"},
    "MultiAxisQuantization": {**_BLOCKS, "QuantizedDimensions": "int32"},
    "FullyConnectedOptions": {"QuantSpec": "uint8"},
    "StablehloCaseOptions": {"BranchSubgraphIndices": "int32"},
}
NEWER_NAMES = {
    "QuantizationDetails": {2: "BlockwiseQuantization", 3: "MultiAxisQuantization"},
    "BuiltinOptions2": {23: "StablehloCaseOptions"},
    "BuiltinOperator": {209: "STABLEHLO_CASE"},
    "TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"},
}


def read_slot(table: Any, slot: int, item_type: str | None) -> int | Array | None:
    """Give the int32 in a slot of a flatbuffer's table, or the vector of `item_type`."""
    place = 4 + 2 * slot  # in the vtable, which starts with two sizes
    if item_type is None:
        return int(table.GetSlot(place, 0, flatbuffers.number_types.Int32Flags))
    if not (offset := table.Offset(place)):
        return None
    return np.frombuffer(table.Bytes, item_type, table.VectorLen(offset), table.Vector(offset))
