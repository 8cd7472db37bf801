"""GGUF's tensor types: from a tensor's bytes to a constant, and back."""

from typing import Any

import numpy as np

from qlab import Array, Error, Shape, Tensor, unpack
from qlab_llm.foreign_types import NUMBER_FORMATS
from qlab_llm.llama.weights import Weight

_PLAIN = {
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
}
_TYPE_OF_FORMAT = {name: type_name for type_name, name in (_PLAIN | NUMBER_FORMATS).items()}


def weight_from_bytes(name: str, type_name: str, shape: Shape, content: bytes) -> Weight:
    """Give a file's tensor as a constant of plain numbers, of codes, or of packed bytes."""
    if type_name in _PLAIN:
        constant = Tensor(name, data=np.frombuffer(content, _PLAIN[type_name]).reshape(shape))
    elif type_name in NUMBER_FORMATS:
        encoded = unpack(content, NUMBER_FORMATS[type_name], shape)
        code_type = encoded.format.grid.type_name
        constant = Tensor(name, code_type, quant=encoded.params, data=encoded.codes)  # type: ignore[arg-type]
    else:
        rows = np.frombuffer(content, np.uint8).reshape(*shape[:-1], -1)
        constant = Tensor(name, data=rows, packed_as=type_name.lower())
    return Weight(constant, type_name, shape)


def type_of(constant: Tensor) -> str:
    """Give the GGUF type that holds a constant as it is. Raise if there is none."""
    if constant.packed_as:
        return constant.packed_as.upper()
    params = constant.quant if constant.is_quantized else None
    if params is None and constant.type_name in _TYPE_OF_FORMAT:
        return _TYPE_OF_FORMAT[constant.type_name]
    name = params.format.name if params and params.format else constant.format_name
    if params and params.format and name in NUMBER_FORMATS.values():
        along = params.blocks.along if params.blocks else (-1,)
        if along not in ((-1,), (len(constant.shape or ()) - 1,)):
            raise Error(f"The blocks of {constant.name} must run along its rows, as GGUF's do.")
        return _TYPE_OF_FORMAT[name]
    raise Error(
        f"{constant.name} is in the format {name}, which GGUF lacks. Quantize to one that it has: "
        f"{', '.join(NUMBER_FORMATS.values())}."
    )


def packed_bytes(constant: Tensor) -> Array:
    """Give the bytes of a constant that `type_of` has a type for."""
    assert constant.data is not None
    params = constant.quant
    if not (constant.is_quantized and params and params.format):
        return np.ascontiguousarray(constant.data).view(np.uint8)
    number_format = params.format
    # Only the stored scales are written, so they must be the ones that the graph computes with.
    scale, _, offset = number_format.load(params.stored)
    for stored, used in ((scale, params.scales()), (offset, params.offset), (0, params.zero_point)):
        if used is not None and not _is_same(stored, used):
            raise Error(f"The scales of {constant.name} have been changed. Encode it again.")
    rows = constant.data.reshape(-1, constant.data.shape[-1])
    content = number_format.layout.to_bytes(rows, number_format.grid, params.stored)
    return np.frombuffer(content, np.uint8)


def _is_same(stored: Any, used: Any) -> bool:
    first, second = np.ravel(stored), np.ravel(used)
    return bool(np.all((first == second) | (np.isnan(first) & np.isnan(second))))
