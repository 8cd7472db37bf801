"""Writing a layer that multiplies 8-bit codes and gives floats.

    codes -> MatMulInteger or ConvInteger -> Cast -> Mul by s_x * s_w -> Add the bias

These ops run on integers in any session, which a QDQ group with no QuantizeLinear at its end does
not. A dynamic-range layer gets its codes, and s_x, from a DynamicQuantizeLinear.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from qlab import Error, Graph, Node, Tensor
from qlab.quant import bias_scale
from qlab_onnx.names import EIGHT_BIT, INT8_TO_UINT8
from qlab_onnx.write.emitter import Emitter
from qlab_onnx.write.layers import window_attrs
from qlab_onnx.write.nodes import EMITTERS

_LAYERS = ("conv2d", "depthwise_conv2d", "fully_connected")


class _Codes(NamedTuple):
    """The names of a layer's input codes, their scale and their zero point."""

    codes: str
    scale: str
    zero_point: str


def gives_scaled_sums(graph: Graph, node: Node) -> bool:
    """Tell whether a node is a layer with integer weights and a float output."""
    if node.op not in _LAYERS or graph.tensors[node.outputs[0]].type_name != "float32":
        return False
    weights = graph.tensors[node.inputs[1]]
    return weights.is_quantized and not weights.needs_decoding


def write_scaled_sums(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add the nodes of such a layer, without its activation."""
    x, weights = (e.graph.tensors[name] for name in node.inputs[:2])
    if weights.data is None or weights.quant is None or weights.shape is None:
        raise Error("Its integer weights must be constant.")
    if x.is_quantized:
        given = _Codes(x.name, *e.params(x))
    else:
        if x.name not in e.dynamic_codes:  # layers that share an input share its codes
            e.dynamic_codes[x.name] = [e.fresh() for _ in _Codes._fields]
            e.add("DynamicQuantizeLinear", [x.name], e.dynamic_codes[x.name])
        given = _Codes(*e.dynamic_codes[x.name])
    is_dense = node.op == "fully_connected"
    if weights.type_name not in EIGHT_BIT or (x.is_quantized and x.type_name not in EIGHT_BIT):
        # No integer op takes these types, so the runtime multiplies their real values.
        stored = [weights.name, *e.params(weights)]
        reals = e.add("DequantizeLinear", stored, axis=weights.quant.axis)
        EMITTERS[node.op](e, node, [e.add("DequantizeLinear", [*given]), reals, inputs[2]], outputs)
        return

    sums = (_dense_sums if is_dense else _conv_sums)(e, node, given, weights)
    per_channel = (-1,) if is_dense else (-1, *[1] * (len(weights.shape) - 2))
    if x.is_quantized and x.quant:
        factors = e.constant(bias_scale(x.quant, weights.quant).reshape(per_channel), "float32")
    else:
        s_w = e.constant(weights.quant.scales().reshape(per_channel), "float32")
        factors = e.add("Mul", [given.scale, s_w])
    floats = e.add("Cast", [sums], to=TensorProto.FLOAT)
    scaled = e.add("Mul", [floats, factors], None if inputs[2] else outputs)
    if inputs[2]:
        is_shaped = is_dense and len(e.graph.tensors[inputs[2]].shape or ()) == 1
        bias = inputs[2] if is_shaped else e.add("Reshape", [inputs[2], e.constant(per_channel)])
        e.add("Add", [scaled, bias], outputs)


def _dense_sums(e: Emitter, node: Node, x: _Codes, weights: Tensor) -> str:
    stored = np.asarray(weights.data)
    columns = stored if node.attrs["transposed"] else stored.T
    rows = x.codes
    if not node.attrs["keep_dims"] and (e.graph.tensors[node.inputs[0]].shape or ())[1:] != (
        len(columns),
    ):
        rows = e.add("Reshape", [rows, e.constant([-1, len(columns)])])
    codes, zero_point = _unsigned(e, weights, columns)
    return e.add("MatMulInteger", [rows, codes, x.zero_point, zero_point])


def _conv_sums(e: Emitter, node: Node, x: _Codes, weights: Tensor) -> str:
    codes, zero_point = _unsigned(e, weights, np.asarray(weights.data))
    return e.add("ConvInteger", [x.codes, codes, x.zero_point, zero_point], **window_attrs(e, node))


def _unsigned(e: Emitter, weights: Tensor, codes: np.ndarray) -> tuple[str, str]:
    """Add weights as uint8, and their zero point. Without VNNI, uint8 times int8 can saturate."""
    assert weights.quant
    shift = INT8_TO_UINT8 if weights.type_name == "int8" else 0
    zero_points = weights.quant.zero_points() + shift
    zero_point = zero_points.min() if np.ptp(zero_points) == 0 else zero_points
    return e.constant(codes.astype(np.int16) + shift, "uint8"), e.constant(zero_point, "uint8")
