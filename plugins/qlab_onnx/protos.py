"""Between ONNX's messages and plain values."""

from typing import Any, TypeVar, cast

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from qlab import Error, OpenSize, Tensor, current_limits

Message = TypeVar("Message")

_TYPES = "float16 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool int4 uint4 int2 uint2"
TYPE_NUMBERS = {name: getattr(TensorProto, name.upper()) for name in _TYPES.split()}
TYPE_NUMBERS |= {"float32": TensorProto.FLOAT, "float64": TensorProto.DOUBLE}
# ml_dtypes' names for ONNX's small floats. The last two came with a late release of `onnx`.
_SMALL_FLOATS = {
    "bfloat16": "BFLOAT16",
    "float8_e4m3fn": "FLOAT8E4M3FN",
    "float8_e4m3fnuz": "FLOAT8E4M3FNUZ",
    "float8_e5m2": "FLOAT8E5M2",
    "float8_e5m2fnuz": "FLOAT8E5M2FNUZ",
    "float8_e8m0fnu": "FLOAT8E8M0",
    "float4_e2m1fn": "FLOAT4E2M1",
    "float6_e2m3fn": "FLOAT6E2M3",
    "float6_e3m2fn": "FLOAT6E3M2",
}
SMALL_FLOATS = tuple(name for name, word in _SMALL_FLOATS.items() if hasattr(TensorProto, word))
TYPE_NUMBERS |= {name: getattr(TensorProto, _SMALL_FLOATS[name]) for name in SMALL_FLOATS}
_TYPE_NAMES: dict[int, Any] = {number: name for name, number in TYPE_NUMBERS.items()}
# Some exporters call every open size the same, without meaning that they are equal.
_NO_NAMES = ("", "?", "-1", "None")


def without(message: Message, *fields: str) -> Message:
    """Give a copy of a message, less some fields."""
    whole: Any = type(message)()
    whole.CopyFrom(message)
    for name in fields:
        whole.ClearField(name)
    # A message keeps the memory of what was cleared, so the result is made anew.
    return cast(Message, whole.FromString(whole.SerializeToString()) if fields else whole)


def named_type(number: int) -> Any:
    """Give the name of one of ONNX's types. A type that NumPy lacks becomes object."""
    return _TYPE_NAMES.get(number, "object")


def declared_tensor(info: onnx.ValueInfoProto) -> Tensor:
    """Give a tensor's type and shape, with the names of its open sizes."""
    kind = info.type.tensor_type
    dtype = named_type(kind.elem_type) if info.type.ByteSize() else None
    sizes: Any = tuple(map(_size, kind.shape.dim)) if kind.HasField("shape") else None
    return Tensor(info.name, dtype, sizes, origin={"onnx": info})


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | OpenSize | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    if dim.dim_param.startswith("unk__"):  # ONNX's shape inference makes these names up
        return OpenSize.nameless(dim.dim_param)
    return None if dim.dim_param in _NO_NAMES else dim.dim_param


def constant_tensor(name: str, proto: TensorProto, raw: memoryview | None = None) -> Tensor:
    """Give a constant. One of a type that NumPy lacks keeps its message, and has no values.

    With `raw`, its values are a view of those bytes, in the place of the message's own.
    """
    if proto.data_type not in _TYPE_NAMES:
        kept = TensorProto()
        kept.CopyFrom(proto)
        kept.name = name  # the tensor in a Constant node need not have one
        return Tensor(name, data=np.array(None, object), origin={"constant": kept})
    declared, shape = Tensor(name, _TYPE_NAMES[proto.data_type]), tuple(proto.dims)
    if min(shape, default=0) < 0:
        raise Error(f"The shape {shape} of {name!r} has a negative size.")
    if declared.bits or 0 in shape:  # the file's size is no bound on these
        current_limits().check_array(shape, 1, f"the constant {name!r}")
    try:
        if raw is None:
            data = numpy_helper.to_array(proto).astype(declared.dtype)
        else:
            data = np.frombuffer(raw, declared.dtype).reshape(shape)
    except (ValueError, TypeError) as problem:
        raise Error(f"The data of {name!r} does not fill the shape {shape}: {problem}") from None
    notes = TensorProto(doc_string=proto.doc_string or None, metadata_props=proto.metadata_props)
    return Tensor(name, data=data, bits=declared.bits, origin={"notes": notes})


def densified(sparse: onnx.SparseTensorProto) -> TensorProto:
    """Give a sparse constant as a plain one. It has flat indices, or rows of coordinates."""
    name, shape = sparse.values.name, tuple(sparse.dims)
    stored, indices = (constant_tensor(name, part) for part in (sparse.values, sparse.indices))
    assert stored.data is not None
    assert indices.data is not None
    current_limits().check_array(shape, stored.data.itemsize, f"the sparse constant {name!r}")
    try:
        dense = np.zeros(shape, stored.dtype)
        is_flat = indices.data.ndim == 1
        places = np.unravel_index(indices.data, shape) if is_flat else tuple(indices.data.T)
        dense.reshape(-1)[np.ravel_multi_index(places, shape)] = stored.data
    except (ValueError, TypeError):
        raise Error(f"The sparse layout of {name!r} does not fit the shape {shape}.") from None
    return constant_proto(name, dense, stored.type_name)


def constant_proto(name: str, values: Any, type_name: str) -> TensorProto:
    """Give the message of a constant."""
    if type_name not in TYPE_NUMBERS:
        raise Error(f"The format has no type for {name!r}, which is {type_name}.")
    dtype = helper.tensor_dtype_to_np_dtype(TYPE_NUMBERS[type_name])
    return numpy_helper.from_array(np.asarray(values).astype(dtype), name)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Give a node's attributes, with text as strings."""
    try:
        values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    except ValueError:
        raise Error("One of its attributes has no value of a known type.") from None
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}
