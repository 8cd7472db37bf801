"""Writing a graph as a .tflite file, with all that the file it came from held beside it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import ABSENT, Array, Error, Graph, Node, OpDef, Tensor
from qlab_tflite.archive import with_archive
from qlab_tflite.biases import is_implied
from qlab_tflite.blocks import parameter_tensors
from qlab_tflite.read.model import buffer_bytes
from qlab_tflite.read.nodes import code_name, is_custom
from qlab_tflite.tables import SCHEMA_VERSION, Table, pack_model
from qlab_tflite.tensor_fields import int32s, unused_name
from qlab_tflite.write.lowering import lowered
from qlab_tflite.write.metadata import (
    RUNTIME_VERSION,
    outdated_names,
    renumbered_signature,
    runtime_version,
)
from qlab_tflite.write.nodes import write_node
from qlab_tflite.write.number_formats import (
    check_number_formats,
    in_forms_of_the_file,
    is_only_dequantized,
)
from qlab_tflite.write.tensors import Buffers, write_tensor

_LISTS = ("Subgraphs", "OperatorCodes", "Buffers", "Metadata", "MetadataBuffer", "SignatureDefs")
_NEW_MODEL = Table(
    "Model", {"Version": SCHEMA_VERSION, "Description": b"qlab", **dict.fromkeys(_LISTS)}
)


def write_model(graph: Graph, ops: Mapping[str, OpDef]) -> bytes:
    """Give the bytes of the file."""
    check_number_formats(graph)
    codes = (tensor for tensor in graph.tensors.values() if tensor.is_quantized)
    if graph.arithmetic == "onnxruntime" and not all(is_only_dequantized(graph, t) for t in codes):
        raise Error("LiteRT rounds in other ways than ONNX Runtime, so the integers would change.")
    writer = _Writer(graph, ops)
    model = writer.model(lowered(in_forms_of_the_file(graph), ops))
    return with_archive(pack_model(model), writer.content)


class _Writer:
    """Numbers the buffers, op codes and subgraphs of the new file as it meets them."""

    def __init__(self, graph: Graph, ops: Mapping[str, OpDef]) -> None:
        self.content: bytes = graph.origin.get("content", b"")
        self._old: Table = graph.origin.get("model", _NEW_MODEL)
        self._ops = ops
        self._buffers = Buffers()
        self._opcodes: dict[tuple[str, int | None], Table] = {}
        self._subgraphs: dict[int, Table] = {}

    def model(self, graph: Graph) -> Table:
        old_subgraphs = self._old.items("Subgraphs")
        self._subgraphs = {i: self._carried_over(s) for i, s in enumerate(old_subgraphs) if i}
        self._subgraphs[0] = self._subgraph(graph)
        subgraphs = tuple(self._subgraphs[index] for index in sorted(self._subgraphs))
        metadata = self._metadata(graph, subgraphs)
        unnamed = [self._old_buffer(index) for index in self._old.items("MetadataBuffer")]
        indexes = _Numbering(graph).indexes
        signatures = [
            renumbered_signature(each, graph, indexes) for each in self._old.items("SignatureDefs")
        ]
        return self._old.changed(
            Subgraphs=subgraphs,
            OperatorCodes=tuple(self._opcodes.values()),
            Metadata=metadata or None,
            MetadataBuffer=int32s(unnamed) if unnamed else None,
            SignatureDefs=tuple(filter(None, signatures)) or None,
            Buffers=self._buffers.tables(),
        )

    def _metadata(self, graph: Graph, subgraphs: tuple[Table, ...]) -> tuple[Table, ...]:
        """Give the entries that still hold. A new model gets only the runtime's version."""
        if self._old is _NEW_MODEL:
            return (self._runtime_entry(b""),)
        same_ends = graph.origin["ends"] == (graph.inputs, graph.outputs)
        outdated = outdated_names(self._old.items("Subgraphs"), subgraphs, same_ends=same_ends)
        entries = []
        for entry in self._old.items("Metadata"):
            if entry["Name"] == RUNTIME_VERSION:
                old = self._old_bytes(entry["Buffer"])
                entries.append(self._runtime_entry(b"" if old is None else old.tobytes()))
            elif entry["Name"] not in outdated:
                entries.append(entry.changed(Buffer=self._old_buffer(entry["Buffer"])))
        return tuple(entries)

    def _runtime_entry(self, old: bytes) -> Table:
        version = np.frombuffer(runtime_version(list(self._opcodes.values()), old), np.uint8)
        return Table("Metadata", {"Name": RUNTIME_VERSION, "Buffer": self._buffers.add(version)})

    def _subgraph(self, graph: Graph) -> Table:
        numbering, operators, tensors = _Numbering(graph), [], []
        for node in graph.order:
            try:
                operators.append(self._operator(node, graph, numbering))
            except Error as problem:
                raise Error(f"Node {node}: {problem}") from None
        for tensor in numbering.tensors:
            parameters = parameter_tensors(tensor)
            indexes = {field: numbering.of_helper(each) for field, each in parameters.items()}
            tensors.append(write_tensor(tensor, self._buffers, indexes))
        table: Table = graph.origin.get("tflite") or Table("SubGraph", {"Name": b"main"})
        return table.changed(
            Tensors=tuple(tensors),
            Inputs=int32s([numbering.indexes[name] for name in graph.inputs]),
            Outputs=int32s([numbering.indexes[name] for name in graph.outputs]),
            Operators=tuple(operators),
        )

    def _operator(self, node: Node, graph: Graph, numbering: "_Numbering") -> Table:
        opcode, operator = write_node(node, graph, self._ops)
        if node.op == "call_once":
            options = operator["BuiltinOptions"]
            index = options.fields.get("InitSubgraphIndex") or max(self._subgraphs, default=0) + 1
            self._subgraphs[index] = self._subgraph(node.attrs["graph"])
            operator = operator.changed(BuiltinOptions=options.changed(InitSubgraphIndex=index))
        inner = node.origin.get("intermediates", ())
        if node.op == "lstm" and graph.tensors[node.inputs[0]].is_quantized:
            _check_hidden_parameters(node, inner)
        inputs = [numbering.indexes[name] for name in node.inputs]
        if node.present_inputs and inputs[-1] == -1 and node.inputs[-1] != ABSENT:
            # It is an implied bias. The file had either -1 or nothing in its place.
            inputs = inputs[: max(len(operator.fields.get("Inputs", ())), len(inputs) - 1)]
        return operator.changed(
            OpcodeIndex=self._opcode_index(opcode),
            Inputs=int32s(inputs),
            Outputs=int32s([numbering.indexes[name] for name in node.outputs]),
            Intermediates=int32s(list(map(numbering.of_helper, inner))) if inner else None,
        )

    def _carried_over(self, subgraph: Table) -> Table:
        """Keep a subgraph that qlab has not read, with the new numbers of what it refers to."""
        tensors, operators = subgraph.items("Tensors"), subgraph.items("Operators")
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

    def _old_bytes(self, index: int) -> Array | None:
        return buffer_bytes(self._old_item("Buffers", index), self.content)

    def _old_buffer(self, index: int) -> int:
        return self._buffers.add(self._old_bytes(index))

    def _opcode_index(self, opcode: Table) -> int:
        """A builtin op gets one code, with the highest version that its nodes need.

        The versions of a custom op may be different kernels, so each keeps a code of its own.
        """
        key = (code_name(opcode), opcode["Version"] if is_custom(opcode) else None)
        known = self._opcodes.get(key, opcode)
        self._opcodes[key] = max(known, opcode, key=lambda each: each["Version"])
        return list(self._opcodes).index(key)


class _Numbering:
    """The tensors of one subgraph of the new file, in order.

    A helper is a tensor that the file needs, but that no node reads: an intermediate, or blockwise
    scales. A pass may have removed it from the graph, and then it goes back in at the end.
    """

    def __init__(self, graph: Graph) -> None:
        implied = {name for name, tensor in graph.tensors.items() if is_implied(tensor)}
        self.tensors = [t for name, t in graph.tensors.items() if name not in implied]
        self.indexes = dict.fromkeys((ABSENT, *implied), -1)
        self.indexes |= {tensor.name: index for index, tensor in enumerate(self.tensors)}
        self._by_table = {id(t.origin.get("tflite")): i for i, t in enumerate(self.tensors)}

    def of_helper(self, tensor: Tensor) -> int:
        """Give a helper's index, and add it if it is missing."""
        key = id(tensor.origin["tflite"])
        if key not in self._by_table:
            name = unused_name(tensor.name, self.indexes)
            self._by_table[key] = self.indexes[name] = len(self.tensors)
            self.tensors.append(replace(tensor, name=name))
        return self._by_table[key]


def _check_hidden_parameters(node: Node, intermediates: tuple[Tensor, ...]) -> None:
    """An integer LSTM states some parameters on its last intermediate, which qlab cannot make."""
    if not intermediates:
        raise Error("An integer LSTM can be written only if it was read from such a file.")
    params, scale = intermediates[-1].quant, node.attrs.get("hidden_scale")
    stated = (scale, node.attrs.get("hidden_zero_point"))
    if params and scale and stated != (params.scale, params.zero_point):
        raise Error("Its hidden_scale or hidden_zero_point is not the one that it was read with.")
