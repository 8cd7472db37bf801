"""Translating MatMulNBits and GatherBlockQuantized, which ONNX Runtime's 4-bit quantizer writes.

Both belong to com.microsoft, and keep their codes packed in bytes, the first one lowest:

    MatMulNBits   weights      uint8[N, blocks, block_size * bits / 8]    a short block is filled up
                  scales       float[N, blocks]
                  zero points  packed as the weights are, or float[N, blocks]; else 2^(bits - 1)
"""

import math

import numpy as np

from qlab import ABSENT, Array, Error, QuantParams, Tensor, current_limits
from qlab.quant import Blocks
from qlab_onnx.names import INT8_LEVEL, WIDTHS_AT_INT8_LEVEL
from qlab_onnx.read.conversions import block_params, in_float32, result_as
from qlab_onnx.read.translation import Translation, Translator, UnsupportedError


def _matmul_nbits(t: Translation) -> None:
    """At accuracy_level 4 the dense layer reads the codes itself. Else it is a float layer."""
    t.require("weight_prepacked", 0)
    bits, width, depth = t.require("bits", 4, 2, 8), t.attr("block_size", 0), t.attr("K", 0)
    units, level = t.attr("N", 0), t.require("accuracy_level", 0, 1, 2, 3, INT8_LEVEL)
    if not (stored := t.required_value(1)).size:
        raise UnsupportedError("empty weights are not implemented")
    if min(units, depth, width) < 1 or width * bits % 8:
        raise Error(f"It cannot have N={units}, K={depth} and block_size={width}.")
    if (shape := t.tensors[t.inputs[0]].shape) and shape[-1] not in (None, depth):
        raise Error(f"Its K is {depth}, but its input has the shape {shape}.")
    counts = (units, math.ceil(depth / width))
    codes = _unpacked(stored.reshape(units, counts[1] * width * bits // 8), bits)[:, :depth]
    zero_points = t.value(3, default=np.array(2 ** (bits - 1)))
    is_packed = zero_points.dtype == np.uint8
    if is_packed:
        zero_points = _unpacked(zero_points.reshape(units, -1), bits)[:, : counts[1]]
    params = _nbits_params(t.required_value(2).reshape(counts), zero_points, bits, width)

    x = in_float32(t, 0)
    if t.name(4) != ABSENT:
        if np.ptp(zero_points):  # the runtime then departs from the op's own definition
            raise UnsupportedError("a g_idx beside zero points is not implemented")
        x, codes = _sorted_by_block(t, x, codes, width)
    weights = _constant_codes(t, codes, f"uint{bits}", params)
    # The runtime has no int8 kernel for float zero points or g_idx.
    wants_int8 = level == INT8_LEVEL and zero_points.dtype.kind != "f" and t.name(4) == ABSENT
    if not (wants_int8 and width in WIDTHS_AT_INT8_LEVEL[bits]):
        weights = t.step("dequantize", weights)
        if wants_int8:
            t.caveat = f"ONNX Runtime may round the input to int8 beside blocks of {width}"
    real_type = t.tensors[t.inputs[2]].type_name
    result_as(t, real_type, "fully_connected", x, weights, in_float32(t, 5), keep_dims=True)


def _nbits_params(scales: Array, zero_points: Array, bits: int, width: int) -> QuantParams:
    """A float zero point need not be a code. Then it is an offset of -scale * zero_point."""
    scales, blocks = scales.astype(np.float32), Blocks((1, width), along=(1,))
    if zero_points.ndim:
        zero_points = zero_points.reshape(scales.shape)
    if np.isin(zero_points, np.arange(2**bits)).all():
        return QuantParams(scales, zero_points, blocks=blocks)
    return QuantParams(scales, blocks=blocks, offset=-scales * zero_points)


def _sorted_by_block(t: Translation, x: str, codes: Array, width: int) -> tuple[str, Array]:
    """The input g_idx names each column's block. Put the columns of a block side by side."""
    groups = t.value(4).ravel()[: codes.shape[1]]
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], np.arange(codes.shape[1]) // width):
        raise UnsupportedError("a g_idx with blocks of unequal sizes is not implemented")
    return t.step("gather", x, t.constant(order), axis=-1), codes[:, order]


def _gather_blocks(t: Translation) -> None:
    """Bytes hold packed codes. Any other type of table is that of its codes."""
    codes, code_type = t.required_value(0), t.tensors[t.inputs[0]].type_name
    bits, axis = t.require("bits", 4, 2, 8), t.attr("quantize_axis", 1)
    width = t.attr("block_size", 128) or codes.shape[axis]
    scales, zero_points = t.scales_and_zero_points(2)
    if code_type == "uint8":
        codes, code_type = _unpacked(codes, bits), f"uint{bits}"
        if t.name(3) == ABSENT:
            zero_points = np.array(2 ** (bits - 1))
        else:
            zero_points = _unpacked(zero_points, bits)[..., : scales.shape[-1]]
    counts = list(codes.shape)
    counts[axis] = math.ceil(counts[axis] / width)
    params = block_params(np.broadcast_to(scales, counts), zero_points, codes.shape, axis, width)
    table = t.step("dequantize", _constant_codes(t, codes, code_type, params))
    attrs = {"axis": t.attr("gather_axis", 0), "from_end": True}
    result_as(t, t.tensors[t.inputs[2]].type_name, "gather", table, t.inputs[1], **attrs)


def _unpacked(packed: Array, bits: int) -> Array:
    """Split each byte of the last axis into its codes, the lowest bits first."""
    if packed.dtype != np.uint8:
        raise Error(f"Its packed codes are {packed.dtype}, not uint8.")
    current_limits().check_array((*packed.shape, 8 // bits), 1, "its unpacked codes")
    codes = (packed[..., np.newaxis] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return np.reshape(codes, (*packed.shape[:-1], -1))


def _constant_codes(t: Translation, codes: Array, type_name: str, params: QuantParams) -> str:
    name = t.fresh()
    t.tensors[name] = Tensor(name, type_name, quant=params, data=codes)  # type: ignore[arg-type]
    return name


TRANSLATORS: dict[str, Translator] = {
    "MatMulNBits": _matmul_nbits,
    "GatherBlockQuantized": _gather_blocks,
}
