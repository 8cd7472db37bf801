"""Writing a graph as a .tflite file, with all that the file it came from held beside it."""

from collections.abc import Mapping
from typing import Any

from qlab import ABSENT, Error, Graph, Node, OpDef
from qlab_tflite.archive import with_archive
from qlab_tflite.lowering import lowered
from qlab_tflite.reader import buffer_bytes
from qlab_tflite.tables import SCHEMA_VERSION, Table, pack_model
from qlab_tflite.write_nodes import write_node
from qlab_tflite.write_tensors import Buffers, int32s, write_tensor

_LISTS = ("Subgraphs", "OperatorCodes", "Buffers", "Metadata", "MetadataBuffer", "SignatureDefs")
_NEW_MODEL = Table(
    "Model", {"Version": SCHEMA_VERSION, "Description": b"qlab", **dict.fromkeys(_LISTS)}
)
# This metadata counts tensors or operators, so it holds only while they stay as they were.
_POSITIONAL_METADATA = (b"OfflineMemoryAllocation", b"model_control_dependencies")


def write_model(graph: Graph, ops: Mapping[str, OpDef]) -> bytes:
    """Give the bytes of the file."""
    if graph.arithmetic == "onnxruntime" and any(t.is_quantized for t in graph.tensors.values()):
        raise Error("LiteRT rounds in other ways than ONNX Runtime, so the integers would change.")
    writer = _Writer(graph, ops)
    return with_archive(pack_model(writer.model(lowered(graph, ops))), writer.content)


class _Writer:
    """Numbers the buffers, op codes and subgraphs of the new file as it meets them."""

    def __init__(self, graph: Graph, ops: Mapping[str, OpDef]) -> None:
        self.content: bytes = graph.origin.get("content", b"")
        self._old: Table = graph.origin.get("model", _NEW_MODEL)
        self._ops = ops
        self._buffers = Buffers()
        self._opcodes: list[Table] = []
        self._subgraphs: dict[int, Table] = {}

    def model(self, graph: Graph) -> Table:
        old_subgraphs = self._old.items("Subgraphs")
        self._subgraphs = {i: self._carried_over(s) for i, s in enumerate(old_subgraphs) if i}
        self._subgraphs[0] = self._subgraph(graph)
        as_read = graph.origin.get("names") == tuple(graph.tensors) and [
            id(node.origin.get("tflite")) for node in graph.order
        ] == list(map(id, old_subgraphs[0].items("Operators")))
        metadata = tuple(
            entry.changed(Buffer=self._old_buffer(entry["Buffer"]))
            for entry in self._old.items("Metadata")
            if as_read or entry["Name"] not in _POSITIONAL_METADATA
        )
        unnamed = [self._old_buffer(index) for index in self._old.items("MetadataBuffer")]
        signatures = (_signature(each, graph) for each in self._old.items("SignatureDefs"))
        return self._old.changed(
            Subgraphs=tuple(self._subgraphs[index] for index in sorted(self._subgraphs)),
            OperatorCodes=tuple(self._opcodes),
            Metadata=metadata or None,
            MetadataBuffer=int32s(unnamed) if unnamed else None,
            SignatureDefs=tuple(filter(None, signatures)) or None,
            Buffers=self._buffers.tables(),
        )

    def _subgraph(self, graph: Graph) -> Table:
        inner = {t.name: t for node in graph.nodes for t in node.origin.get("intermediates", ())}
        tensors = {**graph.tensors, **{n: t for n, t in inner.items() if n not in graph.tensors}}
        indexes = {ABSENT: -1} | {name: index for index, name in enumerate(tensors)}
        operators = []
        for node in graph.order:
            try:
                operators.append(self._operator(node, graph, indexes))
            except Error as problem:
                raise Error(f"Node {node}: {problem}") from None
        table: Table = graph.origin.get("tflite") or Table("SubGraph", {"Name": b"main"})
        return table.changed(
            Tensors=tuple(write_tensor(tensor, self._buffers) for tensor in tensors.values()),
            Inputs=int32s([indexes[name] for name in graph.inputs]),
            Outputs=int32s([indexes[name] for name in graph.outputs]),
            Operators=tuple(operators),
        )

    def _operator(self, node: Node, graph: Graph, indexes: Mapping[str, int]) -> Table:
        opcode, operator = write_node(node, graph, self._ops)
        if node.op == "call_once":
            options = operator["BuiltinOptions"]
            index = options.fields.get("InitSubgraphIndex") or max(self._subgraphs, default=0) + 1
            self._subgraphs[index] = self._subgraph(node.attrs["graph"])
            operator = operator.changed(BuiltinOptions=options.changed(InitSubgraphIndex=index))
        inner = [indexes[tensor.name] for tensor in node.origin.get("intermediates", ())]
        if node.op == "lstm" and graph.tensors[node.inputs[0]].is_quantized and not inner:
            raise Error("An integer LSTM can be written only if it was read from such a file.")
        return operator.changed(
            OpcodeIndex=self._opcode_index(opcode),
            Inputs=int32s([indexes[name] for name in node.inputs]),
            Outputs=int32s([indexes[name] for name in node.outputs]),
            Intermediates=int32s(inner) if inner else None,
        )

    def _carried_over(self, subgraph: Table) -> Table:
        """Keep a subgraph that qlab has not read, with the new numbers of what it refers to."""
        tensors, operators = subgraph.items("Tensors"), subgraph.items("Operators")
        for table in (*tensors, *operators, *(each["BuiltinOptions"] for each in operators)):
            if table and table.is_newer:
                raise Error("Another subgraph is newer than the schema that qlab has.")
        return subgraph.changed(
            Tensors=tuple(t.changed(Buffer=self._old_buffer(t["Buffer"])) for t in tensors),
            Operators=tuple(
                each.changed(
                    OpcodeIndex=self._opcode_index(
                        self._old_item("OperatorCodes", each["OpcodeIndex"])
                    )
                )
                for each in operators
            ),
        )

    def _old_item(self, field: str, index: int) -> Any:
        if not 0 <= index < len(self._old.items(field)):
            raise Error(f"The file that it came from refers to a missing entry of {field}.")
        return self._old.items(field)[index]

    def _old_buffer(self, index: int) -> int:
        return self._buffers.add(buffer_bytes(self._old_item("Buffers", index), self.content))

    def _opcode_index(self, opcode: Table) -> int:
        if opcode not in self._opcodes:
            self._opcodes.append(opcode)
        return self._opcodes.index(opcode)


def _signature(signature: Table, graph: Graph) -> Table | None:
    """Renumber a signature's tensors. It is dropped if the graph no longer has one of them."""
    if signature["SubgraphIndex"] != 0:
        return signature
    old_names, new_names = dict(enumerate(graph.origin["names"])), list(graph.tensors)
    fields = {}
    for side, present in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        entries = [(each, old_names.get(each["TensorIndex"])) for each in signature.items(side)]
        if any(name not in present for _, name in entries):
            return None
        fields[side] = tuple(
            e.changed(TensorIndex=new_names.index(str(name))) for e, name in entries
        )
    return signature.changed(**fields)
