"""Blockwise int4: a dense layer's weights, with their float16 scales in a tensor of their own.

    weights  int4[outputs, inputs]  --Scales-->  float16[outputs, inputs / BlockSize]

No node reads the scales. qlab puts them into the weights' parameters.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qlab import Array, NumberFormat, QuantParams, Tensor
from qlab.quant import IntegerGrid, ScaleType
from qlab_tflite.tables import Table

BLOCKWISE = 2  # the schema's QuantizationDetails.BlockwiseQuantization


def with_blocks(weights: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """Give blockwise weights their scales. Any that XNNPACK would not take are left without.

    `parameters` are the tensors that the weights' table refers to, by field.
    """
    table = weights.origin["tflite"]["Quantization"]
    if table["DetailsType"] != BLOCKWISE or table.is_newer or table["Details"].is_newer:
        return weights
    scales, zero_points = parameters.get("Scales"), parameters.get("ZeroPoints")
    codes, width = weights.data, table["Details"]["BlockSize"]
    if weights.type_name != "int4" or codes is None or codes.ndim != 2 or not codes.size:
        return weights
    if table["QuantizedDimension"] or table["Details"].items("BlockShape"):
        return weights
    if zero_points and (zero_points.data is None or zero_points.data.any()):
        return weights
    if not scales or scales.data is None or scales.type_name != "float16":
        return weights
    if width < 1 or codes.shape[1] % width or scales.data.size * width != codes.size:
        return weights
    with np.errstate(invalid="ignore"):  # after the product, a damaged scale's NaN is a quiet one
        params = block_params(scales.data.reshape(len(codes), -1) * 1, width)
    return replace(weights, quant=params, origin={**weights.origin, "blocks": params})


def block_params(scales: Array, width: int) -> QuantParams:
    """Return the parameters for a matrix of scales, each of which covers `width` int4 codes."""
    name, grid, scale_type = f"int4_block{width}", IntegerGrid("int4"), ScaleType.of("float16")
    number_format = NumberFormat(name, grid, (1, width), scale_type=scale_type)
    blocks, stored = number_format.blocks(along=(1,)), {"scale": scales.ravel()}
    return QuantParams(scales, blocks=blocks, format=number_format, stored=stored)


def is_as_read(tensor: Tensor) -> bool:
    """Tell whether a tensor still has the blocks that its file gave it, or still has none."""
    return bool(tensor.quant == tensor.origin.get("blocks"))


def parameter_tensors(tensor: Tensor) -> Mapping[str, Tensor]:
    """Return the tensors that hold a tensor's parameters in the file, by field. Most have none."""
    if is_as_read(tensor):
        return dict(tensor.origin.get("parameters", {}))
    if not (tensor.quant and tensor.quant.blocks):
        return {}
    scales, table = tensor.quant.scales().astype(np.float16), Table("Tensor", {"Sparsity": None})
    return {"Scales": Tensor(f"{tensor.name}_scales", data=scales, origin={"tflite": table})}


def blockwise_table(width: int, scales_index: int) -> Table:
    """Return the quantization table of new blockwise weights."""
    fields = {"Scales": scales_index, "ZeroPoints": -1, "BlockSize": width}
    details = Table("BlockwiseQuantization", fields)
    return Table("QuantizationParameters", {"DetailsType": BLOCKWISE, "Details": details})
