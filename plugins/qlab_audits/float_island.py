"""Float computation with integers before it and integers after it."""

from collections.abc import Callable, Iterable, Iterator

from qlab import Finding, Graph, Node, audit_rule, constant_tensors, encoded_weights
from qlab_audits.shared.findings import Scored, counted, some_ops, worst_first
from qlab_audits.shared.nodes import converts, definition_of, output_of

# A normalization or an attention, as one op or as the ops that spell it out.
_PARTS = ({"layer_norm"}, {"rms_norm"}, {"attention"}, {"mean", "rsqrt"}, {"mean", "sqrt"})


@audit_rule(
    "float-island",
    advice="It costs two conversions, and integer-only hardware cannot run it. Unless it is in "
    "float for accuracy, use ops that have integer kernels, and quantize all their inputs.",
)
@worst_first
def float_island(graph: Graph) -> Scored:
    """Find groups of float nodes between a dequantize and a quantize.

    Float nodes before the first quantize, or after the last dequantize, are left alone. So are
    those with a tensor that was left in float on purpose, and says so in `float_because`, and
    those around a layer whose number format no integer kernel takes.
    A file gives no reasons, but float parts are usual in a transformer, so they are info there.
    """

    def float_readers(node: Node) -> list[Node]:
        return [reader for name in _floats(graph, node.outputs) for reader in graph.readers(name)]

    def float_producers(node: Node) -> list[Node]:
        return list(filter(None, map(graph.producer, _floats(graph, node.present_inputs))))

    conversions = [node for node in graph.order if converts(node)]
    constants = constant_tensors(graph)
    entries = [
        node
        for node in conversions
        if node.inputs[0] not in constants and graph.tensors[node.inputs[0]].is_quantized
        if not graph.tensors[node.inputs[0]].needs_decoding
    ]
    exits = [node for node in conversions if output_of(graph, node).is_quantized]
    between = _reached(entries, float_readers) & _reached(exits, float_producers)
    between -= {node.name for node in conversions}
    between -= {node.name for node in graph.nodes if _is_float_on_purpose(graph, node)}

    islands = list(_islands(graph, between, lambda n: float_readers(n) + float_producers(n)))
    float_ops = {node.op for node in graph.nodes if _floats(graph, node.outputs)}
    is_transformer = any(part <= float_ops for part in _PARTS)
    for island in islands:
        if any(encoded_weights(graph, node) for node in island):
            continue
        finding = Finding(
            island[0],
            f"The model leaves integers for {counted(len(island), 'float node')} "
            f"({some_ops(island)}) and then returns to them.",
            {"size": len(island), "nodes": tuple(node.name for node in island)},
            "warning" if any(map(_calculates, island)) and not is_transformer else "info",
        )
        yield len(island), finding


def _is_float_on_purpose(graph: Graph, node: Node) -> bool:
    return any(graph.tensors[name].float_because for name in (*node.present_inputs, *node.outputs))


def _floats(graph: Graph, names: Iterable[str]) -> list[str]:
    """Pick the tensors that hold floats, or may: an opaque node's outputs often have no type."""
    types = {name: graph.tensors[name].dtype for name in names}
    return [name for name, dtype in types.items() if dtype is None or dtype.kind in "fc"]


def _reached(starts: list[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[str]:
    """Return the names of the starting nodes, and of all that can be reached from them."""
    seen = {node.name for node in starts}
    waiting = list(starts)
    while waiting:
        for node in neighbours(waiting.pop()):
            if node.name not in seen:
                seen.add(node.name)
                waiting.append(node)
    return seen


def _islands(
    graph: Graph, names: set[str], neighbours: Callable[[Node], Iterable[Node]]
) -> Iterator[list[Node]]:
    """Split the named nodes into connected groups, each in the order in which it runs."""
    places = {node.name: place for place, node in enumerate(graph.order)}
    left = set(names)

    def neighbours_left(node: Node) -> list[Node]:
        return [other for other in neighbours(node) if other.name in left]

    for first in graph.order:
        if first.name in left:
            island = _reached([first], neighbours_left)
            left -= island
            yield [graph.node(name) for name in sorted(island, key=places.__getitem__)]


def _calculates(node: Node) -> bool:
    """Tell whether a node may do more than move values, which costs little in any type."""
    definition = definition_of(node)
    return definition is None or not definition.keeps_quantization
