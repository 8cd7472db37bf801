"""Writing the tensors of a subgraph."""

import numpy as np

from qlab import Array, Error, Tensor
from qlab_tflite.constants import decode_constant, encode_constant
from qlab_tflite.read_tensors import TYPE_NAMES
from qlab_tflite.tables import Table

_TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}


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


def int32s(values: object) -> Array:
    """Make the kind of vector that the schema uses for shapes and indexes."""
    return np.array(values, np.int32)


def write_tensor(tensor: Tensor, buffers: Buffers) -> Table:
    """Give a tensor's table. What qlab does not model is kept from the file that it came from."""
    table: Table = tensor.origin.get("tflite") or Table("Tensor", {})
    name = tensor.name.encode(errors="replace")
    if tensor.type_name == "object":
        kind = table.fields.get("Type", _TYPE_NUMBERS["resource"])
        return table.changed(Name=name, Type=kind, Buffer=buffers.add(tensor.origin.get("bytes")))
    if tensor.type_name not in _TYPE_NUMBERS:
        raise Error(f"The format has no type for {tensor.name!r}, which is {tensor.type_name}.")

    sparsity, raw = table.fields.get("Sparsity"), None
    if sparsity and _is_as_it_was_read(tensor, table):
        raw = tensor.origin["bytes"]
    elif tensor.data is not None:
        sparsity, raw = None, encode_constant(tensor.data, tensor.bits)

    shape = tensor.shape or ()
    return table.changed(
        Name=name,
        Type=_TYPE_NUMBERS[tensor.type_name],
        Shape=int32s([1 if size is None else size for size in shape]),
        ShapeSignature=_signature(shape, table),
        HasRank=tensor.shape is not None,
        Buffer=buffers.add(raw),
        Sparsity=sparsity,
        IsVariable=tensor.is_state,
        Quantization=_quantization(tensor, table.fields.get("Quantization")),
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


def _is_as_it_was_read(tensor: Tensor, table: Table) -> bool:
    if tensor.data is None or TYPE_NAMES[table["Type"]] != tensor.type_name:
        return False
    stored = decode_constant(
        tensor.origin["bytes"], tensor.type_name, table.items("Shape"), table["Sparsity"]
    )
    return np.array_equal(stored, tensor.data)


def _quantization(tensor: Tensor, table: Table | None) -> Table | None:
    if (params := tensor.quant) is None:
        return table and table.changed(Scale=None, ZeroPoint=None)  # it may still hold min and max
    return (table or Table("QuantizationParameters", {})).changed(
        Scale=np.ravel(params.scales()),
        ZeroPoint=np.ravel(params.zero_points()),
        QuantizedDimension=(params.axis or 0) % max(len(tensor.shape or ()), 1),
    )
