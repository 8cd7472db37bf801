"""What an .onnx file has around its nodes: constants, inputs and outputs, notes and versions."""

from collections.abc import Collection, Iterable

import numpy as np
import onnx
from onnx import helper

from qlab import Error, Graph, OpenSize, Tensor
from qlab_onnx.checks import STANDARD_DOMAINS, messages_in
from qlab_onnx.protos import TYPE_NUMBERS, constant_proto, declared_tensor, without
from qlab_onnx.source import Original, SourceFile, StoredAs
from qlab_onnx.wiring import captured_names
from qlab_onnx.write.emitter import Emitter
from qlab_onnx.write.external_data import DataFile
from qlab_onnx.write.opsets import upgraded

# The IR versions that brought constants which are no inputs, and a model's own functions.
_IR_OF_CONSTANTS, _IR_OF_FUNCTIONS = 4, 8


def whole_model(
    e: Emitter, source: SourceFile, copied: Collection[Original], data_file: DataFile | None
) -> onnx.ModelProto:
    """Put the written nodes into the rest of their file. `copied` are those that it had before."""
    model = without(source.model)
    if model.training_info and len(copied) < len(source.originals):
        raise Error("Its training_info refers to nodes and weights that have changed.")
    _upgrade_functions(model, source.opset, e)
    _add_constants(model.graph, e, source, data_file)
    model.graph.node.extend(e.nodes)
    _import_opsets(model, e.opset)
    model.ir_version = _ir_version(model, is_same_opset=e.opset == source.opset)
    _declare_edges(model, e.graph, _defaults(model, source, copied))
    return model


def _upgrade_functions(model: onnx.ModelProto, old_opset: int, e: Emitter) -> None:
    """A function's nodes must be valid in the model's opset too, and they see no outer constant."""
    for function in model.functions if e.opset != old_opset else ():
        for used in (each for each in function.opset_import if each.domain in STANDARD_DOMAINS):
            for node in function.node:
                try:
                    is_same = upgraded(node, used.version, e.opset, e) == [node]
                except Error:
                    is_same = False
                if not is_same:
                    raise Error(
                        f"The new nodes need opset {e.opset}, in which the {node.op_type} in its "
                        f"function {function.name!r} has another form."
                    )
            used.version = e.opset


def _add_constants(
    graph: onnx.GraphProto, e: Emitter, source: SourceFile, data_file: DataFile | None
) -> None:
    """Add the constants that are read, and those that nothing ever read, each as it was stored."""
    read = {
        *e.graph.outputs,
        *(n for node in e.nodes for n in (*node.input, *captured_names(node))),
    }
    known = {**e.constants, **e.graph.tensors}
    wanted = [tensor for name, tensor in known.items() if name in read and tensor.data is not None]
    for tensor in (*wanted, *(each for each in source.idle if each.name not in known)):
        stored_as: StoredAs | None = tensor.origin.get("stored as")
        reference = data_file.add(tensor) if data_file and data_file.takes(tensor) else None
        if reference or stored_as is None or not stored_as.still_holds(tensor):
            kept = reference or tensor.origin.get("constant")  # that has a type which NumPy lacks
            graph.initializer.append(
                kept or constant_proto(tensor.name, tensor.data, tensor.type_name)
            )
            graph.initializer[-1].MergeFrom(tensor.origin.get("notes") or onnx.TensorProto())
        elif isinstance(stored_as.message, onnx.NodeProto):
            graph.node.append(stored_as.message)
        else:
            graph.sparse_initializer.append(stored_as.message)


def _import_opsets(model: onnx.ModelProto, opset: int) -> None:
    """List just the domains in use, the other ones in the versions that the model had."""
    versions = {each.domain: each.version for each in model.opset_import}
    nodes = (message for message in messages_in(model) if isinstance(message, onnx.NodeProto))
    domains = {node.domain for node in nodes} - {*STANDARD_DOMAINS}
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", opset))
    model.opset_import.extend(helper.make_opsetid(d, versions.get(d, 1)) for d in sorted(domains))


def _ir_version(model: onnx.ModelProto, *, is_same_opset: bool) -> int:
    """Give the oldest IR version that has the model's opsets. Runtimes refuse a newer one."""
    was = model.ir_version
    if model.opset_import[0].version > onnx.defs.onnx_opset_version():
        return was  # the onnx package is older than the file
    by_opsets = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    needed = max(by_opsets, _IR_OF_FUNCTIONS if model.functions else _IR_OF_CONSTANTS)
    return min(needed, was) if was and is_same_opset else needed


def _defaults(model: onnx.ModelProto, source: SourceFile, copied: Collection[Original]) -> set[str]:
    """Give the constants that are listed as inputs too, so that a caller may feed other values.

    A rewrite has counted on the value of such a constant, if it touched a node that read it.
    """
    constants = {each.name for each in model.graph.initializer}
    if model.ir_version < _IR_OF_CONSTANTS:
        return constants
    if source.model.ir_version < _IR_OF_CONSTANTS:
        return set()  # the listing was a formality, and would now keep a runtime from folding them
    changed = (each for each in source.originals if each not in copied)
    relied_on = {name for each in changed for name in each.proto.input}
    return constants.intersection(info.name for info in model.graph.input) - relied_on


def _declare_edges(model: onnx.ModelProto, graph: Graph, defaults: Collection[str]) -> None:
    """Declare the inputs and outputs, and keep what the file said of other tensors if it holds."""
    body = model.graph
    old = {info.name: without(info) for info in (*body.value_info, *body.output, *body.input)}
    is_reshaped = any(
        name in old and declared_tensor(old[name]).shape != graph.tensors[name].shape
        for name in graph.inputs
    )

    def declared(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
        return [_declaration(graph.tensors[n], old.get(n), is_reshaped) for n in names]

    inputs = {info.name: info for info in declared(graph.inputs)}
    for each in body.initializer:
        if each.name in defaults:
            plain = helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            was = old.get(each.name, plain)
            inputs[each.name] = was if was.type.tensor_type.elem_type == each.data_type else plain
    places = {info.name: place for place, info in enumerate(body.input)}
    is_in_order = [n for n in places if n in graph.inputs] == list(graph.inputs)
    order = sorted(inputs, key=lambda name: places.get(name, np.inf)) if is_in_order else inputs

    present = {
        *inputs,
        *(c.name for c in body.initializer),
        *(n for p in body.node for n in p.output),
    }
    notes = [
        old[info.name]
        for info in body.value_info
        if info.name in present and not is_reshaped and _has_its_type(graph, info)
    ]
    annotations = [
        without(each)
        for each in body.quantization_annotation
        if present >= {each.tensor_name, *(p.value for p in each.quant_parameter_tensor_names)}
    ]
    for field, items in (
        ("input", [inputs[name] for name in order]),
        ("output", declared(graph.outputs)),
        ("value_info", notes),
        ("quantization_annotation", annotations),
    ):
        body.ClearField(field)
        getattr(body, field).extend(items)


def _has_its_type(graph: Graph, info: onnx.ValueInfoProto) -> bool:
    """Tell whether a tensor still has the type and the rank that the file declared."""
    now, was = graph.tensors.get(info.name), declared_tensor(info)
    if now is None or was.dtype is None:
        return True
    ranks = {len(each.shape) for each in (now, was) if each.shape is not None}
    return now.type_name == was.type_name and len(ranks) < 2


def _declaration(
    tensor: Tensor, old: onnx.ValueInfoProto | None, is_reshaped: bool
) -> onnx.ValueInfoProto:
    """Declare an input or an output. What the file said of it stays, unless that has changed."""
    if old is None and (tensor.type_name not in TYPE_NUMBERS or tensor.shape is None):
        raise Error(
            f"The format needs a type and a rank for {tensor.name!r}, which is {tensor.describe()}."
        )
    info = onnx.ValueInfoProto(name=tensor.name) if old is None else without(old)
    if tensor.type_name not in TYPE_NUMBERS:
        return info
    kind = info.type.tensor_type
    kind.elem_type = TYPE_NUMBERS[tensor.type_name]
    if tensor.symbolic_shape is not None and (is_reshaped or not kind.HasField("shape")):
        sizes = [
            (str(size) if size.is_named else None) if isinstance(size, OpenSize) else size
            for size in tensor.symbolic_shape
        ]
        kind.shape.CopyFrom(helper.make_tensor_type_proto(0, sizes).tensor_type.shape)
    return info
