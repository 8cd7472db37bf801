"""Marking the conversions around which a default session of ONNX Runtime changes the result.

qlab runs a file as it is written. The nodes that it writes itself prevent these changes.
"""

from dataclasses import replace

from qlab import Graph, Node
from qlab_onnx.names import EIGHT_BIT, NARROW_INTEGERS

_LEAST_FUSED_BLOCK = 16
_FUSED = (
    "a default onnxruntime session fuses this node and its matrix product into MatMulNBits, which "
    "rounds the product's input to int8. For qlab's values, set the session's entry "
    "session.qdq_matmulnbits_accuracy_level to 1"
)
_DROPPED = "a default onnxruntime session drops a Relu in front of a quantize to 8-bit floats"


def with_session_caveats(graph: Graph) -> Graph:
    """Give each such node its caveat."""

    def marked(node: Node) -> Node:
        if _becomes_nbits(graph, node):
            return replace(node, caveat=_FUSED)
        return replace(node, caveat=_DROPPED) if _loses_its_relu(graph, node) else node

    return replace(graph, nodes=tuple(map(marked, graph.nodes)))


def _loses_its_relu(graph: Graph, node: Node) -> bool:
    if node.op != "quantize" or not graph.tensors[node.outputs[0]].type_name.startswith("float8"):
        return False
    before = graph.producer(node.inputs[0])
    return before is not None and before.op == "relu"


def _becomes_nbits(graph: Graph, node: Node) -> bool:
    """Tell whether a node dequantizes what the session makes the weights of a MatMulNBits."""
    if node.op != "dequantize" or node.origin["onnx"].op_type != "DequantizeLinear":
        return False
    codes, reals = graph.tensors[node.inputs[0]], node.outputs[0]
    params, readers = codes.quant, graph.readers(reals)
    if not params or codes.data is None or codes.data.ndim != 2 or len(readers) != 1:
        return False
    (product,) = readers
    takes_columns = product.op == "matmul" or product.attrs.get("transposed")
    if not (takes_columns and product.inputs[1] == reals):
        return False
    if codes.type_name not in (*NARROW_INTEGERS, *EIGHT_BIT):
        return False
    if params.blocks:
        width = params.blocks.shape[1] or 0
        return params.axis == 0 and width >= _LEAST_FUSED_BLOCK and width.bit_count() == 1
    before = graph.producer(product.inputs[0])
    is_qdq = before and before.op == "dequantize" and codes.type_name in EIGHT_BIT
    return params.axis in (None, 1, -1) and not is_qdq
