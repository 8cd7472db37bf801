"""Between ONNX's messages and plain values."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from qlab import Error, Tensor

_TYPES = "float16 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool int4 uint4"
TYPE_NUMBERS = {name: getattr(TensorProto, name.upper()) for name in _TYPES.split()}
TYPE_NUMBERS |= {"float32": TensorProto.FLOAT, "float64": TensorProto.DOUBLE}
_TYPE_NAMES: dict[int, Any] = {number: name for name, number in TYPE_NUMBERS.items()}


def declared_tensor(info: onnx.ValueInfoProto) -> Tensor:
    """Give a tensor's type and shape. A type that NumPy lacks becomes object."""
    kind = info.type.tensor_type
    dtype = _TYPE_NAMES.get(kind.elem_type, "object") if info.type.ByteSize() else None
    sizes = tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None
        for d in kind.shape.dim
    )
    return Tensor(
        info.name, dtype, sizes if kind.HasField("shape") else None, origin={"onnx": info}
    )


def constant_tensor(name: str, proto: TensorProto, folder: Path) -> Tensor:
    """Give a constant. Its data may lie in another file, but only within the model's folder."""
    try:
        if external_data_helper.uses_external_data(proto):
            location = external_data_helper.ExternalDataInfo(proto).location
            if not (folder / location).resolve().is_relative_to(folder.resolve()):
                raise Error(f"The data of {name!r} lies outside the model's folder, in {location}.")
            external_data_helper.load_external_data_for_tensor(proto, str(folder))
            proto.data_location = TensorProto.DEFAULT
            del proto.external_data[:]
        values = numpy_helper.to_array(proto)
    except (OSError, ValueError, TypeError, KeyError, onnx.checker.ValidationError) as problem:
        raise Error(f"The data of {name!r} cannot be read: {problem}") from None
    if proto.data_type not in _TYPE_NAMES:
        return Tensor(name, data=np.array(None, object), origin={"constant": proto})
    declared = Tensor(name, _TYPE_NAMES[proto.data_type])
    return Tensor(name, declared.dtype, data=values.astype(declared.dtype), bits=declared.bits)


def constant_proto(name: str, values: Any, type_name: str) -> TensorProto:
    """Give the message of a constant."""
    if type_name not in TYPE_NUMBERS:
        raise Error(f"The format has no type for {name!r}, which is {type_name}.")
    dtype = helper.tensor_dtype_to_np_dtype(TYPE_NUMBERS[type_name])
    return numpy_helper.from_array(np.asarray(values).astype(dtype), name)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Give a node's attributes, with text as strings."""
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}
