"""A model's metadata and signatures, kept true when its graph has changed."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from qlab import Graph
from qlab_tflite.read.nodes import code_name, is_custom
from qlab_tflite.tables import Table
from qlab_tflite.tensor_fields import TYPE_NUMBERS
from qlab_tflite.write.versions import first_release

RUNTIME_VERSION = b"min_runtime_version"
_RUNTIME_VERSION_SIZE = 16  # bytes, as the converter pads it


def runtime_version(opcodes: Sequence[Table], old: bytes) -> bytes:
    """Give the oldest release that runs these ops. For an op that qlab lacks, `old` is trusted."""
    found = [first_release(code_name(c), c["Version"]) for c in opcodes if not is_custom(c)]
    stated = tuple(map(int, re.findall(rb"\d{1,4}", old)[:3]))
    newest = max((release or stated for release in found), default=stated)
    if newest == stated:
        return old
    return ".".join(map(str, newest)).encode().ljust(_RUNTIME_VERSION_SIZE, b"\0")


def outdated_names(old: Sequence[Table], new: Sequence[Table], *, same_ends: bool) -> set[bytes]:
    """Give the names of the metadata that no longer holds, from the old and the new subgraphs."""
    names = {b"buffer_location"}  # it says that constants lie behind the flatbuffer
    if list(map(_outline, old)) != list(map(_outline, new)):
        names |= {b"OfflineMemoryAllocation", b"model_control_dependencies"}
    if _has_float16(old) and not _has_float16(new):
        names.add(b"reduced_precision_support")
    if not same_ends:
        names.add(b"TFLITE_METADATA")  # it describes the inputs and outputs, one by one
    return names


def _outline(subgraph: Table) -> list[Any]:
    """Give all that a memory plan rests on: each tensor's size, and who uses it when."""
    tensors = [(t["Type"], t.items("Shape")) for t in subgraph.items("Tensors")]
    users = [subgraph, *subgraph.items("Operators")]
    return [tensors, [(each.items("Inputs"), each.items("Outputs")) for each in users]]


def _has_float16(subgraphs: Sequence[Table]) -> bool:
    return any(t["Type"] == TYPE_NUMBERS["float16"] for s in subgraphs for t in s.items("Tensors"))


def renumbered_signature(
    signature: Table, graph: Graph, indexes: Mapping[str, int]
) -> Table | None:
    """Give a signature with its tensors' new `indexes`.

    Give None if the graph has lost one of its inputs or outputs, or needs an input that it lacks.
    """
    if signature["SubgraphIndex"] != 0:
        return signature
    old_names = dict(enumerate(graph.origin["names"]))
    old_inputs, old_outputs = graph.origin["ends"]
    gone = {*old_inputs, *old_outputs} - {*graph.inputs, *graph.outputs}
    if not set(graph.inputs) <= set(old_inputs):
        return None
    fields = {}
    for side in ("Inputs", "Outputs"):
        entries = [(each, old_names.get(each["TensorIndex"], "")) for each in signature.items(side)]
        if any(name in gone or name not in graph.tensors for _, name in entries):
            return None
        fields[side] = tuple(each.changed(TensorIndex=indexes[name]) for each, name in entries)
    return signature.changed(**fields)
