"""The history of ONNX's ops: what an opset can hold, and how a node moves to a later one."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, helper

from qlab import Error
from qlab_onnx.checks import STANDARD_DOMAINS, has_an_early_form, schema_of
from qlab_onnx.protos import TYPE_NUMBERS, attributes, without

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
# From these opsets on, some attributes are inputs: (opset, their names from input 1 on).
SETTINGS_AS_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys((f"Reduce{kind}" for kind in _REDUCTIONS.split()), (18, ("axes",))),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, ("axes",))),
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "TopK": (10, ("k",)),
    "Upsample": (9, ("scales",)),
}
# The opsets at which an op's meaning changed in a way that `upgraded` does not make up for.
_MEANING_CHANGED = {"GroupNormalization": 21, "OneHot": 11, "Scan": 9}
_FIRST_WITH_NEGATIVE_AXES, _FIRST_WITH_WRAP = 11, 19
_TYPE_STRINGS = {
    name: f"tensor({onnx.TensorProto.DataType.Name(number).lower()})"
    for name, number in TYPE_NUMBERS.items()
}


class Names(Protocol):
    """Where an upgrade gets new tensors from, and learns the types of old ones."""

    types: dict[str, str]

    def fresh(self) -> str:
        """Give an unused tensor name."""

    def constant(self, values: Any, type_name: str = "int64") -> str:
        """Add a constant."""


def misfit(node: NodeProto, opset: int, types: Mapping[str, str]) -> str | None:
    """Say what keeps a standard node from being valid in an opset, if anything does."""
    schema, attrs = schema_of(node.op_type, opset), attributes(node)
    if schema is None or schema.deprecated:
        return "there is no such op"
    if strays := [n for n in attrs if n not in schema.attributes and not n.startswith("__")]:
        return f"it has no attribute {strays[0]}"
    if missing := [n for n, each in schema.attributes.items() if each.required and n not in attrs]:
        return f"it needs the attribute {missing[0]}"
    if not (all(node.input[: schema.min_input]) and schema.min_input <= len(node.input)):
        return f"it needs {schema.min_input} inputs"
    if len(node.input) > schema.max_input or len(node.output) > schema.max_output:
        return "it has fewer inputs or outputs"
    axes = np.append(attrs.get("axis", 0), attrs.get("axes", 0))
    if opset < _FIRST_WITH_NEGATIVE_AXES and axes.min() < 0:
        return "it takes no negative axis"
    if opset < _FIRST_WITH_WRAP and attrs.get("mode") == "wrap":
        return "it has no mode wrap"
    for names, formals in ((node.input, schema.inputs), (node.output, schema.outputs)):
        for position, name in enumerate(names):
            wanted = _TYPE_STRINGS.get(types.get(name, ""))
            if wanted and wanted not in formals[min(position, len(formals) - 1)].types:
                return f"it does not take {types[name]}"
    return None


def upgraded(node: NodeProto, old: int, new: int, names: Names) -> list[NodeProto]:
    """Give nodes that mean in the opset `new` what `node` means in `old`, or raise."""
    node = without(node)
    if new == old:
        return [node]
    for attribute in node.attribute:
        for graph in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            inner = [each for was in graph.node for each in upgraded(was, old, new, names)]
            graph.ClearField("node")
            graph.node.extend(inner)
    kind = node.op_type
    if node.domain not in STANDARD_DOMAINS or schema_of(kind, old) is None:
        return [node]
    if has_an_early_form(kind, old):
        raise Error(f"Its opset {old} is too old. Upgrade it with onnx.version_converter.")
    if old < _MEANING_CHANGED.get(kind, 0) <= new:
        raise Error(f"The meaning of {kind} changed in opset {_MEANING_CHANGED[kind]}.")
    if kind in SETTINGS_AS_INPUTS and old < SETTINGS_AS_INPUTS[kind][0] <= new:
        _move_settings_to_inputs(node, names)
    nodes = [node]
    for since, kinds, upgrade in _UPGRADES:
        if old < since <= new and node.op_type in kinds:
            nodes = upgrade(node, names) or nodes
    # A type that the runtime took before, against the documents, is not ours to refuse.
    if reason := misfit(node, new, types={}):
        raise Error(f"{kind} has another form in opset {new}: {reason}.")
    return nodes


def _take(node: NodeProto, name: str, default: Any = None) -> Any:
    """Remove an attribute from a node, and give its value."""
    value = attributes(node).get(name, default)
    for attribute in [each for each in node.attribute if each.name == name]:
        node.attribute.remove(attribute)
    return value


def _put(node: NodeProto, **attrs: Any) -> None:
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attrs.items())


def _move_settings_to_inputs(node: NodeProto, names: Names) -> None:
    kinds = {attribute.name: attribute.type for attribute in node.attribute}
    for name in SETTINGS_AS_INPUTS[node.op_type][1]:
        if (value := _take(node, name)) is None:
            node.input.append("")
        elif name in ("min", "max", "value"):  # these have the type of the data
            if node.input[0] not in names.types:
                raise Error(f"The type of {node.input[0]!r} is unknown.")
            node.input.append(names.constant(value, names.types[node.input[0]]))
        elif kinds[name] in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            node.input.append(names.constant(value, "float32"))
        else:
            node.input.append(names.constant(np.ravel(value)))
    while not node.input[-1]:
        del node.input[-1]


def _upsample_is_resize(node: NodeProto, names: Names) -> None:
    node.op_type = "Resize"


def _resize_states_its_places(node: NodeProto, names: Names) -> None:
    """The old Resize rounded down where it enlarged, and up where it shrank."""
    _put(node, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    node.input.insert(1, names.constant([], "float32"))


def _refuse_old_nearest(node: NodeProto, names: Names) -> None:
    if attributes(node).get("mode", "nearest") == "nearest":
        raise Error("The nearest mode of Resize rounds in other ways from opset 11 on.")


def _scatter_is_renamed(node: NodeProto, names: Names) -> None:
    node.op_type = "ScatterElements"


def _rows_are_one_axis(node: NodeProto, names: Names) -> list[NodeProto] | None:
    """These ops once ran over all axes from `axis` on."""
    axis, x, y = _take(node, "axis", 1), node.input[0], node.output[0]
    if axis == -1:
        return None
    node.input[0], node.output[0], shape = names.fresh(), names.fresh(), names.fresh()
    return [
        helper.make_node("Shape", [x], [shape]),
        helper.make_node("Flatten", [x], [node.input[0]], axis=axis),
        node,
        helper.make_node("Reshape", [node.output[0], shape], [y]),
    ]


def _batch_norm_infers(node: NodeProto, names: Names) -> None:
    if _take(node, "spatial", 1) != 1 or any(node.output[1:]):
        raise Error("Of an old BatchNormalization, only the form for inference has a newer one.")


def _roi_align_keeps_its_places(node: NodeProto, names: Names) -> None:
    _put(node, coordinate_transformation_mode="output_half_pixel")


def _split_counts_its_parts(node: NodeProto, names: Names) -> None:
    if not any(node.input[1:]):
        _put(node, num_outputs=len(node.output))


def _grid_sample_renames_modes(node: NodeProto, names: Names) -> None:
    _put(node, mode=_take(node, "mode", "bilinear").removeprefix("bi"))


def _dft_takes_its_axis(node: NodeProto, names: Names) -> None:
    node.input[:] = [*[*node.input, ""][:2], names.constant(_take(node, "axis", 1))]


Upgrade = Callable[[NodeProto, Names], list[NodeProto] | None]
# Each changes a node in place, and gives nodes only if it takes more than that one. They are tried
# in this order, and cover all changes up to opset 25, the latest that qlab's own nodes can need.
_UPGRADES: tuple[tuple[int, tuple[str, ...], Upgrade], ...] = (
    (9, ("BatchNormalization",), _batch_norm_infers),
    (11, ("Resize",), _refuse_old_nearest),  # an Upsample, which only enlarges, is still that here
    (10, ("Upsample",), _upsample_is_resize),
    (11, ("Resize",), _resize_states_its_places),
    (11, ("Scatter",), _scatter_is_renamed),
    (13, ("Hardmax", "LogSoftmax", "Softmax"), _rows_are_one_axis),
    (14, ("BatchNormalization",), _batch_norm_infers),
    (16, ("RoiAlign",), _roi_align_keeps_its_places),
    (18, ("Split",), _split_counts_its_parts),
    (20, ("GridSample",), _grid_sample_renames_modes),
    (20, ("DFT",), _dft_takes_its_axis),
)
