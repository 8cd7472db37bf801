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
    inputs_by_role,
    rule,
)
from qlab.quant import quantize
from qlab_passes.shared.biases import bias_tensor
from qlab_passes.shared.checks import attempt, either, failures
from qlab_passes.shared.kernel_checks import kernel_and_tensors
from qlab_passes.shared.lookups import is_float, writer_of
from qlab_passes.shared.parameters import Activations, parameters_as, parameters_for
from qlab_passes.to_integer import examples

# These work on raw numbers, and still give the same answer for codes as for real values.
_SAME_ON_CODES = ("arg_max", "arg_min", "shape")


@rule("quantize-nodes", guarantee="lossy", example=examples.quantize_nodes)
def quantize_nodes(
    graph: GraphView, node: Node, *, activations: Activations = "int8"
) -> Decision | None:
    """Put a node between `quantize` and `dequantize`, and give it integer constants.

        x -> float conv2d -> y      becomes      x -> quantize -> int8 conv2d -> dequantize -> y

    An input that a `dequantize` writes is read from that node's codes. So the graph still runs
    after each step, and the conversions between two integer nodes fall out of use. A layer
    whose output `keep-float-parts` has marked takes codes, and gives floats by itself.
    It declines, and the node stays in float, if:

    - the op would take codes for plain numbers, as `cast` and `floor_div` do;
    - `keep-exact-values` or `keep-float-parts` has marked it;
    - an input or an output has no range;
    - its weights or its bias are computed, or the bias overflows its type;
    - the runtime has no integer kernel for it.
    """
    definition = graph.ops.get(node.op)
    data = [tensor for tensor in inputs_by_role(node, graph.tensors).data if is_float(tensor)]
    if definition is None or definition.converts or definition.stateful or not data:
        return None
    action = "make it compute on codes"
    takes_codes = definition.rounds or definition.keeps_quantization or node.op in _SAME_ON_CODES
    if unmet := failures(either("its op", takes_codes, "aware of scales", "unaware of scales")):
        return Decision(node, action, tuple(unmet))
    outputs = [graph.tensors[name] for name in node.outputs]
    # An op such as arg_max has no float output that could be marked.
    marks = [t.float_because for t in (outputs if any(map(is_float, outputs)) else data)]
    gives_floats = outputs[0].is_unrounded and bool(definition.positions(node, "weights"))
    reason = "" if gives_floats else next(filter(None, marks), "")
    if unmet := failures(either("rounding", not reason, "harmless", f"harmful ({reason})")):
        return Decision(node, action, tuple(unmet))
    no_range = [x for x in data if x.data is None and x.quant is None and x.real_range is None]
    no_range += [y for y in outputs if is_float(y) and y.quant is None and not gives_floats]
    checks = [Check("the number of its tensors with no range", len(no_range), "==", 0)]
    if no_range:
        return Decision(node, action, tuple(checks))

    # The outputs settle the node's type. An input of another type is converted.
    types = (t.code_type for t in (*outputs, *data) if t.code_type and not t.is_unrounded)
    conversion = _Conversion(
        graph, activations if gives_floats else next(types, "int8"), gives_floats
    )
    integer, converts = attempt("converting its inputs", lambda: conversion.integer_node(node))
    if integer is None:
        return Decision(node, action, (converts,))
    patch = conversion.patch()
    kernel, tensors = kernel_and_tensors(graph, integer, patch.tensors)
    return Decision(node, action, (*checks, kernel), replace(patch, tensors=tensors))


class _Conversion:
    """Gathers the nodes and tensors that take the place of one float node."""

    def __init__(self, graph: GraphView, code_type: str, gives_floats: bool) -> None:
        self._graph = graph
        self._type = code_type
        self._gives_floats = gives_floats  # then its output and its bias stay as they are
        self._nodes: list[Node] = []
        self._tensors: dict[str, Tensor] = {}

    def integer_node(self, node: Node) -> Node:
        """Return the integer version of a float node. Raise `Error` if an input cannot be codes."""
        inputs = self._inputs(node)
        outputs = [self._graph.tensors[name] for name in node.outputs]
        codes = [
            self._new(y, y.quant) if is_float(y) and not self._gives_floats else y for y in outputs
        ]
        integer = replace(node, inputs=inputs, outputs=tuple(y.name for y in codes), origin={})
        self._nodes.append(integer)
        for source, target in zip(codes, outputs, strict=True):
            if source is not target:
                self._convert("dequantize", source, target)
        return integer

    def patch(self) -> Patch:
        """Return the patch with the integer node, its conversions and its new tensors."""
        return Patch(tuple(self._nodes), tuple(self._tensors.values()))

    def _inputs(self, node: Node) -> tuple[str, ...]:
        """Return the names of a node's inputs, with codes for its float data, weights and bias."""
        graph = self._graph
        definition = graph.ops[node.op]
        inputs = {i: graph.tensors[name] for i, name in enumerate(node.inputs) if name}

        def floats(role: str) -> list[int]:
            return [i for i in definition.positions(node, role) if is_float(inputs[i])]

        # An op that cannot rescale needs its inputs with the parameters of its output.
        shared = graph.tensors[node.outputs[0]].quant if definition.ties_quantization else None
        data = {i: inputs[i] for i in floats("data")}
        # A tensor that the node reads twice, as in x * x, is converted once.
        codes = {x: self._codes_of(x, shared) for x in dict.fromkeys(data.values())}
        inputs |= {i: codes[x] for i, x in data.items()}
        for i in floats("weights"):
            inputs[i] = self._weights(inputs[i])
        for i in [] if self._gives_floats else floats("bias"):
            x = inputs[definition.positions(node, "data")[0]]
            weights = inputs[definition.positions(node, "weights")[0]]
            inputs[i] = self._bias(inputs[i], x, weights)
        return tuple(inputs[i].name if name else name for i, name in enumerate(node.inputs))

    def _source(self, tensor: Tensor) -> Tensor:
        """Return the codes that a float tensor was made from, or else the tensor itself."""
        producer = writer_of(self._graph, tensor.name, "dequantize")
        source = self._graph.tensors[producer.inputs[0]] if producer else tensor
        return source if source.is_quantized else tensor

    def _weights(self, tensor: Tensor) -> Tensor:
        """Return the codes of constant weights. Raise `Error` if they are computed."""
        source = self._source(tensor)
        if source.data is None:  # kernels assume symmetric 8-bit weights, whatever a file says
            raise Error("its weights are not constant")
        return source if source.is_quantized else self._codes_of(tensor, None)

    def _codes_of(self, tensor: Tensor, params: QuantParams | None) -> Tensor:
        """Return a float tensor as codes, with `params` or else with its own parameters.

        A constant is quantized now. Otherwise this reuses matching codes, or adds a `quantize`.
        """
        if (values := tensor.data) is not None:
            low, high = values.min(initial=0), values.max(initial=0)
            params = params or parameters_for(low, high, self._type)
            return self._new(tensor, params, quantize(values, params, self._type))
        source = self._source(tensor)
        if params is None and source.type_name == self._type:
            params = source.quant
        params = params or parameters_as(tensor, self._type)
        if params is None:
            raise Error(f"{tensor.name!r} has no range")
        # Another reader may have had it quantized already.
        quantizers = [each for each in self._graph.readers(source.name) if each.op == "quantize"]
        existing = [self._graph.tensors[each.outputs[0]] for each in quantizers]
        for candidate in (source, *existing):
            if candidate.type_name == self._type and candidate.quant == params:
                return candidate
        return self._convert("quantize", source, self._new(tensor, params), to=self._type)

    def _bias(self, bias: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        """Return a bias as codes of the scale s_x * s_w. Raise `Error` if that cannot be done."""
        if bias.data is None or x.quant is None or weights.quant is None:
            raise Error("its bias is not constant")
        dtype = "int64" if self._type == "int16" else "int32"
        codes = bias_tensor(self._graph.fresh_name("c"), bias.data, x.quant, weights.quant, dtype)
        if codes is None:
            raise Error(f"its bias does not fit an {dtype}")
        return self._tensors.setdefault(codes.name, codes)

    def _new(self, like: Tensor, params: QuantParams | None, data: Array | None = None) -> Tensor:
        """Add a tensor of codes with the shape of `like`, and return it."""
        name = self._graph.fresh_name("q" if data is None else "c")
        self._tensors[name] = Tensor(name, np.dtype(self._type), like.shape, params, data)
        return self._tensors[name]

    def _convert(self, op: str, source: Tensor, target: Tensor, **attrs: str) -> Tensor:
        """Add a `quantize` or `dequantize` node from `source` to `target`, and return `target`."""
        name = self._graph.fresh_name(f"{op}_")
        self._nodes.append(Node(name, op, (source.name,), (target.name,), attrs))
        return target
