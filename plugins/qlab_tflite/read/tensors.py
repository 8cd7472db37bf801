"""Reading the tensors of a subgraph."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qlab import Array, Error, QuantParams, Tensor, current_limits
from qlab_tflite.blocks import BLOCKWISE, with_blocks
from qlab_tflite.constants import decode_constant
from qlab_tflite.tables import Table
from qlab_tflite.tensor_fields import TYPE_NAMES, unused_name

# NumPy has no such types. A tensor of one can be named and wired up, but not computed with.
_NOT_NUMBERS = ("string", "resource", "variant", "bfloat16", "float8_e4m3fn", "float8_e5m2")
_NEWER_QUANTIZATIONS = {3: "multi-axis"}
# The fields of those quantizations that hold the index of another tensor.
_PARAMETER_FIELDS = ("Scales", "ZeroPoints")


def read_tensors(tables: Sequence[Table], buffers: Sequence[Array | None]) -> list[Tensor]:
    """Give the tensors in the file's order, with names that are unique and not empty."""
    wanted = [(table["Name"] or b"").decode(errors="replace") for table in tables]
    taken, seen, tensors = set(wanted), set(), []
    unpacked = 0
    for index, (table, own_name) in enumerate(zip(tables, wanted, strict=True)):
        name = own_name
        if not name or name in seen:
            name = unused_name(f"{name or 'tensor'}_{index}", taken)
        taken.add(name)
        seen.add(name)
        try:
            tensors.append(_read_tensor(table, name, buffers))
        except Error as problem:
            raise Error(f"Tensor {index} ({name!r}): {problem}") from None
        # Many tensors may unpack one buffer, each into a copy of its own.
        if (data := tensors[-1].data) is not None and not np.may_share_memory(
            data, tensors[-1].origin["bytes"]
        ):
            unpacked += data.nbytes
            current_limits().check("file_bytes", unpacked, "The size in bytes of all unpacked data")
    return [_with_parameter_tensors(tensor, tensors) for tensor in tensors]


def tensor_at(tensors: Sequence[Tensor], index: int) -> Tensor:
    """Give the tensor at an index from the file."""
    if not 0 <= index < len(tensors):
        raise Error(f"It refers to tensor {index}, but there are {len(tensors)}.")
    return tensors[index]


def unsupported_trait(tensor: Tensor, *, is_dense_weights: bool) -> str | None:
    """Say, as a clause, why qlab cannot compute with a tensor that it has read, if it cannot."""
    params = tensor.origin["tflite"]["Quantization"]
    if params and params["DetailsType"] == BLOCKWISE:
        if not (tensor.quant and is_dense_weights):
            return (
                f"{tensor.name!r} has blockwise quantization, which is implemented only for a "
                "dense layer's int4 weights, in whole blocks with float16 scales and no zero "
                "points. Quantize the model so, or per tensor or per channel"
            )
    elif params and (params["DetailsType"] or params.is_newer):
        kind = _NEWER_QUANTIZATIONS.get(params["DetailsType"], "custom")
        return (
            f"{tensor.name!r} has {kind} quantization, which is not implemented. "
            "Quantize the model per tensor or per channel instead"
        )
    if tensor.is_state and tensor.data is not None:
        return f"{tensor.name!r} has both is_variable and stored values, which LiteRT refuses"
    return None


def _with_parameter_tensors(tensor: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    """Note the tensors that hold blockwise scales and zero points, since no node reads them."""
    params = tensor.origin["tflite"]["Quantization"]
    if not (params and params["Details"]):
        return tensor
    indexes = {name: params["Details"].fields.get(name, -1) for name in _PARAMETER_FIELDS}
    found = {name: tensor_at(tensors, index) for name, index in indexes.items() if index != -1}
    return with_blocks(replace(tensor, origin={**tensor.origin, "parameters": found}), found)


def _read_tensor(table: Table, name: str, buffers: Sequence[Array | None]) -> Tensor:
    if table.is_newer:
        raise Error("It sets external_buffer or a later field, which qlab does not read.")
    type_name = TYPE_NAMES.get(table["Type"])
    if type_name is None:
        raise Error(f"Its type, number {table['Type']}, is newer than those that qlab reads.")
    shape = table.items("Shape")
    current_limits().check("rank", len(shape), "The number of its axes")
    if min(shape, default=0) < -1:
        raise Error(f"Its shape {shape} has a negative size.")
    if not table["Buffer"] < max(len(buffers), 1):
        raise Error(f"It refers to buffer {table['Buffer']}, but the file has {len(buffers)}.")
    raw = buffers[table["Buffer"]] if table["Buffer"] else None  # buffer 0 is always empty
    origin = {"tflite": table, "bytes": raw, "name": name}
    sizes = tuple(None if size == -1 else size for size in shape)

    if type_name in _NOT_NUMBERS:
        if raw is None:
            return Tensor(name, np.dtype(object), sizes, origin=origin)
        return Tensor(name, data=np.array(raw.tobytes(), object), origin=origin)
    data = None
    if raw is not None:
        if -1 in shape:
            raise Error(f"It is a constant, but its shape {shape} is not known.")
        data = decode_constant(raw, type_name, shape, table["Sparsity"])
    return Tensor(
        name,
        type_name,  # type: ignore[arg-type]  # Tensor parses it; "int4" has no NumPy type
        sizes,
        _read_quantization(table["Quantization"], len(shape)) if "int" in type_name else None,
        data,
        is_state=table["IsVariable"],
        origin=origin,
    )


def _read_quantization(table: Table | None, rank: int) -> QuantParams | None:
    if table is None or table["DetailsType"] or not table.items("Scale"):
        return None
    # Old converters gave a 1-D bias the channel axis of its 4-D weights.
    axis = 0 if rank == 1 else table["QuantizedDimension"]
    scales, zero_points = table.items("Scale"), table.items("ZeroPoint") or (0,)
    if len(zero_points) not in (1, len(scales)):
        raise Error(f"It has {len(scales)} scales, but {len(zero_points)} zero points.")
    return QuantParams(scales, zero_points, axis)
