"""Which groups of dequantize, op and quantize ONNX Runtime fuses on x86-64."""

from collections.abc import Sequence

from qlab import Graph, GraphView, Node, Tensor

_ONLY_ON_UINT8 = ("conv2d", "depthwise_conv2d", "fully_connected", "matmul")


def session_fuses(graph: Graph | GraphView, node: Node, codes: Sequence[Tensor]) -> bool:
    """Tell whether a default session fuses a node. `codes` are those of its data and its output.

    It first turns int8 codes into uint8, but only where one node writes them and one reads them.
    Then it fuses an op whose codes all have one type, and a layer only if that is uint8.
    """
    computed = [each for each in codes if each.data is None or node.op != "matmul"]
    stay_int8 = [each.type_name == "int8" and not _is_private(graph, each) for each in computed]
    return not any(stay_int8) or (all(stay_int8) and node.op not in _ONLY_ON_UINT8)


def _is_private(graph: Graph | GraphView, codes: Tensor) -> bool:
    """Tell whether codes are computed, and are read once, directly or through a dequantize."""
    readings = sum(
        len(graph.readers(reader.outputs[0])) if reader.op == "dequantize" else 1
        for reader in graph.readers(codes.name)
    )
    return graph.producer(codes.name) is not None and readings <= 1
