"""Which number formats an .onnx file holds, and the types that their codes get in it.

DequantizeLinear gives scale * (code - zero_point), with a scale per tensor, channel or block. That
covers every format but those with a table or an offset.
"""

from dataclasses import replace

from qlab import Error, Graph, Tensor
from qlab.quant import is_integer
from qlab_onnx.names import NARROW_INTEGERS

_WHAT_IT_HOLDS = (
    "It holds int2 to int16 and uint2 to uint16 with a scale per tensor, channel or block, as in "
    "'int4_block32'; bfloat16, float8_e4m3fn, float8_e5m2 and float4_e2m1fn; and q8_0, q6_k, q5_0, "
    "q4_0, mxfp8, mxfp4 and nvfp4. Quantize the model with one of those."
)
# ONNX Runtime has no kernel for these. Each of their levels is one of float8_e4m3fn too.
_NARROW_FLOATS = ("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn")
_CONVERSIONS = ("quantize", "dequantize", "cast")


def is_only_dequantized(graph: Graph, tensor: Tensor) -> bool:
    """Tell whether a tensor is a constant on whose codes nothing computes."""
    readers = {node.op for node in graph.readers(tensor.name)}
    return (
        tensor.data is not None and readers <= {"dequantize"} and tensor.name not in graph.outputs
    )


def computes_on_integers(graph: Graph) -> bool:
    """Tell whether a graph's results turn on how a runtime rounds to integer codes."""
    codes = (t for t in graph.tensors.values() if t.is_quantized and is_integer(t.dtype))
    return not all(is_only_dequantized(graph, tensor) for tensor in codes)


def check_number_format(tensor: Tensor) -> None:
    """Raise if the file cannot hold the number format of a tensor."""
    params = tensor.quant if tensor.is_quantized else None
    if params and (params.table or params.offset is not None):
        lacking = "look-up table" if params.table else "offset, only whole zero points"
        raise Error(
            f"An .onnx file cannot hold {tensor.format_name}, the number format of "
            f"{tensor.name!r}: DequantizeLinear has no {lacking}. {_WHAT_IT_HOLDS}"
        )


def in_stored_types(graph: Graph) -> dict[str, Tensor]:
    """Return the graph's tensors, each in the type that the file is to have for it.

    A type that ONNX lacks becomes the next wider one. A layer on 2-bit codes gets 8-bit ones, on
    which ONNX Runtime computes in integers.
    """
    two_bit = [t for t in graph.tensors.values() if t.bits == 2 and t.is_quantized]
    users = (
        node
        for tensor in two_bit
        if not tensor.needs_decoding
        for node in (graph.producer(tensor.name), *graph.readers(tensor.name))
    )
    widens_two_bits = any(node and node.op not in _CONVERSIONS for node in users)
    return {
        name: _in_stored_type(graph, tensor, widens_two_bits=widens_two_bits)
        for name, tensor in graph.tensors.items()
    }


def _in_stored_type(graph: Graph, tensor: Tensor, *, widens_two_bits: bool) -> Tensor:
    is_weights = tensor.is_quantized and is_only_dequantized(graph, tensor)
    if tensor.type_name in _NARROW_FLOATS and is_weights and not tensor.origin:
        assert tensor.data is not None
        wider = tensor.data.astype("float32").astype("float8_e4m3fn")
        return replace(tensor, dtype=wider.dtype, data=wider)
    if tensor.bits == 2 and widens_two_bits and not (tensor.origin or tensor.needs_decoding):
        return replace(tensor, bits=None)
    if not tensor.bits or tensor.type_name in NARROW_INTEGERS:
        return tensor
    return replace(tensor, bits=4 if tensor.bits < 4 and is_weights else None)
