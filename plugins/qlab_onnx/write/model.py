"""Writing a graph's nodes: the file's own where they still hold, and new ones for the rest."""

import itertools
from collections.abc import Collection, Mapping
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from qlab import Error, Graph, Node, OpDef
from qlab_onnx.checks import messages_in
from qlab_onnx.protos import without
from qlab_onnx.read.branches import BRANCH_OP
from qlab_onnx.read.deferred_nodes import LATE_OP
from qlab_onnx.source import Original, SourceFile
from qlab_onnx.wiring import captured_names
from qlab_onnx.write.codes import write_node
from qlab_onnx.write.emitter import Emitter, OpsetTooOldError
from qlab_onnx.write.external_data import MOST_INLINE_BYTES, DataFile, data_name, stored_bytes
from qlab_onnx.write.file import whole_model
from qlab_onnx.write.fusable import fusable
from qlab_onnx.write.node_names import name_nodes
from qlab_onnx.write.number_formats import check_number_format, computes_on_integers
from qlab_onnx.write.opsets import upgraded

# For a graph with no file of its own: the first opset with a scale per channel.
_FIRST_OPSET = 13
_TOO_LARGE = "The model is larger than the 2 GB that one .onnx file holds."


def write_files(graph: Graph, ops: Mapping[str, OpDef], path: Path) -> None:
    """Write the model, and beside it the data file of a large one."""
    # The files are written to a folder of drafts, which lies within the one that they are for.
    place = path.parent.parent / path.name
    data_file = DataFile(data_name(place)) if _is_too_large(graph) else None
    path.write_bytes(write_model(graph, ops, data_file))
    if data_file:
        data_file.write(path.parent)


def size_of_files(graph: Graph, ops: Mapping[str, OpDef]) -> int:
    """Give the bytes of the model and of its data file together."""
    data_file = DataFile(f"{graph.name}.onnx.data") if _is_too_large(graph) else None
    return len(write_model(graph, ops, data_file)) + (data_file.length if data_file else 0)


def _is_too_large(graph: Graph) -> bool:
    constants = (tensor for tensor in graph.tensors.values() if tensor.data is not None)
    return sum(map(stored_bytes, constants)) > MOST_INLINE_BYTES


def write_model(graph: Graph, ops: Mapping[str, OpDef], data_file: DataFile | None = None) -> bytes:
    """Give the bytes of the file. It keeps its opset, unless a new node needs a later one.

    With a `data_file`, the large constants go there.
    """
    if data_file is None and _is_too_large(graph):
        raise Error(_TOO_LARGE)
    source: SourceFile = graph.origin.get("onnx") or _no_source(graph)
    as_read = {name for original in source.originals for name in original.made}
    for tensor in graph.tensors.values():
        if tensor.name not in as_read:  # a MatMulNBits can hold what DequantizeLinear cannot
            check_number_format(tensor)
    if graph.file_format == "tflite" and computes_on_integers(graph):
        raise Error("ONNX Runtime rounds in other ways than LiteRT, so the integers would change.")
    graph = _renamed_apart(graph, source.inner_names)
    graph = fusable(graph, ops, source.unchanged(graph), source.tensor_names)
    unchanged, opset, why = source.unchanged(graph), source.opset, ""
    while True:
        e = Emitter(graph, opset, source.tensor_names)
        try:
            copied = _write_nodes(e, ops, source, unchanged, why)
            model = whole_model(e, source, copied, data_file)
            break
        except OpsetTooOldError as need:
            opset, why = need.opset, f" The new {need.kind} needs opset {need.opset}."
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError):
        raise Error(_TOO_LARGE) from None


def _no_source(graph: Graph) -> SourceFile:
    """Make the record for a graph that was built by hand, perhaps of nodes from a file."""
    opset = max((node.origin.get("opset", 0) for node in graph.nodes), default=0) or _FIRST_OPSET
    model = onnx.ModelProto(producer_name="qlab", graph=onnx.GraphProto(name=graph.name))
    return SourceFile(model, opset, (), (), (), (), ())


def _renamed_apart(graph: Graph, inner_names: Collection[str]) -> Graph:
    """Rename the tensors that clash with those of a subgraph, whose names no pass can see."""
    free = (name for n in itertools.count() if (name := f"t{n}") not in graph.tensors)
    free = (name for name in free if name not in inner_names)
    new = {name: next(free) for name in graph.tensors if name in inner_names}
    return graph.with_tensors_renamed(new) if new else graph


def _write_nodes(
    e: Emitter,
    ops: Mapping[str, OpDef],
    source: SourceFile,
    unchanged: Mapping[str, Original],
    why_this_opset: str,
) -> set[Original]:
    """Write all nodes, and give those of the file's that went out as they came."""
    copied, new = set[Original](), []
    for node in e.graph.order:
        original, start = unchanged.get(node.name), len(e.nodes)
        is_copy = node.op not in ops or node.op in (LATE_OP, BRANCH_OP)
        try:
            if is_copy:
                e.nodes += upgraded(_rewired(node), node.origin["opset"], e.opset, e)
                copied |= {original} if original else set()
            elif original and _keeps_its_meaning(original, source.opset, e):
                if node.name == original.first_to_write:
                    e.nodes += upgraded(original.proto, source.opset, e.opset, e)
                    e.constants |= {
                        n: t for n, t in original.absorbed.items() if t.data is not None
                    }
                    copied.add(original)
            else:
                write_node(e, ops[node.op].complete(node), ops[node.op])
                new.append((node, e.nodes[start:]))
        except Error as problem:
            raise Error(f"Node {node}: {problem}{why_this_opset if is_copy else ''}") from None
    name_nodes(new, e.nodes, source)
    return copied


def _keeps_its_meaning(original: Original, old_opset: int, e: Emitter) -> bool:
    """Tell whether a node of the file can stay one node. If not, its translation is written."""
    try:
        return len(upgraded(original.proto, old_opset, e.opset, e)) == 1
    except Error:
        return False


def _rewired(node: Node) -> onnx.NodeProto:
    """Give the file's form of an opaque node, a late one or an If, on the tensors it has now."""
    if "onnx" not in node.origin:
        raise Error("It is opaque or has branches, and did not come from an ONNX file.")
    proto: onnx.NodeProto = without(node.origin["onnx"])
    if node.op == LATE_OP:
        proto.input[:] = [node.inputs[at] if at >= 0 else "" for at in node.attrs["places"]]
        proto.output[:] = node.outputs
        return proto
    captured = dict(zip(captured_names(proto), node.inputs[len(proto.input) :], strict=False))
    for message in messages_in(proto):
        if isinstance(message, onnx.NodeProto):
            message.input[:] = [captured.get(name, name) for name in message.input]
        elif isinstance(message, onnx.ValueInfoProto):
            message.name = captured.get(message.name, message.name)
    proto.input[:] = node.inputs[: len(proto.input)]
    outputs = iter(node.outputs)
    proto.output[:] = [name and next(outputs) for name in proto.output]
    return proto
