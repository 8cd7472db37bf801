"""Writing QuantizeLinear and DequantizeLinear, with a scale per tensor, channel or block."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from qlab import Array, Error, Graph, Node, QuantParams, Tensor
from qlab.quant import Blocks, grid_of, is_small_float
from qlab_onnx.names import EIGHT_BIT, NARROW_INTEGERS
from qlab_onnx.write.emitter import Emitter
from qlab_onnx.write.number_formats import check_number_format

# ONNX Runtime makes no MatMulNBits of these, whatever their weights.
_NO_MATRIX_PRODUCTS = ("conv2d", "depthwise_conv2d", "transpose_conv2d", "gather")


def write_quantize(e: Emitter, reals: str, codes: Tensor, *, saturate: bool = True) -> None:
    """Add the nodes that turn real values into a tensor's codes."""
    check_number_format(codes)
    if codes.type_name == "bfloat16":  # QuantizeLinear does not give it
        scale = _bfloat16_scale(e, codes)
        steps = e.add("Div", [reals, scale]) if scale else reals
        ends = [e.constant(end, "float32") for end in grid_of("bfloat16").bounds]
        clamped = e.add("Clip", [steps, *ends]) if saturate else steps
        e.add("Cast", [clamped], [codes.name], to=TensorProto.BFLOAT16)
        return
    inputs, attrs = _parameters(e, codes, is_dequantize=False)
    if not saturate and is_small_float(codes.dtype):
        attrs["saturate"] = 0
    e.add("QuantizeLinear", [reals, *inputs], [codes.name], **attrs)


def write_dequantize(e: Emitter, codes: Tensor, name: str | None = None) -> str:
    """Add the nodes that give a tensor's real values, and return the name of those."""
    check_number_format(codes)
    name, params = name or e.fresh(), codes.quant
    if params and params.blocks and len(params.blocks.along) != 1 and codes.data is not None:
        return _through_a_matrix(e, codes, params, params.blocks, name)
    if codes.type_name == "bfloat16":  # DequantizeLinear does not take it
        scale = _bfloat16_scale(e, codes)
        levels = e.add("Cast", [codes.name], None if scale else [name], to=TensorProto.FLOAT)
        return e.add("Mul", [levels, scale], [name]) if scale else name
    inputs, attrs = _parameters(e, codes, is_dequantize=True)
    return e.add("DequantizeLinear", [codes.name, *inputs], [name], **attrs)


def _bfloat16_scale(e: Emitter, codes: Tensor) -> str | None:
    """Add the scales of bfloat16 codes, shaped to broadcast over them, unless all are 1."""
    params = codes.quant
    assert params
    if params.blocks or params.zero_points().any():
        raise Error(f"ONNX has no blocks or zero points for {codes.name!r}, which is bfloat16.")
    scales = params.scales(len(codes.shape or ()) or 1)
    return None if (scales == 1).all() else e.constant(scales, "float32")


def _through_a_matrix(
    e: Emitter, codes: Tensor, params: QuantParams, blocks: Blocks, name: str
) -> str:
    """ONNX's blocks run along one axis. Store the codes as their matrix, and reshape the values."""
    assert codes.data is not None
    shape, order = codes.data.shape, blocks.axis_order(codes.data.ndim)
    flat = QuantParams(params.scale, params.zero_point, blocks=replace(blocks, along=(1,)))
    stored = e.constant(blocks.as_matrix(codes.data), codes.type_name)
    matrix = write_dequantize(e, replace(e.constants[stored], quant=flat))
    inputs = [matrix, e.constant([shape[axis] for axis in order])]
    if order == sorted(order):
        return e.add("Reshape", inputs, [name])
    return e.add("Transpose", [e.add("Reshape", inputs)], [name], perm=np.argsort(order).tolist())


def _parameters(
    e: Emitter, codes: Tensor, *, is_dequantize: bool
) -> tuple[list[str], dict[str, Any]]:
    """Add the scale and the zero point of a conversion. Return their names, and its attributes."""
    params = codes.quant
    if params is None or params.blocks is None:
        return e.params(codes), {"axis": params.axis} if params and params.per_channel else {}
    shape, blocks = _known_shape(codes), params.blocks
    if len(blocks.along) != 1:
        raise Error(f"ONNX's blocks run along one axis, and those of {codes.name!r} do not.")
    scales, zero_points = (
        per_block(blocks, shape, each) for each in (params.scales(), params.zero_points())
    )
    attrs = {"axis": blocks.along[0] % len(shape), "block_size": blocks.tile(shape)[1]}
    with np.errstate(over="ignore"):
        in_float16 = is_dequantize and np.array_equal(scales.astype(np.float16), scales)
    if in_float16:  # at half the size. Without the attribute, the values would be float16 too.
        attrs["output_dtype"] = TensorProto.FLOAT
    inputs = [e.constant(scales, "float16" if in_float16 else "float32")]
    if zero_points.any() or not is_dequantize:  # they also tell a QuantizeLinear its type
        inputs.append(e.constant(zero_points, codes.type_name))
    return inputs, attrs


def _known_shape(codes: Tensor) -> tuple[int, ...]:
    if codes.shape is None or None in codes.shape:
        raise Error(f"The blocks of {codes.name!r} need a shape with no open size.")
    if fault := codes.quant_fault:
        raise Error(f"The tensor {codes.name!r} has invalid parameters: {fault}.")
    return tuple(size or 0 for size in codes.shape)


def per_block(blocks: Blocks, shape: tuple[int, ...], entries: Array) -> Array:
    """Return scales or zero points in the shape of the codes, with blocks counted on their axis.

    A block in ONNX is one row high, and the spare blocks that fill up a super-block are left out.
    """
    (rows, columns), (height, width) = blocks.matrix_shape(shape), blocks.tile(shape)
    counts = list(shape)
    counts[blocks.along[0]] = across = math.ceil(columns / width)
    return blocks.from_matrix(entries.repeat(height, axis=0)[:rows, :across], tuple(counts))


def needs_a_fence(graph: Graph, codes: Tensor, reals: Tensor) -> bool:
    """Tell whether ONNX Runtime would fuse a dequantize with a layer that is meant to be float.

    It turns a matrix product behind narrow weights into MatMulNBits, which rounds the input to
    int8, and a layer behind a dequantized input into an integer op. Only plain 8-bit weights
    beside a dequantized input are meant for that.
    """
    readers = graph.readers(reals.name)
    if codes.data is None:
        sources = (_dequantized(graph, name) for node in readers for name in node.present_inputs)
        return any(source and _is_in_a_number_format(source) for source in sources)
    if codes.type_name not in (*NARROW_INTEGERS, *EIGHT_BIT):
        return False
    if codes.type_name in EIGHT_BIT and not _is_in_a_number_format(codes):
        return any(_takes_columns(n) and not _dequantized(graph, n.inputs[0]) for n in readers)
    return not all(
        node.op in _NO_MATRIX_PRODUCTS
        or (node.op == "fully_connected" and not _takes_columns(node))
        for node in readers
    )


def _takes_columns(node: Node) -> bool:
    return node.op == "matmul" or bool(node.attrs.get("transposed"))


def _is_in_a_number_format(codes: Tensor) -> bool:
    return codes.needs_decoding or bool(codes.quant and codes.quant.format)


def _dequantized(graph: Graph, name: str) -> Tensor | None:
    """Return the codes from which a tensor is dequantized, if it is."""
    producer = graph.producer(name)
    return graph.tensors[producer.inputs[0]] if producer and producer.op == "dequantize" else None
