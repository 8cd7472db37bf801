"""Constants whose bytes lie in other files. Only files within the model's folder are read."""

import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from qlab import Error, current_limits, map_file
from qlab_onnx.checks import messages_in


@dataclass(frozen=True)
class _Stretch:
    """Some bytes of a file."""

    file: Path
    offset: int
    length: int


def load_external_data(
    model: onnx.ModelProto, folder: Path, own_bytes: int
) -> dict[int, memoryview]:
    """Give the data of the graph's own initializers by their indices, and move all other data in.

    With its `own_bytes`, the model must be within the limit on files.
    """
    initializers = list(model.graph.initializer)  # while they live, each keeps its id
    indices = {id(tensor): index for index, tensor in enumerate(initializers)}
    tensors = [
        message
        for message in messages_in(model)
        if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL
    ]
    weights, content_of = {}, cache(map_file)
    try:
        stretches = [_stretch_of(tensor, folder.resolve()) for tensor in tensors]
        total = own_bytes + sum(stretch.length for stretch in stretches)
        current_limits().check("file_bytes", total, "The size in bytes with the external data")
        for tensor, stretch in zip(tensors, stretches, strict=True):
            data = memoryview(content_of(stretch.file))[stretch.offset :][: stretch.length]
            if id(tensor) in indices:
                weights[indices[id(tensor)]] = data
            else:
                tensor.raw_data = bytes(data)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    except (OSError, ValueError, RuntimeError) as problem:  # the last is for a loop of links
        raise Error(f"Its external data cannot be read: {problem}.") from None
    return weights


def _stretch_of(tensor: TensorProto, folder: Path) -> _Stretch:
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location, subject = entries.get("location", ""), f"The data of {tensor.name!r}"
    file = (folder / location).resolve()  # this follows links
    if not file.is_relative_to(folder):
        raise Error(
            f"{subject} lies outside the model's folder: {location!r} leads to {str(file)!r}. "
            "If you trust that file, copy it to the model."
        )
    if not file.is_file():  # a pipe would never end
        raise Error(f"{subject} cannot be read: there is no file {location!r} beside the model.")
    size, offset = file.stat().st_size, int(entries.get("offset", 0))
    length = int(entries["length"]) if "length" in entries else _bytes_needed(tensor)
    if not 0 <= offset <= offset + length <= size:
        raise Error(f"{subject} is not within the {size:,} bytes of {location!r}. Is it cut off?")
    return _Stretch(file, offset, length)


def _bytes_needed(tensor: TensorProto) -> int:
    """Give the length that a constant's type and shape call for. Narrow types are packed."""
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise Error(f"The type of {tensor.name!r} is unknown, so its data has no known length.")
    narrow = re.fullmatch(
        r"(?:U?INT|FLOAT)([246])(?:E.*)?", TensorProto.DataType.Name(tensor.data_type)
    )
    bits = (
        int(narrow[1]) if narrow else 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    )
    return -(-math.prod(tensor.dims) * bits // 8)
