"""Collecting the nodes and the constants of a new .onnx file."""

from typing import Any

from onnx import NodeProto, TensorProto, helper

from qlab import Array, Error, Graph, Tensor
from qlab_onnx.protos import constant_proto


class Emitter:
    """What has been written of a graph so far."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._count = 0

    def fresh(self) -> str:
        """Give an unused tensor name."""
        while (name := f"t{self._count}") in self.graph.tensors:
            self._count += 1
        self._count += 1
        return name

    def constant(self, values: Any, type_name: str = "int64") -> str:
        """Add a constant."""
        self.constants.append(constant_proto(self.fresh(), values, type_name))
        return self.constants[-1].name

    def add(
        self, kind: str, inputs: list[str], outputs: list[str] | None = None, **attrs: Any
    ) -> str:
        """Add a node, and give its first output."""
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        outputs = outputs or [self.fresh()]
        try:
            node = helper.make_node(kind, inputs, outputs, f"{kind}_{len(self.nodes)}", **attrs)
        except (ValueError, TypeError) as problem:
            raise Error(f"ONNX cannot hold the attributes of its {kind}: {problem}.") from None
        self.nodes.append(node)
        return outputs[0]

    def params(self, codes: Tensor) -> list[str]:
        """Add a tensor's scale and zero point."""
        if codes.quant is None:
            raise Error(f"{codes.name!r} has no scale and zero point.")
        return [
            self.constant(codes.quant.scales(), "float32"),
            self.constant(codes.quant.zero_points(), codes.type_name),
        ]

    def setting(self, name: str) -> Array:
        """Give the values of a constant that steers an op."""
        data = self.graph.tensors[name].data
        if data is None or data.dtype.kind not in "iu":
            raise Error(f"Its setting {name!r} must be a constant of integers.")
        return data

    def int64s(self, name: str) -> str:
        """Give a setting in the one type that ONNX takes."""
        tensor = self.graph.tensors[name]
        if tensor.data is not None:
            return self.constant(self.setting(name).ravel())
        if tensor.type_name == "int64":
            return name
        return self.add("Cast", [name], to=TensorProto.INT64)
