"""Translating ONNX's element-wise ops, and those that move values."""

import math

import numpy as np

from qlab import ABSENT, current_limits
from qlab_onnx.names import POSITIONS, REDUCTIONS, SAME_ATTRS, SAME_OPS, SELECTIONS
from qlab_onnx.protos import constant_tensor
from qlab_onnx.translation import Translation, Translator, UnsupportedError, integers


def _with_same_attrs(t: Translation) -> None:
    if len(t.outputs) > 1:
        raise UnsupportedError
    op, defaults = SAME_ATTRS[t.kind]
    t.result(op, *t.inputs, **{name: t.attrs.get(name, x) for name, x in defaults.items()})


def _in_pairs(t: Translation) -> None:
    """Combine any number of inputs, two at a time."""
    op, so_far = SELECTIONS.get(t.kind, "add"), t.inputs[0]
    if len(t.inputs) == 1 and op == "add":
        return t.result("identity", so_far)
    for name in t.inputs[1:-1]:
        so_far = t.step(op, so_far, name)
    return t.result(op, so_far, t.inputs[-1])


def _power(t: Translation) -> None:
    base, exponent = (t.tensors[name] for name in t.inputs)
    if base.dtype is None or base.dtype.kind != "f":
        raise UnsupportedError
    is_alike = exponent.dtype == base.dtype
    cast = exponent.name if is_alike else t.step("cast", exponent.name, to=base.type_name)
    t.result("pow", base.name, cast)


def _reciprocal(t: Translation) -> None:
    t.result("div", t.constant(1, t.tensors[t.inputs[0]].dtype or np.float32), t.inputs[0])


def _position(t: Translation) -> None:
    if t.attrs.get("select_last_index"):
        raise UnsupportedError
    axis, keeps = t.constant(t.attrs.get("axis", 0)), t.attrs.get("keepdims", 1)
    t.result(POSITIONS[t.kind], t.inputs[0], axis, to="int64", keep_dims=keeps)


def _constant_of_shape(t: Translation) -> None:
    given = t.attrs.get("value")
    value = np.float32(0) if given is None else constant_tensor("", given).data
    if value is None:
        raise UnsupportedError
    t.result("fill", t.inputs[0], t.constant(value.reshape(()), value.dtype))


def _clip(t: Translation) -> None:
    dtype = t.tensors[t.inputs[0]].dtype or np.float32
    old = [t.constant(t.attrs[end], dtype) if end in t.attrs else ABSENT for end in ("min", "max")]
    t.result("clip", t.inputs[0], *(old if t.opset < 11 else t.inputs[1:]))


def _dropout(t: Translation) -> None:
    if len(t.outputs) > 1 or t.name(2) != ABSENT:
        raise UnsupportedError
    t.result("identity", t.inputs[0])


def _softmax(t: Translation) -> None:
    op = "softmax" if t.kind == "Softmax" else "log_softmax"
    axis = t.attrs.get("axis", -1 if t.opset >= 13 else 1)
    if axis == -1 or axis == (last := len(t.tensors[t.outputs[0]].shape or t.shape()) - 1):
        return t.result(op, t.inputs[0])
    if t.opset < 13:  # it then ran over all axes from `axis` on
        shape = t.shape(whole=True)
        rows = t.step("reshape", t.inputs[0], t.constant([-1, math.prod(shape[axis:])]))
        return t.result("reshape", t.step(op, rows), t.constant(shape))
    order = list(range(last + 1))
    order[axis], order[last] = order[last], order[axis]
    return t.result(
        "transpose",
        t.step(op, t.step("transpose", t.inputs[0], t.constant(order))),
        t.constant(order),
    )


def _reduction(t: Translation) -> None:
    axes = integers(t.value(1, "axes", []))
    if not axes and not t.attrs.get("noop_with_empty_axes"):
        axes = list(range(len(t.shape())))
    t.result(
        REDUCTIONS[t.kind], t.inputs[0], t.constant(axes), keep_dims=t.attrs.get("keepdims", 1)
    )


def _flatten(t: Translation) -> None:
    axis = t.attrs.get("axis", 1)
    sizes = [0, -1] if axis == 1 else [-1, math.prod(t.shape(whole=True)[axis:])]
    t.result("reshape", t.inputs[0], t.constant(sizes), zero_copies=True)


def _transpose(t: Translation) -> None:
    order = t.attrs["perm"] if "perm" in t.attrs else range(len(t.shape()))[::-1]
    t.result("transpose", t.inputs[0], t.constant(order))


def _split(t: Translation) -> None:
    axis, parts, sizes = t.attrs.get("axis", 0), len(t.outputs), t.value(1, "split")
    if sizes is None:  # equal parts, of which the last may be smaller
        length = t.shape()[axis] or t.shape(whole=True)[axis]
        sizes = np.diff(np.minimum(np.arange(parts + 1) * -(-length // parts), length))
    t.result("split_v", t.inputs[0], t.constant(sizes), t.constant(axis), parts=parts)


def _slice(t: Translation) -> None:
    starts, ends = integers(t.value(1, "starts")), integers(t.value(2, "ends"))
    axes = integers(t.value(3, "axes", range(len(starts))))
    rank = len(t.shape()) if min(axes, default=0) < 0 else max(axes, default=0) + 1
    current_limits().check("rank", rank, "The number of axes that it slices")
    table = np.tile([[0], [np.iinfo(np.int64).max], [1]], rank)
    table[:, axes] = [starts, ends, integers(t.value(4, default=[1] * len(starts)))]
    t.result("strided_slice", t.inputs[0], *map(t.constant, table))


def _shape(t: Translation) -> None:
    if "start" not in t.attrs and "end" not in t.attrs:
        return t.result("shape", t.inputs[0], to="int64")
    bounds = ([t.attrs.get("start", 0)], [t.attrs.get("end", np.iinfo(np.int64).max)], [1])
    return t.result(
        "strided_slice", t.step("shape", t.inputs[0], to="int64"), *map(t.constant, bounds)
    )


def _cast(t: Translation) -> None:
    source, target = t.tensors[t.inputs[0]], t.tensors[t.outputs[0]]
    if target.dtype is None or target.bits or source.bits:
        raise UnsupportedError
    t.result("cast", t.inputs[0], to=target.type_name)


def _pad(t: Translation) -> None:
    paddings = given = t.value(1, "pads").reshape(2, -1).T
    mode, axes = t.attrs.get("mode", "constant"), t.value(3)
    if axes is not None:
        paddings = np.zeros((len(t.shape()), 2), np.int64)
        paddings[axes] = given
    if paddings.min(initial=0) < 0:
        raise UnsupportedError
    if mode != "constant":
        return t.result("mirror_pad", t.inputs[0], t.constant(paddings), mode=mode)
    value = t.name(2) or t.constant(t.attrs.get("value", 0), t.tensors[t.inputs[0]].dtype)
    return t.result("padv2", t.inputs[0], t.constant(paddings), value)


def _depth_to_space(t: Translation) -> None:
    t.result(
        "depth_to_space", t.inputs[0], block=t.attrs["blocksize"], order=t.attrs.get("mode", "DCR")
    )


def _space_to_depth(t: Translation) -> None:
    if t.attrs.get("mode", "DCR") != "DCR":
        raise UnsupportedError
    t.result("space_to_depth", t.inputs[0], block=t.attrs["blocksize"], order="DCR")


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(SAME_OPS, lambda t: t.result(SAME_OPS[t.kind], *t.inputs)),
    **dict.fromkeys(SAME_ATTRS, _with_same_attrs),
    **dict.fromkeys((*SELECTIONS, "Sum"), _in_pairs),
    **dict.fromkeys(POSITIONS, _position),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Cast": _cast,
    "Clip": _clip,
    "Concat": lambda t: t.result("concat", *t.inputs, axis=t.attrs["axis"]),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": lambda t: t.result("broadcast_to", *t.inputs, both_ways=True),
    "Flatten": _flatten,
    "Gather": lambda t: t.result("gather", *t.inputs, axis=t.attrs.get("axis", 0), from_end=True),
    "Gelu": lambda t: t.result("gelu", *t.inputs, approximate=t.attrs.get("approximate") == "tanh"),
    "Pad": _pad,
    "Pow": _power,
    "Reciprocal": _reciprocal,
    "Reshape": lambda t: t.result("reshape", *t.inputs, zero_copies=not t.attrs.get("allowzero")),
    "Shape": _shape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda t: t.result("squeeze", t.inputs[0], axes=integers(t.value(1, "axes", []))),
    "Transpose": _transpose,
    "Unsqueeze": lambda t: t.result(
        "expand_dims", t.inputs[0], t.name(1) or t.constant(t.attrs["axes"])
    ),
}
