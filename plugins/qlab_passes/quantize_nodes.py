"""Make a node compute on codes.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

import numpy as np

from qlab import (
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
from qlab_passes.choose_parameters import CODES, parameters_for
from qlab_passes.edits import integer_kernel, is_float, tensors_with_role, writer_of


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
    bare = [tensor.name for tensor in floats if tensor.quant is None]
    action, checks = (
        "make it compute on codes",
        [Check("the number of its tensors with no range", len(bare), "==", 0)],
    )
    if bare:
        return Decision(node, action, tuple(checks))

    conversion = _Conversion(graph)
    try:
        integer = conversion.of(node)
    except Error as problem:
        return Decision(node, action, (Check("an obstacle", str(problem), "==", "absent"),))
    patch = conversion.patch()
    checks.append(integer_kernel(graph, integer, patch.tensors))
    return Decision(node, action, tuple(checks), patch)


class _Conversion:
    """Gathers the nodes and tensors that take the place of one float node."""

    def __init__(self, graph: GraphView) -> None:
        self._graph = graph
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
        inputs |= {
            position: self._codes_of(inputs[position], shared) for position in data + weights
        }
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

    def _codes_of(self, tensor: Tensor, params: QuantParams | None) -> Tensor:
        """Give a float tensor as codes, with these parameters or else with its own."""
        if tensor.data is not None:
            params = params or parameters_for(
                tensor.data.min(initial=0), tensor.data.max(initial=0)
            )
            return self._new(tensor, params, quantize(tensor.data, params, CODES))
        graph, source = self._graph, tensor
        if producer := writer_of(graph, tensor.name, "dequantize"):
            source = graph.tensors[producer.inputs[0]]
        if source.type_name != CODES:
            source = tensor
        params = params or source.quant
        # Another reader may have had it quantized already.
        twins = [
            graph.tensors[n.outputs[0]] for n in graph.readers(source.name) if n.op == "quantize"
        ]
        for candidate in (source, *twins):
            if candidate.type_name == CODES and candidate.quant == params:
                return candidate
        if params is None:
            raise Error(f"{tensor.name!r} has no range")
        return self._convert("quantize", source, self._new(tensor, params), to=CODES)

    def _bias(self, bias: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        if bias.data is None or x.quant is None or weights.quant is None:
            raise Error("its bias is not constant")
        params = QuantParams(x.quant.scales() * weights.quant.scales(), axis=0)
        # float32 has too few digits for an int32, so this divides in float64.
        codes = np.rint(bias.data.ravel() / np.asarray(params.scale))
        if not (np.abs(codes) < 2**31).all():
            raise Error("its bias does not fit an int32")
        return self._new(bias, params, codes.astype(np.int32))

    def _new(
        self, like: Tensor, params: QuantParams | None, data: np.ndarray | None = None
    ) -> Tensor:
        name = self._graph.fresh_name("q" if data is None else "c")
        dtype = np.dtype(CODES) if data is None else data.dtype
        self._tensors[name] = Tensor(name, dtype, like.shape, params, data)
        return self._tensors[name]

    def _convert(self, op: str, source: Tensor, target: Tensor, **attrs: str) -> Tensor:
        name = self._graph.fresh_name(f"{op}_")
        self._nodes.append(Node(name, op, (source.name,), (target.name,), attrs))
        return target
