"""Collecting the nodes and the constants of a new .onnx file, in the forms of one opset."""

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from qlab import Array, Error, Graph, Tensor
from qlab_onnx.checks import OLDEST_OPSET, schema_of
from qlab_onnx.write.opsets import SETTINGS_AS_INPUTS, misfit

# These values mean what an op did before it had the attribute.
_AS_BEFORE = {"allowzero": 0, "ceil_mode": 0, "noop_with_empty_axes": 0, "mode": "DCR"}


class OpsetTooOldError(Exception):
    """A node needs at least the given opset. The file is then begun again in that one."""

    def __init__(self, kind: str, opset: int) -> None:
        self.kind, self.opset = kind, opset


class Emitter:
    """What has been written of a graph so far. `taken` are names that new tensors must not have."""

    def __init__(self, graph: Graph, opset: int, taken: Collection[str] = ()) -> None:
        self.graph, self.opset = graph, opset
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Tensor] = {}
        self.dynamic_codes: dict[str, list[str]] = {}  # DynamicQuantizeLinear's, by its input
        self.types = {name: t.type_name for name, t in graph.tensors.items() if t.dtype is not None}
        self._taken, self._numbers = {*taken, *graph.tensors}, itertools.count()

    def fresh(self) -> str:
        """Give an unused tensor name."""
        return next(name for n in self._numbers if (name := f"t{n}") not in self._taken)

    def constant(self, values: Any, type_name: str = "int64") -> str:
        """Add a constant."""
        like = Tensor(self.fresh(), type_name)  # type: ignore[arg-type]  # "int4" is no NumPy type
        data = np.asarray(values).astype(like.dtype)
        self.constants[like.name] = Tensor(like.name, data=data, bits=like.bits)
        self.types[like.name] = type_name
        return like.name

    def add(
        self, kind: str, inputs: list[str], outputs: list[str] | None = None, **attrs: Any
    ) -> str:
        """Add a node that is given in the latest form, and give its first output."""
        if self.opset < OLDEST_OPSET:
            raise OpsetTooOldError(kind, OLDEST_OPSET)
        outputs = outputs or [self.fresh()]
        node = self._in_form_of(self.opset, kind, inputs, outputs, attrs)
        if not node.domain and (reason := misfit(node, self.opset, self.types)):
            for opset in range(self.opset + 1, onnx.defs.onnx_opset_version() + 1):
                if not misfit(
                    self._in_form_of(opset, kind, inputs, outputs, attrs), opset, self.types
                ):
                    raise OpsetTooOldError(kind, opset)
            raise Error(f"No opset has such a {kind}: {reason}.")
        self.nodes.append(node)
        return outputs[0]

    def _in_form_of(
        self, opset: int, kind: str, inputs: list[str], outputs: list[str], attrs: dict[str, Any]
    ) -> NodeProto:
        if not attrs.get("domain") and (schema := schema_of(kind, opset)):
            attrs = {
                name: value
                for name, value in attrs.items()
                if name in schema.attributes or name not in _AS_BEFORE or value != _AS_BEFORE[name]
            }
            since, names = SETTINGS_AS_INPUTS.get(kind, (0, ()))
            if opset < since and (settings := self._as_attributes(names, inputs[1:])) is not None:
                inputs, attrs = inputs[:1], attrs | settings
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        try:
            return helper.make_node(kind, inputs, outputs, **attrs)
        except (ValueError, TypeError) as problem:
            raise Error(f"ONNX cannot hold the attributes of its {kind}: {problem}.") from None

    def _as_attributes(self, names: tuple[str, ...], inputs: list[str]) -> dict[str, Any] | None:
        """Give settings as the attributes that they once were, if all of them can be that."""
        attrs = {}
        for name, source in itertools.zip_longest(names, inputs):
            if source:
                tensor = self.constants.get(source) or self.graph.tensors.get(source)
                data = tensor.data if tensor else None
                if name is None or data is None or not data.size:
                    return None
                is_number = name in ("min", "max", "value")
                attrs[name] = float(data.item()) if is_number else data.ravel().tolist()
        return attrs

    def params(self, codes: Tensor, shape: tuple[int, ...] | None = None) -> list[str]:
        """Add a tensor's scale and zero point. With a `shape`, they are repeated to fill it."""
        if codes.quant is None:
            raise Error(f"{codes.name!r} has no scale and zero point.")
        scales, zero_points = codes.quant.scales(), codes.quant.zero_points()
        if shape:
            scales, zero_points = (
                np.broadcast_to(scales, shape),
                np.broadcast_to(zero_points, shape),
            )
        return [self.constant(scales, "float32"), self.constant(zero_points, codes.type_name)]

    def setting(self, name: str) -> Array:
        """Give the values of a constant that steers an op."""
        data = self.graph.tensors[name].data
        if data is None or data.dtype.kind not in "iu":
            raise Error(f"Its setting {name!r} must be a constant of integers.")
        return data

    def int64s(self, name: str, *, keeps_shape: bool = False) -> str:
        """Give integers in the one type that ONNX takes. A constant becomes a list, by default."""
        tensor = self.graph.tensors[name]
        is_shaped = keeps_shape or tensor.data is None or tensor.data.ndim == 1
        if tensor.type_name == "int64" and is_shaped:
            return name
        if tensor.data is not None and not keeps_shape:
            return self.constant(self.setting(name).ravel())
        return self.add("Cast", [name], to=TensorProto.INT64)
