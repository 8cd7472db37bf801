"""Naming the nodes that are newly written, so that each can be found again in a viewer."""

import itertools
from collections.abc import Sequence

from onnx import NodeProto

from qlab import Node
from qlab_onnx.protos import without
from qlab_onnx.source import SourceFile

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_PRODUCTS = ("Gemm", "MatMulInteger", "ConvInteger")
_ALL_BUT_NAME_AND_NOTES = ("input", "output", "op_type", "domain", "attribute", "overload")


def name_nodes(
    new: Sequence[tuple[Node, list[NodeProto]]], everything: Sequence[NodeProto], source: SourceFile
) -> None:
    """Name the ONNX nodes that each `new` node was written as.

    The one that does the work takes over the name and the notes of the file's node. The others,
    such as its conversions, are named after it.
    """
    in_use = {"", *(proto.name for proto in everything)}
    unclaimed = {o.proto.name: o.proto for o in source.originals if o.proto.name not in in_use}
    taken = {*in_use, *source.node_names}
    for node, protos in new:
        was = unclaimed.pop(node.alias, None)
        main = _main(protos, was)
        if was is not None:
            main.MergeFrom(without(was, *_ALL_BUT_NAME_AND_NOTES))
        stem = node.alias or node.name
        for proto in (each for each in protos if not each.name):
            wanted = stem if proto is main else f"{stem}/{proto.op_type}"
            names = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(1)))
            proto.name = next(name for name in names if name not in taken)
            taken.add(proto.name)


def _main(protos: list[NodeProto], was: NodeProto | None) -> NodeProto:
    same_op = [proto for proto in protos if was is not None and proto.op_type == was.op_type]
    products = [proto for proto in protos if proto.op_type in _PRODUCTS]
    no_conversions = [proto for proto in protos if proto.op_type not in _CONVERSIONS]
    return (same_op or products or no_conversions or protos)[0]
