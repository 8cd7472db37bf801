"""Make a node compute on codes.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

import numpy as np

from qlab import (
    Array,
    Check,
    Decision,
    Error,
    GraphView,
    Node,
    Patch,
    QuantParams,
    Tensor,
    rule,
)
from qlab.quant import quantize
from qlab_passes.biases import bias_tensor
from qlab_passes.code_types import parameters_as, parameters_for
from qlab_passes.edits import is_float, runnable, tensors_with_role, writer_of


@rule("quantize-nodes", guarantee="lossy")
def quantize_nodes(graph: GraphView, node: Node) -> Decision | None:
    """Put a node between `quantize` and `dequantize`, and give it integer constants.

    An input that a `dequantize` writes is read from that node's codes. So the graph still runs
    after each step, and the conversions between two integer nodes fall out of use.
    """
    definition = graph.ops.get(node.op)
    data = [tensor for tensor in tensors_with_role(graph, node, "data") if is_float(tensor)]
    if definition is None or definition.converts or definition.stateful or not data:
        return None
    outputs = [graph.tensors[name] for name in node.outputs]
    floats = [tensor for tensor in (*data, *outputs) if is_float(tensor) and tensor.data is None]
    bare = [t for t in floats if t.quant is None and (t in outputs or t.real_range is None)]
    action = "make it compute on codes"
    checks = [Check("the number of its tensors with no range", len(bare), "==", 0)]
    if bare:
        return Decision(node, action, tuple(checks))

    # The outputs settle the node's type. An input of another type is converted.
    code_type = next((t.code_type for t in (*outputs, *data) if t.code_type), "int8")
    conversion = _Conversion(graph, code_type)
    try:
        integer = conversion.of(node)
    except Error as problem:
        return Decision(node, action, (Check("an obstacle", str(problem), "==", "absent"),))
    patch = conversion.patch()
    kernel, tensors = runnable(graph, integer, patch.tensors)
    return Decision(node, action, (*checks, kernel), replace(patch, tensors=tensors))


class _Conversion:
    """Gathers the nodes and tensors that take the place of one float node."""

    def __init__(self, graph: GraphView, code_type: str) -> None:
        self._graph, self._type = graph, code_type
        self._nodes: list[Node] = []
        self._tensors: dict[str, Tensor] = {}

    def of(self, node: Node) -> Node:
        """Give the integer node."""
        graph, definition = self._graph, self._graph.ops[node.op]
        outputs = [graph.tensors[name] for name in node.outputs]
        shared = (
            outputs[0].quant if definition.keeps_quantization and not definition.rescales else None
        )
        inputs = {i: graph.tensors[name] for i, name in enumerate(node.inputs) if name}
        data, weights, biases = (
            [
                position
                for position in definition.positions(node, role)
                if is_float(inputs[position])
            ]
            for role in ("data", "weights", "bias")
        )
        inputs |= {position: self._codes_of(inputs[position], shared) for position in data}
        inputs |= {position: self._weights(inputs[position]) for position in weights}
        for position in biases:
            inputs[position] = self._bias(
                inputs[position], inputs[data[0]], inputs[definition.positions(node, "weights")[0]]
            )

        codes = [
            self._new(tensor, tensor.quant) if is_float(tensor) else tensor for tensor in outputs
        ]
        names = tuple(inputs[i].name if name else name for i, name in enumerate(node.inputs))
        integer = replace(node, inputs=names, outputs=tuple(t.name for t in codes), origin={})
        self._nodes.append(integer)
        for source, target in zip(codes, outputs, strict=True):
            if source is not target:
                self._convert("dequantize", source, target)
        return integer

    def patch(self) -> Patch:
        """Give the patch."""
        return Patch(tuple(self._nodes), tuple(self._tensors.values()))

    def _source(self, tensor: Tensor) -> Tensor:
        """Give the codes that a float tensor was made from, or else the tensor itself."""
        producer = writer_of(self._graph, tensor.name, "dequantize")
        source = self._graph.tensors[producer.inputs[0]] if producer else tensor
        return source if source.is_quantized else tensor

    def _weights(self, tensor: Tensor) -> Tensor:
        source = self._source(tensor)
        return (
            source
            if source.is_quantized and source.data is not None
            else self._codes_of(tensor, None)
        )

    def _codes_of(self, tensor: Tensor, params: QuantParams | None) -> Tensor:
        """Give a float tensor as codes, with these parameters or else with its own."""
        if (values := tensor.data) is not None:
            params = params or parameters_for(
                values.min(initial=0), values.max(initial=0), self._type
            )
            return self._new(tensor, params, quantize(values, params, self._type))
        graph, source = self._graph, self._source(tensor)
        params = params or (source.quant if source.type_name == self._type else None)
        if (params := params or parameters_as(tensor, self._type)) is None:
            raise Error(f"{tensor.name!r} has no range")
        # Another reader may have had it quantized already.
        twins = [
            graph.tensors[n.outputs[0]] for n in graph.readers(source.name) if n.op == "quantize"
        ]
        for candidate in (source, *twins):
            if candidate.type_name == self._type and candidate.quant == params:
                return candidate
        return self._convert("quantize", source, self._new(tensor, params), to=self._type)

    def _bias(self, bias: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        if bias.data is None or x.quant is None or weights.quant is None:
            raise Error("its bias is not constant")
        dtype = "int64" if self._type == "int16" else "int32"
        codes = bias_tensor(self._graph.fresh_name("c"), bias.data, x.quant, weights.quant, dtype)
        if codes is None:
            raise Error(f"its bias does not fit an {dtype}")
        return self._tensors.setdefault(codes.name, codes)

    def _new(self, like: Tensor, params: QuantParams | None, data: Array | None = None) -> Tensor:
        name = self._graph.fresh_name("q" if data is None else "c")
        self._tensors[name] = Tensor(name, np.dtype(self._type), like.shape, params, data)
        return self._tensors[name]

    def _convert(self, op: str, source: Tensor, target: Tensor, **attrs: str) -> Tensor:
        name = self._graph.fresh_name(f"{op}_")
        self._nodes.append(Node(name, op, (source.name,), (target.name,), attrs))
        return target
