"""Reshaping an integer graph before it is written, so that ONNX Runtime computes what qlab does.

ONNX Runtime rewrites a QDQ file as it loads it. What it fails to fuse it runs in float, which tips
near ties, and each tipped code spreads through the layers behind it. No step here changes a result.
"""

import itertools
from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from qlab import Error, Graph, Node, OpDef, QuantParams, Tensor, inputs_by_role
from qlab.quant import ACTIVATION_BOUNDS, activation_clamp, code_range
from qlab_onnx.names import EIGHT_BIT, INT8_TO_UINT8
from qlab_onnx.write.codes import needs_real_values
from qlab_onnx.write.integer_sums import gives_scaled_sums
from qlab_onnx.write.number_formats import in_stored_types


def fusable(
    graph: Graph, ops: Mapping[str, OpDef], unchanged: Container[str], taken: Container[str]
) -> Graph:
    """Give a graph with the same inputs, outputs and results, in forms that the runtime fuses.

    The nodes that are `unchanged` since they were read give no cause. `taken` are names to avoid.
    """
    if all(node.name in unchanged for node in graph.nodes):
        return graph
    clipped = _with_clips(_Draft(graph, taken), ops)
    return _with_uint8_inside(_Draft(clipped, taken), ops, unchanged)


class _Draft:
    """The nodes and tensors of a new graph, gathered in order from an `old` one."""

    def __init__(self, old: Graph, taken: Container[str]) -> None:
        self.old, self.tensors, self.nodes = old, dict(old.tensors), list[Node]()
        self._taken, self._numbers = taken, itertools.count()
        self._node_names = {node.name for node in old.nodes}

    def add(self, tensor: Tensor) -> str:
        """Add a tensor under a new name."""
        name = self._fresh("q")
        self.tensors[name] = replace(tensor, name=name)
        return name

    def append(self, op: str, inputs: tuple[str, ...], output: str) -> None:
        self.nodes.append(Node(self._fresh(f"{op}_"), op, inputs, (output,)))

    def graph(self) -> Graph:
        return replace(self.old, nodes=tuple(self.nodes), tensors=self.tensors)

    def _fresh(self, stem: str) -> str:
        names = (f"{stem}{number}" for number in self._numbers)
        used = (self.tensors, self._node_names, self._taken)
        return next(name for name in names if not any(name in each for each in used))


def _with_clips(draft: _Draft, ops: Mapping[str, OpDef]) -> Graph:
    """Turn each limit on 8-bit codes into a `clip` of its own, behind the op.

    An activation in front of the QuantizeLinear would keep the op from being fused. A type that
    ONNX lacks, such as int6, is a limit too: it is stored in 8 bits.
    """
    graph = draft.old
    draft.tensors |= in_stored_types(graph)
    for node in graph.order:
        bounds = _clip_bounds(draft, node, ops[node.op]) if node.op in ops else None
        if bounds is None:
            draft.nodes.append(node)
            continue
        output = draft.tensors[node.outputs[0]]
        bare = node.with_attrs(activation="none") if "activation" in node.attrs else node
        if bounds == code_range(output.type_name):
            draft.nodes.append(bare)
            continue
        unclipped = draft.add(output)
        draft.nodes.append(replace(bare, outputs=(unclipped,)))
        ends = [draft.add(replace(output, data=np.array(code), origin={})) for code in bounds]
        draft.append("clip", (unclipped, *ends), output.name)
    return draft.graph()


def _clip_bounds(draft: _Draft, node: Node, definition: OpDef) -> tuple[int, int] | None:
    """Give the lowest and the highest code that a node may write, if a `clip` is to see to that."""
    if not (definition.rounds and len(node.outputs) == 1):
        return None
    output, activation = draft.old.tensors[node.outputs[0]], node.attrs.get("activation", "none")
    if not (output.quant and output.is_quantized and activation in ACTIVATION_BOUNDS):
        return None
    is_widened = draft.tensors[output.name].type_name != output.type_name
    if not (is_widened or output.type_name in EIGHT_BIT):
        return None  # the op runs in float in any case
    if fault := output.quant_fault:
        raise Error(f"The tensor {output.name!r} has invalid parameters: {fault}.")
    clamp = activation_clamp(activation, output.quant, output.type_name, even=True)
    return clamp.low, clamp.high


def _with_uint8_inside(draft: _Draft, ops: Mapping[str, OpDef], unchanged: Container[str]) -> Graph:
    """Store int8 tensors as uint8, by adding 128 to their codes and zero points.

    On x86-64 the runtime fuses only convolutions on uint8. It makes this change itself, but not at
    the graph's edges, across a reshape or where a tensor has two readers. Weights change too, since
    without VNNI it sums uint8 times int8 in pairs that saturate. The graph's inputs and outputs
    stay int8, as do the tensors of a node that cannot take uint8.
    """
    graph = draft.old
    movable = {node.name for node in graph.nodes if _takes_uint8(graph, node, ops)}
    others = (n for n in graph.nodes if n.name in movable and not ops[n.op].converts)
    others = (node for node in others if node.name not in unchanged)
    if not any(
        needs_real_values(graph, n, ops[n.op]) or gives_scaled_sums(graph, n) for n in others
    ):
        return graph  # it is as it was read, or has nothing to fuse
    as_uint8: dict[str, str] = {}
    staying = (node for node in graph.nodes if node.name not in movable)
    needed_as_int8 = {*graph.outputs, *(name for node in staying for name in node.inputs)}

    def add_uint8(name: str, *, may_replace: bool) -> str:
        """The uint8 tensor takes over the tensor's name, unless both of them are needed."""
        shifted = _as_uint8(graph.tensors[name])
        if name in needed_as_int8 or not may_replace:
            return draft.add(shifted)
        draft.tensors[name] = shifted
        return name

    def uint8_to_read(name: str) -> str:
        if name not in as_uint8:
            is_constant = graph.tensors[name].data is not None
            as_uint8[name] = add_uint8(name, may_replace=is_constant)
            if not is_constant:
                draft.append("quantize", (name,), as_uint8[name])
        return as_uint8[name]

    for node in graph.order:
        if node.name not in movable:
            draft.nodes.append(node)
            continue
        inputs = tuple(
            uint8_to_read(name) if name and _is_int8(graph.tensors[name]) else name
            for name in node.inputs
        )
        written = [name for name in node.outputs if _is_int8(graph.tensors[name])]
        as_uint8 |= {name: add_uint8(name, may_replace=True) for name in written}
        outputs = tuple(as_uint8.get(name, name) for name in node.outputs)
        draft.nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for name in written:
            if name in needed_as_int8:
                draft.append("quantize", (as_uint8[name],), name)
    return draft.graph()


def _takes_uint8(graph: Graph, node: Node, ops: Mapping[str, OpDef]) -> bool:
    """Tell whether a node works on int8 codes, and would mean the same on uint8 ones."""
    definition = ops.get(node.op)
    if definition is None or node.stored_on_codes:
        return False
    data = inputs_by_role(node, graph.tensors).data
    if node.op == "dequantize" and data[0].data is not None:
        return False
    tensors = (*data, *(graph.tensors[name] for name in node.outputs))
    if any(tensor.needs_decoding for tensor in tensors):
        return False
    signed = [tensor for tensor in tensors if tensor.type_name == "int8"]
    knows_its_codes = definition.rounds or definition.keeps_quantization
    return knows_its_codes and bool(signed) and all(tensor.quant for tensor in signed)


def _is_int8(tensor: Tensor) -> bool:
    return tensor.type_name == "int8" and tensor.is_quantized


def _as_uint8(tensor: Tensor) -> Tensor:
    assert tensor.quant
    scale, zero_point = tensor.quant.scale, np.add(tensor.quant.zero_point, INT8_TO_UINT8)
    params = QuantParams(scale, zero_point, tensor.quant.axis)
    data = None if tensor.data is None else tensor.data.astype(np.int16) + INT8_TO_UINT8
    return replace(tensor, dtype=np.dtype(np.uint8), quant=params, data=data)
