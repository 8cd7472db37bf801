"""One .onnx file holds 2 GB. The constants of a larger model go into a second file beside it."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import TensorProto

from qlab import Tensor, map_file
from qlab.quant import grid_of, is_small_float
from qlab_onnx.protos import TYPE_NUMBERS, constant_proto

MOST_INLINE_BYTES = (2 << 30) - (64 << 20)  # what protobuf allows, less room for the nodes
_PAGE = 4096  # a runtime can map a constant that starts at a multiple of this


def stored_bytes(tensor: Tensor) -> int:
    """Give the length of a constant's data. Narrow types are packed."""
    data = np.asarray(tensor.data)
    return -(-data.size * _bits(tensor) // 8)


def _bits(tensor: Tensor) -> int:
    if is_small_float(tensor.dtype):
        return grid_of(tensor.type_name).bits
    return tensor.bits or 8 * np.asarray(tensor.data).itemsize


@dataclass
class DataFile:
    """A file of constants in the making. It refers to their arrays, and copies none."""

    name: str
    length: int = 0
    offsets: list[tuple[int, Tensor]] = field(default_factory=list)

    def takes(self, tensor: Tensor) -> bool:
        """Tell whether a constant belongs here. Shape inference must see the small ones."""
        return tensor.type_name in TYPE_NUMBERS and stored_bytes(tensor) > 2 * _PAGE

    def add(self, tensor: Tensor) -> TensorProto:
        """Give a constant its place, and give the message that points there."""
        offset, length = self.length + -self.length % _PAGE, stored_bytes(tensor)
        self.offsets.append((offset, tensor))
        self.length = offset + length
        proto = TensorProto(name=tensor.name, data_type=TYPE_NUMBERS[tensor.type_name])
        proto.dims.extend(np.shape(np.asarray(tensor.data)))
        proto.data_location = TensorProto.EXTERNAL
        for key, value in (("location", self.name), ("offset", offset), ("length", length)):
            proto.external_data.add(key=key, value=str(value))
        return proto

    def write(self, folder: Path) -> None:
        """Write the file, one constant at a time."""
        with (folder / self.name).open("wb") as stream:
            for offset, tensor in self.offsets:
                stream.seek(offset)
                stream.write(_raw(tensor))


def _raw(tensor: Tensor) -> bytes:
    if _bits(tensor) < 8:
        return constant_proto(tensor.name, tensor.data, tensor.type_name).raw_data
    return np.asarray(tensor.data).tobytes()


def data_name(model: Path) -> str:
    """Give "model.onnx.data", or the next free name if another model may need that file."""
    names = (f"{model.name}{f'.{n}' if n else ''}.data" for n in itertools.count())
    old = map_file(model) if model.is_file() else b""
    return next(n for n in names if not model.with_name(n).exists() or old.find(n.encode()) >= 0)
