"""A builtin op's options as a node's attributes, and back.

Every field of an options table is an attribute in `spellings`, or is listed here. If any other
field is set, the op is refused by that field's name.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from qlab import Error, Node, Tensor
from qlab.quant import is_integer
from qlab_tflite.biases import BIAS_POSITIONS, is_implied
from qlab_tflite.spellings import WORDS, Builtin
from qlab_tflite.tables import Table, enum_names, field_names
from qlab_tflite.tensor_fields import TYPE_NAMES, TYPE_NUMBERS, int32s

Tensors = Sequence[Tensor | None]

# These change no result of a kernel that qlab has.
_WITHOUT_EFFECT = {
    "CAST": ("InDataType", "OutDataType"),  # LiteRT takes both types from the tensors
    "DEPTHWISE_CONV_2D": ("DepthMultiplier",),  # and this from the shapes
    "BATCH_MATMUL": ("AsymmetricQuantizeInputs",),  # only for floats beside integer weights
    # The same goes for an LSTM, and its other clip applies only to a projection.
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("AsymmetricQuantizeInputs", "ProjClip"),
}
# These repeat what the tensors say, and have to agree with them.
_REPEATS = ("ValuesCount", "QuantizedBiasType")
_READ_ELSEWHERE = ("InitSubgraphIndex",)
_ENUMS = {
    "WeightsFormat": "FullyConnectedOptionsWeightsFormat",
    "FusedActivationFunction": "ActivationFunctionType",
    **dict.fromkeys(("QuantizedBiasType", "OutputType", "OutType"), "TensorType"),
}
_NOT_NUMBERS = ("NewShape", "SqueezeDims", "Container", "SharedName", "QuantSpec")


def options_of(builtin: Builtin, operator: Table) -> Table | None:
    """Give an operator's options as LiteRT reads them, or None if the op takes none.

    If the table is absent or of another kind, every field is zero, whatever its default is.
    """
    if builtin.options is None:
        return None
    given: Table | None = operator.fields.get("BuiltinOptions")
    if given and given.kind == builtin.options:
        return given
    return zeros(builtin.options)


def zeros(kind: str) -> Table:
    """Give an options table in which nothing is set."""
    return Table(kind, {name: None if name in _NOT_NUMBERS else 0 for name in field_names(kind)})


def read_options(
    builtin: Builtin, options: Table, inputs: Tensors, outputs: Tensors
) -> dict[str, Any]:
    """Give the attributes. An error's text is a clause, which names the option at fault."""
    known = [name for f in builtin.fields.values() for name in ([f] if isinstance(f, str) else f)]
    known += _WITHOUT_EFFECT.get(builtin.code, ())
    for name, value in options.fields.items():
        is_set = value.size if isinstance(value, np.ndarray) else value
        if is_set and name not in (*known, *_REPEATS, *_READ_ELSEWHERE):
            raise _refusal(options, name, "is not implemented")
    _check_against_tensors(builtin, options, inputs, outputs)

    attrs = {
        attr: _read_option(options, f) if isinstance(f, str) else _read_pair(options, f)
        for attr, f in builtin.fields.items()
    }
    if "plain_shifts" in attrs and not _holds_int16_codes(inputs):
        attrs["plain_shifts"] = False  # it is the schema's default, and so is set on any type
    if builtin.op == "reshape" and len(inputs) < 2 and options.items("NewShape") in ((), (0,)):
        attrs["new_shape"] = ()  # old converters wrote a scalar's shape as [0]
    return {attr: value for attr, value in attrs.items() if value is not None}


def _check_against_tensors(
    builtin: Builtin, options: Table, inputs: Tensors, outputs: Tensors
) -> None:
    """Raise where the options contradict the tensors or each other, or have no sound result."""
    fields = options.fields
    stated = {name for name in ("ValuesCount", "OutputType", "OutType") if fields.get(name)}
    if "ValuesCount" in stated and fields["ValuesCount"] != len(inputs):
        raise _refusal(options, "ValuesCount", f"is not the number of its inputs, {len(inputs)}")
    for name in stated - {"ValuesCount"}:
        if outputs and (y := outputs[0]) and TYPE_NAMES.get(fields[name]) != y.type_name:
            raise _refusal(options, name, f"is not the type of its output, {y.type_name}")
    if fields.get("QuantizedBiasType") and _holds_int16_codes(inputs):
        bias = _bias(builtin, inputs)
        allowed = [bias.type_name] if bias else ["int32", "int64"]
        if TYPE_NAMES.get(fields["QuantizedBiasType"]) not in allowed:
            raise _refusal(options, "QuantizedBiasType", f"should be {' or '.join(allowed)}")
    if (shape := _unread_shape(builtin, inputs)) and options.items("NewShape"):
        sizes = None if shape.data is None else tuple(shape.data.tolist())
        if sizes != options.items("NewShape"):
            raise _refusal(options, "NewShape", f"contradicts its {shape.type_name} shape input")
    if builtin.op == "resize_bilinear" and fields["AlignCorners"] and fields["HalfPixelCenters"]:
        raise _refusal(options, "HalfPixelCenters", "contradicts align_corners")
    is_float_lstm = builtin.op == "lstm" and not any(y and y.is_quantized for y in outputs)
    if is_float_lstm and not fields["FusedActivationFunction"]:
        raise _refusal(options, "FusedActivationFunction", "makes LiteRT skip the cell state")


def _refusal(options: Table, name: str, problem: str) -> Error:
    """Name an option and its value as the schema and Netron do."""
    value, spelt = options[name], re.sub("(?<=.)([A-Z])", r"_\1", name).lower()
    if name in _ENUMS:
        value = enum_names(_ENUMS[name]).get(value, value)
    shown = spelt if isinstance(value, np.ndarray) else f"{spelt}={value}"
    return Error(f"its option {shown} {problem}")


def _read_option(options: Table, name: str) -> Any:
    value = options[name]
    if name not in WORDS:
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    if not 0 <= value < len(WORDS[name]):
        raise _refusal(options, name, "is unknown")
    return WORDS[name][value]


def _read_pair(options: Table, names: tuple[str, str]) -> tuple[int, int]:
    for name in names:
        if options[name] < 1:
            raise _refusal(options, name, "must be 1 or more")
    return options[names[0]], options[names[1]]


def write_options(
    builtin: Builtin, node: Node, old: Table, inputs: Tensors, outputs: Sequence[Tensor]
) -> Table:
    """Give the options of a completed node. Fields that qlab does not use stay as in `old`."""
    fields: dict[str, Any] = {}
    for attr, name in builtin.fields.items():
        if isinstance(name, str):
            fields[name] = _write_option(name, node.attrs[attr])
        else:
            fields |= zip(name, node.attrs[attr], strict=True)
    if not (_holds_int16_codes(inputs) or node.attrs.get("plain_shifts")):
        fields.pop("PotScaleInt16", None)

    # These options repeat what the tensors say.
    x = inputs[0] if inputs else None
    if node.op == "pack":
        fields["ValuesCount"] = len(inputs)
    if node.op == "cast" and x and not old.fields:
        fields["InDataType"] = TYPE_NUMBERS.get(x.type_name)
        fields["OutDataType"] = TYPE_NUMBERS.get(outputs[0].type_name)
    shape = _unread_shape(builtin, inputs)
    if shape and shape.data is not None and is_integer(shape.dtype):
        fields["NewShape"] = int32s(shape.data)
    if node.op == "depthwise_conv2d":
        channels, filters = (each and each.shape and each.shape[-1] for each in inputs[:2])
        if isinstance(channels, int) and isinstance(filters, int) and channels:
            fields["DepthMultiplier"] = filters // channels
    if "QuantizedBiasType" in field_names(old.kind) and _holds_int16_codes(inputs):
        bias = _bias(builtin, inputs)
        if old.fields.get("QuantizedBiasType") or (bias and is_implied(bias)):
            fields["QuantizedBiasType"] = TYPE_NUMBERS.get(bias.type_name if bias else "int64")
    return old.changed(**fields)


def _write_option(name: str, value: Any) -> Any:
    if name in WORDS:
        if value not in WORDS[name]:
            raise Error(f"The format's option {name} cannot be {value!r}.")
        return WORDS[name].index(value)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return int32s(value) if isinstance(value, tuple) else value


def _unread_shape(builtin: Builtin, inputs: Tensors) -> Tensor | None:
    """Give a reshape's vector of sizes if it is no int32. LiteRT then goes by the option."""
    shape = inputs[1] if builtin.op == "reshape" and len(inputs) > 1 else None
    return shape if shape and len(shape.shape or ()) == 1 and shape.type_name != "int32" else None


def _holds_int16_codes(tensors: Tensors) -> bool:
    return any(each and each.type_name == "int16" and each.quant for each in tensors)


def _bias(builtin: Builtin, inputs: Tensors) -> Tensor | None:
    position = BIAS_POSITIONS[builtin.op]
    return inputs[position] if position < len(inputs) else None
