"""Writing the tensors of a subgraph."""

from collections.abc import Mapping

import numpy as np

from qlab import Array, Error, Tensor
from qlab_tflite.blocks import blockwise_table, is_as_read
from qlab_tflite.constants import decode_constant, encode_constant
from qlab_tflite.tables import Table
from qlab_tflite.tensor_fields import TYPE_NAMES, TYPE_NUMBERS, int32s


class Buffers:
    """The file's list of buffers. Equal constants share one."""

    def __init__(self) -> None:
        self._indexes = {b"": 0}  # buffer 0 is always empty

    def add(self, raw: Array | None) -> int:
        """Give the index of the buffer that holds these bytes."""
        return self._indexes.setdefault(b"" if raw is None else raw.tobytes(), len(self._indexes))

    def tables(self) -> tuple[Table, ...]:
        """Give the buffers in order."""
        contents = (np.frombuffer(raw, np.uint8) if raw else None for raw in self._indexes)
        return tuple(Table("Buffer", {"Data": content}) for content in contents)


def write_tensor(tensor: Tensor, buffers: Buffers, indexes: Mapping[str, int]) -> Table:
    """Give a tensor's table. What qlab does not model is kept from the file that it came from.

    `indexes` has the new number of each tensor that holds its blockwise parameters, by field.
    """
    table: Table = tensor.origin.get("tflite") or Table("Tensor", {})
    # The reader made up a name where the file had none, or had one twice.
    is_renamed = tensor.name != tensor.origin.get("name")
    name = tensor.name.encode(errors="replace") if is_renamed else table["Name"]
    if tensor.type_name == "object":
        kind = table.fields.get("Type", TYPE_NUMBERS["resource"])
        return table.changed(Name=name, Type=kind, Buffer=buffers.add(tensor.origin.get("bytes")))
    if tensor.type_name not in TYPE_NUMBERS:
        raise Error(f"The format has no type for {tensor.name!r}, which is {tensor.type_name}.")

    sparsity, raw = table.fields.get("Sparsity"), None
    if stays_sparse(tensor):
        raw = tensor.origin["bytes"]
    elif tensor.data is not None:
        sparsity, raw = None, encode_constant(tensor.data, tensor.bits)

    shape = tensor.shape or ()
    return table.changed(
        Name=name,
        Type=TYPE_NUMBERS[tensor.type_name],
        Shape=int32s([1 if size is None else size for size in shape]),
        ShapeSignature=_signature(shape, table),
        HasRank=_has_rank(tensor, table),
        Buffer=buffers.add(raw),
        Sparsity=sparsity,
        IsVariable=tensor.is_state or "is_variable" in tensor.origin,
        Quantization=_quantization(tensor, table, indexes),
    )


def _signature(shape: tuple[int | None, ...], table: Table) -> Array | None:
    """Mark the open sizes with -1. Those that the file had left open stay so."""
    old = table.items("ShapeSignature") if "ShapeSignature" in table.fields else ()
    if (
        old
        and len(old) == len(shape)
        and all(a in (-1, b) for a, b in zip(old, shape, strict=True))
    ):
        return int32s(old)
    return int32s([-1 if size is None else size for size in shape]) if None in shape else None


def _has_rank(tensor: Tensor, table: Table) -> bool:
    """Older converters never set the flag. It is needed only where the shape is new."""
    is_as_read = "Shape" in table.fields and table.items("Shape") == tensor.shape
    return bool(table["HasRank"]) if is_as_read else tensor.shape is not None


def stays_sparse(tensor: Tensor) -> bool:
    """Tell whether a tensor was stored sparse, and still has the values that it was read with."""
    table = tensor.origin.get("tflite")
    if not (table and table["Sparsity"]) or tensor.origin["bytes"] is None:
        return False
    if tensor.data is None or TYPE_NAMES[table["Type"]] != tensor.type_name:
        return False
    stored = decode_constant(
        tensor.origin["bytes"], tensor.type_name, table.items("Shape"), table["Sparsity"]
    )
    return np.array_equal(stored, tensor.data)


def _quantization(tensor: Tensor, table: Table, indexes: Mapping[str, int]) -> Table | None:
    old: Table | None = table.fields.get("Quantization")
    if old and old["Details"]:
        if is_as_read(tensor):
            return old.changed(Details=old["Details"].changed(**indexes))
        old = None
    if tensor.quant and tensor.quant.blocks:
        return blockwise_table(tensor.quant.blocks.shape[1] or 0, indexes["Scales"])
    if (params := tensor.quant) is None:
        was_codes = old and old.items("Scale") and "int" in TYPE_NAMES[table["Type"]]
        return old.changed(Scale=None, ZeroPoint=None) if old and was_codes else old

    scales, zero_points = np.ravel(params.scales()), np.ravel(params.zero_points())
    new = (old or Table("QuantizationParameters", {})).changed(
        Scale=scales, ZeroPoint=zero_points, DetailsType=0, Details=None
    )
    if params.axis is not None:
        rank = len(tensor.shape or ())
        new = new.changed(QuantizedDimension=params.axis + rank * (params.axis < 0))
    if old and old.items("Scale"):
        same_zeros = set(old.items("ZeroPoint") or (0,)) == set(new.items("ZeroPoint"))
        if old.items("Scale") != new.items("Scale") or not same_zeros:
            new = new.changed(Min=None, Max=None)  # they were the range of the old parameters
        if params.axis is None and new["QuantizedDimension"] >= len(tensor.shape or ()):
            new = new.changed(QuantizedDimension=0)  # LiteRT checks it even beside one scale
    return new
