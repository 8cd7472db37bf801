"""Writing a dense layer that reads blocks of codes itself, as MatMulNBits at accuracy_level 4."""

import numpy as np

from qlab import Array, Error, Node
from qlab.quant import code_range, is_integer
from qlab_onnx.names import INT8_LEVEL, WIDTHS_AT_INT8_LEVEL
from qlab_onnx.write.conversions import per_block
from qlab_onnx.write.emitter import Emitter
from qlab_onnx.write.number_formats import check_number_format


def write_matmul_nbits(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add the op, behind a Reshape if the layer does not keep its input's axes."""
    weights = e.graph.tensors[node.inputs[1]]
    check_number_format(weights)
    codes, params, bits = weights.data, weights.quant, weights.bits or 8
    blocks = params.blocks if params and is_integer(weights.dtype) else None
    order = [1, 0] if node.attrs["transposed"] else [0, 1]
    if not (
        params
        and blocks
        and codes is not None
        and codes.itemsize == 1
        and blocks.along in ((order[1],), (order[1] - 2,))
        and (width := blocks.shape[1] or 0) in WIDTHS_AT_INT8_LEVEL.get(bits, ())
    ):
        raise Error(
            f"MatMulNBits does not take these {weights.format_name}. Dequantize them first."
        )
    scales, zero_points = (
        per_block(blocks, codes.shape, each).transpose(order)
        for each in (params.scales(), params.zero_points())
    )
    lowest, _ = code_range(weights.type_name)  # the op's codes are unsigned
    rows = codes.transpose(order).astype(np.int16) - lowest
    units, depth = rows.shape
    packed = _packed(np.pad(rows, ((0, 0), (0, -depth % width))), bits)
    stored = [
        e.constant(packed.reshape(units, scales.shape[1], -1), "uint8"),
        e.constant(scales, "float32"),
        e.constant(_packed(zero_points - lowest, bits), "uint8"),
    ]
    keeps = node.attrs["keep_dims"]
    x = inputs[0] if keeps else e.add("Reshape", [inputs[0], e.constant([-1, depth])])
    bias = inputs[2] and e.add("Reshape", [inputs[2], e.constant([units])])
    sizes = {"K": depth, "N": units, "bits": bits, "block_size": width}
    inputs = [x, *stored, "", bias]
    e.add(
        "MatMulNBits", inputs, outputs, domain="com.microsoft", accuracy_level=INT8_LEVEL, **sizes
    )


def _packed(rows: Array, bits: int) -> Array:
    """Put each row's codes into bytes, the first one lowest."""
    filled = np.pad(rows, ((0, 0), (0, -rows.shape[1] % (8 // bits)))).astype(np.uint8)
    shifted = filled.reshape(len(rows), -1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(np.bitwise_or.reduce(shifted, axis=2))
