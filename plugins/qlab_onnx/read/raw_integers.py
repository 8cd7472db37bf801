"""Keeping codes apart from plain integers.

In qlab a scale and a zero point belong to the tensor, and an op on codes means the op on their real
values. In ONNX they belong to the quantized ops, and any other op sees just the integers. So
parameters may pass through a Reshape, but must not reach an Add or a Relu.
"""

from collections.abc import Mapping
from dataclasses import replace

from qlab import Node, OpDef, QuantParams, Tensor
from qlab_onnx.read.translation import Translation

# These take their parameters as inputs, or state that they have none.
_QUANTIZED_OPS = (
    *("Q", "DequantizeLinear", "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"),
    *("MatMulNBits", "GatherBlockQuantized"),
)


def settle_parameters(t: Translation, ops: Mapping[str, OpDef]) -> set[str]:
    """Pass parameters through the nodes of a translation, or keep them away from those nodes.

    Gives the tensors that must stay without parameters.
    """
    if t.kind.startswith(_QUANTIZED_OPS):
        return set()
    raw, nodes, t.nodes = set[str](), t.nodes, []
    for node in nodes:
        definition = ops[node.op]
        positions = [*definition.positions(node, "data"), *definition.positions(node, "weights")]
        sources = [t.tensors[node.inputs[position]] for position in positions]
        passes_on = definition.ties_quantization
        shared = _shared_parameters(sources) if passes_on else None
        if passes_on:
            for output in map(t.tensors.__getitem__, node.outputs):
                dtype = sources[0].dtype if output.dtype is None else output.dtype
                t.tensors[output.name] = replace(output, dtype=dtype, quant=shared)
        computes = definition.rounds and (shared is None or definition.activation is not None)
        is_per_channel = any(x.quant and x.quant.per_channel for x in sources)
        sees_codes = (computes or (passes_on and is_per_channel)) and any(map(_is_integer, sources))
        # A DequantizeLinear further on must not give these parameters that this node cannot take.
        raw |= {x.name for x in sources if x.data is not None and not x.quant and node.op != "cast"}
        if sees_codes or (node.op != "cast" and any(x.needs_decoding for x in sources)):
            bare = _on_plain_integers(t, node, positions)
            raw |= {*bare.present_inputs, *bare.outputs}
            t.nodes.append(bare)
        else:
            t.nodes.append(node)
    return raw


def _is_integer(tensor: Tensor) -> bool:
    return tensor.dtype is not None and tensor.dtype.kind in "iu"


def _shared_parameters(sources: list[Tensor]) -> QuantParams | None:
    # A raw constant, such as the bound of a clip, is counted in the codes that it meets.
    params, *others = {x.quant for x in sources if x.quant or x.data is None} or {None}
    return params if params and not (others or params.per_channel) else None


def _on_plain_integers(t: Translation, node: Node, positions: list[int]) -> Node:
    inputs = [
        t.copy_with(name, None) if position in positions and t.tensors[name].quant else name
        for position, name in enumerate(node.inputs)
    ]
    for name in node.outputs:
        t.tensors[name] = replace(t.tensors[name], quant=None)
    return replace(node, inputs=tuple(inputs))
