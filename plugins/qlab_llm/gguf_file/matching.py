"""Finding a graph's weights by the nodes that read them.

A GGUF file holds no nodes: llama.cpp makes them from the metadata. So a graph can be saved only if
it still has just those nodes. They are followed back from the logits, whatever their names are now.
"""

from collections.abc import Mapping

from qlab import ABSENT, Error, Graph, Node, OpDef, Shape, Tensor
from qlab_llm import foreign_types
from qlab_llm.gguf_file.tensor_types import type_of
from qlab_llm.llama.assemble import OPAQUE
from qlab_llm.llama.network import EMBEDDING, HEAD, LOGITS, ROPE_FACTORS, TOKENS, Network
from qlab_llm.llama.settings import settings_of
from qlab_llm.llama.weights import Weight
from qlab_llm.metadata import Source

_WAY_OUT = "A GGUF file holds only weights, so nothing else may change, and activations stay float."


def weights_of(graph: Graph, source: Source, ops: Mapping[str, OpDef]) -> dict[str, Weight]:
    """Give each tensor to write, by its name in the file. Raise if the file would differ."""
    last = graph.producer(graph.outputs[0]) if len(graph.outputs) == 1 else None
    if last is None or len(graph.inputs) != 1:
        raise Error(f"It must have one input and one output. {_WAY_OUT}")
    if last.op == OPAQUE:
        weights = (_weight(graph, name, last) for name in last.inputs[1:])
        return dict(zip(source.types, weights, strict=True))

    logits = graph.tensors[graph.outputs[0]].shape or (0,)
    has_factors = ROPE_FACTORS in source.types
    network = Network(settings_of(source.metadata), logits[-1] or 0, has_rope_factors=has_factors)
    found = _matched(graph, network, ops)
    if HEAD not in source.types and found[HEAD].constant is found[EMBEDDING].constant:
        del found[HEAD]  # llama.cpp then uses the embedding twice, too
    for name, weight in found.items():
        if weight.shape != network.weights[name]:
            raise Error(f"{name} has the shape {weight.shape}, not {network.weights[name]}.")
        if len(weight.shape) == 1 and weight.type_name not in ("F32", source.types.get(name)):
            raise Error(f"{name} is {weight.constant.format_name}. llama.cpp needs it in float32.")
    return {name: found[name] for name in (*source.types, *network.weights) if name in found}


def _matched(graph: Graph, network: Network, ops: Mapping[str, OpDef]) -> dict[str, Weight]:
    """Walk both graphs backwards, side by side, and collect what stands where a weight is due."""
    own_name = {LOGITS: graph.outputs[0], TOKENS: graph.inputs[0]}
    found = {}
    for due in reversed(network.nodes):
        due = ops[due.op].complete(due)  # noqa: PLW2901
        node = graph.producer(own_name[due.outputs[0]])
        if node is None or node.op != due.op:
            what = f"the node {node}, a {node.op}" if node else "a constant or an input"
            raise Error(f"It has {what}, where a Llama has {due}, a {due.op}. {_WAY_OUT}")
        node = ops[node.op].complete(node)
        if changed := [name for name in due.attrs if node.attrs[name] != due.attrs[name]]:
            raise Error(f"The {changed[0]} of the node {node} has been changed. {_WAY_OUT}")
        for wanted, name in zip(due.inputs, node.inputs, strict=True):
            if wanted in network.weights and name != ABSENT:
                found[wanted] = _weight(graph, name, node)
            elif not _is_as_due(graph, network, own_name, wanted, name):
                raise Error(f"The node {node} reads {name!r}, unlike that of a Llama. {_WAY_OUT}")
    return found


def _is_as_due(
    graph: Graph, network: Network, own_name: dict[str, str], wanted: str, name: str
) -> bool:
    """Tell whether the graph's tensor `name` can stand for `wanted`, and remember that it does."""
    if ABSENT in (wanted, name):
        return name == ABSENT and (wanted == ABSENT or wanted in network.optional)
    if wanted in network.constants:
        return Tensor(wanted, data=graph.tensors[name].data) == network.constants[wanted]
    return own_name.setdefault(wanted, name) == name and not graph.tensors[name].is_quantized


def _weight(graph: Graph, name: str, reader: Node) -> Weight:
    """Give the constant behind a node's input: the input itself, or what is decoded to it."""
    decoder = graph.producer(name)
    is_decoded = decoder is not None and decoder.op in ("dequantize", foreign_types.OP.name)
    constant = graph.tensors[decoder.inputs[0] if decoder and is_decoded else name]
    if constant.data is None:
        raise Error(f"The node {reader} reads {name!r}, which is no stored weight. {_WAY_OUT}")
    shape: Shape = constant.data.shape
    if decoder and constant.packed_as:
        shape = (*shape[:-1], decoder.attrs["row_length"])
    return Weight(constant, type_of(constant), shape)
