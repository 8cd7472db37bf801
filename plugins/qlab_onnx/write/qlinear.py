"""Writing a node as a QLinear op, in which each tensor of codes is followed by its parameters."""

from typing import Any

from qlab import Error, Graph, Node, Tensor
from qlab_onnx.names import EIGHT_BIT
from qlab_onnx.write.emitter import Emitter
from qlab_onnx.write.layers import oriented, window_attrs

_STANDARD_OPS = ("conv2d", "depthwise_conv2d", "matmul")
_MICROSOFT = "com.microsoft"
_MICROSOFT_KINDS = {
    "add": "QLinearAdd",
    "average_pool2d": "QLinearAveragePool",
    "leaky_relu": "QLinearLeakyRelu",
    "logistic": "QLinearSigmoid",
    "mean": "QLinearGlobalAveragePool",
    "mul": "QLinearMul",
    "softmax": "QLinearSoftmax",
}


def is_qlinear(graph: Graph, node: Node) -> bool:
    """Tell whether a node is written as a QLinear op: it was read as one, or folded into one.

    A folded node writes codes that its file declared. Codes that qlab chose are written as QDQ.
    """
    if node.stored_on_codes:
        return node.op in (*_STANDARD_OPS, *_MICROSOFT_KINDS, "fully_connected", "concat")
    if node.op not in _STANDARD_OPS:
        return False
    x, weights, output = (graph.tensors[name] for name in (*node.inputs[:2], *node.outputs))
    has_kernel = x.dtype == output.dtype and {x.type_name, weights.type_name} <= {*EIGHT_BIT}
    return has_kernel and ("onnx" in node.origin or "onnx" in output.origin)


def write_qlinear(e: Emitter, node: Node) -> None:
    """Add the QLinear op. The node must have no fused activation."""
    tensors, outputs = e.graph.tensors, list(node.outputs)
    names = oriented(e, node, list(node.inputs)) if node.op == "matmul" else node.inputs
    result = e.params(tensors[outputs[0]])

    def operands(count: int) -> list[str]:
        pairs = zip(names[:count], node.inputs, strict=False)
        return [each for name, source in pairs for each in (name, *e.params(tensors[source]))]

    match node.op:
        case "conv2d" | "depthwise_conv2d":
            inputs = [*operands(2), *result, names[2]]
            e.add("QLinearConv", inputs, outputs, **window_attrs(e, node))
        case "matmul":
            b = tensors[node.inputs[1]]
            b_params = e.params(b, _shape_of_column_parameters(b))
            e.add("QLinearMatMul", [*operands(1), names[1], *b_params, *result], outputs)
        case "fully_connected":
            inputs, transposes = [*operands(2), names[2], *result], not node.attrs["transposed"]
            e.add("QGemm", inputs, outputs, domain=_MICROSOFT, transB=int(transposes))
        case "concat":
            inputs = [*result, *operands(len(names))]
            e.add("QLinearConcat", inputs, outputs, domain=_MICROSOFT, axis=node.attrs["axis"])
        case op:
            inputs = [*operands(2 if op in ("add", "mul") else 1), *result]
            e.add(_MICROSOFT_KINDS[op], inputs, outputs, domain=_MICROSOFT, **_attrs(e, node))


def _shape_of_column_parameters(b: Tensor) -> tuple[int, ...] | None:
    """A stack of matrices with a scale per column needs a row of them for each matrix."""
    if b.quant is None or not b.quant.per_channel or len(b.shape or ()) == 2:
        return None
    if b.shape is None or None in b.shape[:-2]:
        raise Error(f"QLinearMatMul needs to know how many matrices {b.name!r} holds.")
    return (*(size or 0 for size in b.shape[:-2]), 1, b.quant.scales().size)


def _attrs(e: Emitter, node: Node) -> dict[str, Any]:
    match node.op:
        case "average_pool2d":
            return {
                **window_attrs(e, node.with_attrs(layout="NCHW")),
                "count_include_pad": int(node.attrs["counts_padding"]),
                "channels_last": int(node.attrs["layout"] == "NHWC"),
            }
        case "mean":
            return {"channels_last": int(1 in e.setting(node.inputs[1]))}
        case "softmax":
            return {"axis": -1, "opset": 13}
        case _:
            return {"alpha": node.attrs["alpha"]} if node.op == "leaky_relu" else {}
