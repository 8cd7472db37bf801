"""Choosing the form in which a node is written: plain, as a QLinear op, or between conversions."""

import numpy as np
from onnx import TensorProto

from qlab import Error, Graph, Node, OpDef, QuantParams, Spelling, Tensor, inputs_by_role
from qlab.quant import ACTIVATION_BOUNDS, bias_scale
from qlab_onnx.custom_ops import spelling_of, written_form
from qlab_onnx.names import EIGHT_BIT
from qlab_onnx.write.conversions import needs_a_fence, write_dequantize, write_quantize
from qlab_onnx.write.emitter import Emitter
from qlab_onnx.write.integer_sums import gives_scaled_sums, write_scaled_sums
from qlab_onnx.write.matmul_nbits import write_matmul_nbits
from qlab_onnx.write.nodes import EMITTERS
from qlab_onnx.write.qlinear import is_qlinear, write_qlinear

# If the parameters stay the same, these need no conversions.
_ON_RAW_CODES = ("max_pool2d", "concat", "resize_nearest")
# These do not round, but ONNX Runtime lacks them for codes of other widths than 8 bits.
_ONLY_ON_8_BITS = (
    *("clip", "maximum", "minimum", "select", "reduce_max", "reduce_min", "arg_max", "arg_min"),
    *("pad", "padv2", "mirror_pad", "depth_to_space", "space_to_depth"),
)


def write_node(e: Emitter, node: Node, definition: OpDef) -> None:
    """Add the ONNX nodes that stand for one of qlab's."""
    if not node.outputs or not (
        node.op in EMITTERS
        or spelling_of(definition)
        or definition.converts
        or definition.activation
    ):
        raise Error("qlab cannot write this op as ONNX.")
    output, activation = e.graph.tensors[node.outputs[0]], definition.activation_of(node)
    _check_it_takes_its_codes(e.graph, node, definition)
    if node.op not in EMITTERS and (spelling := spelling_of(definition)):
        _write_custom(e, node, definition, spelling)
    elif definition.converts:
        _write_conversion(e, node)
    elif not needs_real_values(e.graph, node, definition):
        _write_plain(e, node, activation, list(node.inputs), list(node.outputs), output.type_name)
    elif is_qlinear(e.graph, node):
        write_qlinear(e, node)
    elif output.is_quantized:
        reals = _real_inputs(e, node, definition)
        write_quantize(e, _write_plain(e, node, activation, reals, [e.fresh()], "float32"), output)
    else:
        EMITTERS[node.op](e, node, _real_inputs(e, node, definition), list(node.outputs))


def _check_it_takes_its_codes(graph: Graph, node: Node, definition: OpDef) -> None:
    """Raise if ONNX's op would take blocks or small floats for plain numbers."""
    if definition.converts or definition.reads_only_shapes or node.op == "cast":
        return
    if node.op not in EMITTERS and spelling_of(definition):
        return  # a plugin's op gets real values
    names = [name for name in (*node.inputs, *node.outputs) if name]
    if node.op == "fully_connected":  # MatMulNBits reads its weights
        del names[1]
    for tensor in map(graph.tensors.__getitem__, names):
        if tensor.needs_decoding:
            raise Error(f"{tensor.name!r} is {tensor.format_name}, and needs a dequantize first.")


def needs_real_values(graph: Graph, node: Node, definition: OpDef) -> bool:
    """Tell whether a node reads codes, and ONNX's op would be wrong or missing on raw ones."""
    output = graph.tensors[node.outputs[0]]
    codes = [x for name in node.present_inputs if (x := graph.tensors[name]).is_quantized]
    if codes and node.op in _ONLY_ON_8_BITS:
        return codes[0].type_name not in EIGHT_BIT
    if not (codes and output.is_quantized) or (
        node.op == "resize_bilinear" and node.stored_on_codes
    ):
        return False
    if node.op in _ON_RAW_CODES and output.type_name in EIGHT_BIT:
        # A constant gets its parameters into the file only through a DequantizeLinear.
        alike = all((x.dtype, x.quant) == (output.dtype, output.quant) for x in codes)
        return not alike or any(x.data is not None for x in codes)
    return definition.rounds


def _write_custom(e: Emitter, node: Node, definition: OpDef, spelling: Spelling) -> None:
    """Write a plugin's op. ONNX has parameters only on conversions, so codes go through some."""
    kind, attrs = written_form(spelling, node)
    outputs = [e.graph.tensors[name] for name in node.outputs]
    names = [e.fresh() if output.is_quantized else output.name for output in outputs]
    e.add(kind, _real_inputs(e, node, definition), names, **attrs)
    for name, output in zip(names, outputs, strict=True):
        if output.is_quantized:
            write_quantize(e, name, output)


def _write_conversion(e: Emitter, node: Node) -> None:
    source, target = e.graph.tensors[node.inputs[0]], e.graph.tensors[node.outputs[0]]
    if target.is_quantized:
        reals = write_dequantize(e, source) if source.is_quantized else source.name
        # The runtime takes a small float's zero point for its lowest code, and would drop a Relu.
        if _rescales(source, target) or target.type_name.startswith("float8"):
            reals = _fenced(e, reals)
        write_quantize(e, reals, target, saturate=node.attrs.get("saturate", True))
    elif source.is_quantized and needs_a_fence(e.graph, source, target):
        _fenced(e, write_dequantize(e, source), target.name)
    elif source.is_quantized:
        write_dequantize(e, source, target.name)
    elif target.type_name == "float32":
        e.add("Cast", [source.name], [target.name], to=TensorProto.FLOAT)
    else:
        raise Error(f"{target.name!r} has no scale and zero point.")


def _fenced(e: Emitter, reals: str, name: str | None = None) -> str:
    """Pass values through an op that does nothing, so that no pattern of the runtime's spans it."""
    return e.add("Max", [reals], [name or e.fresh()])


def _rescales(source: Tensor, target: Tensor) -> bool:
    """Tell whether two tensors differ in their parameters only.

    With no op between them, ONNX Runtime would put both on one scale of its own making.
    """
    return source.dtype == target.dtype and source.quant != target.quant


def _real_inputs(e: Emitter, node: Node, definition: OpDef) -> list[str]:
    inputs = [e.graph.tensors.get(name) for name in node.inputs]
    data, weights, biases = inputs_by_role(node, e.graph.tensors)
    for position in definition.positions(node, "bias"):
        inputs[position] = _int32_bias(e, data[0], weights[0], biases[0])
    reals = [
        write_dequantize(e, x) if x and x.is_quantized else name
        for x, name in zip(inputs, node.inputs, strict=True)
    ]
    x, output = data[0], e.graph.tensors[node.outputs[0]]
    if definition.activation and _rescales(x, output):  # the runtime drops a needless activation
        reals[0] = _fenced(e, reals[0])
    if x.type_name not in EIGHT_BIT and (node.op == "matmul" or node.attrs.get("transposed")):
        reals[1] = _fenced(e, reals[1])  # as MatMulNBits, it would cut x down to 8 bits
    return reals


def _int32_bias(e: Emitter, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Give a bias as DequantizeLinear takes it, with the scale s_x * s_w that kernels assume.

    A code beyond an int32 is halved, and its scale doubled, until it fits. The bits that it loses
    are ones that float32 could not hold anyway.
    """
    if bias.data is None or bias.data.dtype.kind != "i" or not (x.quant and weights.quant):
        return bias
    codes, scales = bias.data.ravel(), bias_scale(x.quant, weights.quant)
    if not np.array_equal(codes, codes.astype(np.int32)):
        halvings = np.maximum(np.frexp(codes)[1] - 31, 0)
        codes, scales = codes >> halvings, np.ldexp(scales, halvings)
    is_as_needed = bias.type_name == "int32" and bias.data.ndim == 1
    name = bias.name if is_as_needed else e.constant(codes, "int32")
    return Tensor(name, np.dtype(np.int32), quant=QuantParams(scales, axis=0))


def _write_plain(
    e: Emitter, node: Node, activation: str, inputs: list[str], outputs: list[str], type_name: str
) -> str:
    """Write the op and then its activation, which may be all that the op is."""
    if activation == "none":
        _emit(e, node, inputs, outputs)
        return outputs[0]
    if activation not in ACTIVATION_BOUNDS:
        raise Error(f"Its activation {activation} is no clamp.")
    x = inputs[0]
    if node.op != activation:
        _emit(e, node, inputs, [x := e.fresh()])
    if activation == "relu" and "float" in type_name:
        return e.add("Relu", [x], outputs)
    low, high = ACTIVATION_BOUNDS[activation]
    if type_name.startswith("uint"):
        low = max(low, 0)
    bounds = [e.constant(bound, type_name) for bound in (low, high) if np.isfinite(bound)]
    return e.add("Clip", [x, *bounds], outputs)


def _emit(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    reads_blocks = node.op == "fully_connected" and e.graph.tensors[node.inputs[1]].needs_decoding
    emit = write_scaled_sums if gives_scaled_sums(e.graph, node) else EMITTERS[node.op]
    emit = write_matmul_nbits if reads_blocks else emit
    emit(e, node, inputs, outputs)
