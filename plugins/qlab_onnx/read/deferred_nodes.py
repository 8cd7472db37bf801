"""Nodes whose settings, such as a scale or the ends of a slice, are computed by the graph.

Such a node is translated each time that its settings change, and the translation is run.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from qlab import (
    Attr,
    Error,
    Graph,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Tensor,
    infer,
    prepare,
)
from qlab_onnx.read.translation import NotYetKnownError, Translation, UnsupportedError
from qlab_onnx.read.translators import translate

LATE_OP = "late_onnx"


def _translated(node: Node, inputs: Sequence[Operand | None]) -> Graph:
    """Give the node's translation, with the operands that are no constants as its inputs."""
    operands = [inputs[position] if position >= 0 else None for position in node.attrs["places"]]
    names = tuple(f"in{i}" if operand else "" for i, operand in enumerate(operands))
    tensors = {
        n: Tensor(n, x.dtype, x.shape, data=x.data, bits=x.bits)
        for n, x in zip(names, operands, strict=True)
        if x
    }
    outputs = tuple(f"out{i}" for i in range(len(node.outputs)))
    tensors |= {
        n: Tensor(n, dtype) for n, dtype in zip(outputs, node.attrs["output_types"], strict=True)
    }
    fresh = map("t{}".format, itertools.count())
    kind, attrs = node.attrs["kind"], dict(node.attrs["attrs"])
    t = Translation(kind, names, outputs, attrs, node.attrs["opset"], tensors, fresh.__next__)
    try:
        translate(t)
    except (UnsupportedError, NotYetKnownError) as reason:
        raise Error(f"qlab cannot run this {kind}, because {reason}.") from None
    nodes = tuple(replace(each, name=f"{each.op}_{i}") for i, each in enumerate(t.nodes))
    fed = tuple(name for name in names if name and tensors[name].data is None)
    return infer(Graph(nodes, tensors, fed, outputs, arithmetic="onnxruntime"))


def _shapes(node: Node, *inputs: Operand | None) -> list[Shape]:
    graph = _translated(node, inputs)
    prepare(graph)  # raises if the settings make no sense
    return [tuple(size or 0 for size in graph.tensors[name].shape or ()) for name in graph.outputs]


def _multiply_adds(node: Node, *_: Operand | None) -> int:
    if any(word in node.attrs["kind"] for word in ("Conv", "MatMul", "Gemm")):
        raise Error(f"It is a {node.attrs['kind']} whose settings are known only as it runs.")
    return 0


def prepare_late(site: Site, *inputs: Operand | None) -> Plan:
    """Run the translation. It matches ONNX Runtime as the ops that it is made of do."""
    graph = _translated(site.node, inputs)
    runner, places = prepare(graph), site.attrs["places"]

    def run(*arrays: Any) -> tuple[Any, ...]:
        return runner({name: arrays[places[int(name[2:])]] for name in graph.inputs}).outputs

    return Plan(run)


# The inputs that hold data, where they are not just the first. The others are settings.
_DATA = {"ConvInteger": (0, 1), "QLinearConv": (0, 3, 8)}
_DATA |= dict.fromkeys(("Gemm", "Conv", "ConvTranspose"), (0, 1, 2))
_DATA |= dict.fromkeys(("QLinearMatMul", "QLinearAdd"), (0, 3))
_DATA |= {"MatMulNBits": (0, 5), "GatherBlockQuantized": (1,)}
_DATA_SLOTS = 3


def late_node(t: Translation) -> Node:
    """Give the node that stands for `t`. Its data comes first, and `places` has the old order."""
    data = [i for i in _DATA.get(t.kind, (0,)) if t.name(i)]
    order = [
        *data,
        *[-1] * (_DATA_SLOTS - len(data)),
        *(i for i, n in enumerate(t.inputs) if n and i not in data),
    ]
    attrs = {
        "kind": t.kind,
        "attrs": tuple(t.attrs.items()),
        "opset": t.opset,
        "places": [order.index(i) if name else -1 for i, name in enumerate(t.inputs)],
        "output_types": [
            None if (x := t.tensors[name]).dtype is None else x.type_name for name in t.outputs
        ],
    }
    return Node("", LATE_OP, tuple(t.inputs[i] if i >= 0 else "" for i in order), t.outputs, attrs)


OPS = [
    OpDef(
        LATE_OP,
        "An ONNX node whose settings are computed. It is translated once they are known.",
        (
            *(Input(f"data_{i}", optional=True) for i in range(_DATA_SLOTS)),
            Input("settings", "setting", True, True),
        ),
        outputs=lambda attrs: len(attrs["output_types"]),
        attrs=dict.fromkeys(("kind", "attrs", "opset", "places", "output_types"), Attr()),
        types=lambda node, inputs, outputs: [
            dtype or inputs[0] for dtype in node.attrs["output_types"]
        ],
        shapes=_shapes,
        multiply_adds=_multiply_adds,
        rounds=False,
    )
]
KERNELS = [Kernel(LATE_OP, prepare_late, decodes=True)]
