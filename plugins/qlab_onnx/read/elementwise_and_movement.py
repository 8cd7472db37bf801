"""Translating ONNX's element-wise ops, and those that move values."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import ABSENT, current_limits
from qlab_onnx.names import POSITIONS, REDUCTIONS, SAME_ATTRS, SAME_OPS, SELECTIONS
from qlab_onnx.read.translation import Translation, Translator, UnsupportedError, integers

# ONNX Runtime takes these ends of a slice to mean "as far as it goes", in either direction.
_TO_THE_END = (np.iinfo(np.int32).max, np.iinfo(np.int64).max)


def _with_same_attrs(t: Translation) -> None:
    t.require("stash_type", 1)  # a normalization then computes in float32
    op, defaults = SAME_ATTRS[t.kind]
    t.result(op, *t.inputs, **{name: t.attr(name, x) for name, x in defaults.items()})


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
        raise UnsupportedError(f"its base is {base.type_name}, and only floats are implemented")
    is_alike = exponent.dtype == base.dtype
    cast = exponent.name if is_alike else t.step("cast", exponent.name, to=base.type_name)
    t.result("pow", base.name, cast)


def _reciprocal(t: Translation) -> None:
    t.result("div", t.constant(1, t.tensors[t.inputs[0]].dtype or np.float32), t.inputs[0])


def _position(t: Translation) -> None:
    t.require("select_last_index", 0)
    axis, keeps = t.constant(t.attr("axis", 0)), t.attr("keepdims", 1)
    t.result(POSITIONS[t.kind], t.inputs[0], axis, to="int64", keep_dims=keeps)


def _constant_of_shape(t: Translation) -> None:
    given = t.attr("value")
    value: Any = np.float32(0) if given is None else given.data
    t.result("fill", t.inputs[0], t.constant(value.reshape(()), value.dtype))


def _clip(t: Translation) -> None:
    dtype = t.tensors[t.inputs[0]].dtype or np.float32
    old = [t.constant(t.attr(end), dtype) if end in t.attrs else ABSENT for end in ("min", "max")]
    t.result("clip", t.inputs[0], *(old if t.opset < 11 else t.inputs[1:]))


def _dropout(t: Translation) -> None:
    """Outside of training it keeps every value, and its mask says so."""
    if t.value(2, default=False) and t.value(1, default=0.5) != 0:
        raise UnsupportedError("its training_mode is not implemented")
    t.result("identity", t.inputs[0])
    if t.outputs[1:] and t.opset >= 12:  # before it, the mask had no meaning outside of training
        everywhere = t.step("shape", t.inputs[0], to="int64")
        t.add("fill", (everywhere, t.constant(True, bool)), t.outputs[1:], {})


def _softmax(t: Translation) -> None:
    op = "softmax" if t.kind == "Softmax" else "log_softmax"
    axis = t.attr("axis", -1 if t.opset >= 13 else 1)
    if axis == -1 or axis == (last := len(t.tensors[t.outputs[0]].shape or t.shape()) - 1):
        return t.result(op, t.inputs[0])
    if t.opset < 13:  # it then ran over all axes from `axis` on
        shape = t.sizes(slice(None))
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
    if not (t.attr("noop_with_empty_axes") or axes):
        axes = list(range(len(t.shape())))
    t.result(REDUCTIONS[t.kind], t.inputs[0], t.constant(axes), keep_dims=t.attr("keepdims", 1))


def _flatten(t: Translation) -> None:
    axis = t.attr("axis", 1)
    if axis == 1:
        return t.result("reshape", t.inputs[0], t.constant([0, -1]), zero_copies=True)
    if axis == 0:
        return t.result("reshape", t.inputs[0], t.constant([1, -1]), zero_copies=True)
    columns = math.prod(t.sizes(slice(axis, None)))
    rows = -1 if columns else math.prod(t.sizes(slice(axis)))
    return t.result("reshape", t.inputs[0], t.constant([rows, columns]), zero_copies=columns > 0)


def _reshape(t: Translation) -> None:
    output, sizes = t.tensors[t.outputs[0]], t.tensors[t.inputs[1]].known_values
    if sizes is not None and sizes.ndim == 1 and len(output.shape or sizes) == len(sizes):
        # The sizes that it names hold even where nothing is known of its input.
        pairs = zip(sizes.tolist(), output.symbolic_shape or [None] * len(sizes), strict=True)
        shape: Any = [new if isinstance(new, int) and new > 0 else old for new, old in pairs]
        t.tensors[output.name] = replace(output, shape=shape)
    t.result("reshape", *t.inputs, zero_copies=not t.attr("allowzero"))


def _transpose(t: Translation) -> None:
    order = t.attr("perm") if "perm" in t.attrs else range(len(t.shape()))[::-1]
    t.result("transpose", t.inputs[0], t.constant(order))


def _split(t: Translation) -> None:
    axis, parts, sizes = t.attr("axis", 0), len(t.outputs), t.value(1, "split")
    t.require("num_outputs", parts)
    if sizes is None:  # equal parts, of which the last may be smaller
        length = t.size(axis)
        sizes = np.diff(np.minimum(np.arange(parts + 1) * -(-length // parts), length))
    t.add(
        "split_v", (t.inputs[0], t.constant(sizes), t.constant(axis)), t.outputs, {"parts": parts}
    )


def _slice(t: Translation) -> None:
    starts, ends = integers(t.value(1, "starts")), integers(t.value(2, "ends"))
    axes = integers(t.value(3, "axes", range(len(starts))))
    rank = len(t.shape()) if min(axes, default=0) < 0 else max(axes, default=0) + 1
    current_limits().check("rank", rank, "The number of axes that it slices")
    steps = integers(t.value(4, default=[1] * len(starts)))
    for i, axis in enumerate(axes):
        # Going backward, Python gives nothing from a start before the first value. ONNX gives that.
        if steps[i] < 0 and starts[i] < -1:
            starts[i] = max(starts[i], -t.size(axis))
        if steps[i] < 0 and ends[i] in _TO_THE_END:
            ends[i] = -ends[i]
    table = np.tile([[0], [np.iinfo(np.int64).max], [1]], rank)
    table[:, axes] = [starts, ends, steps]
    t.result("strided_slice", t.inputs[0], *map(t.constant, table))


def _shape(t: Translation) -> None:
    if "start" not in t.attrs and "end" not in t.attrs:
        return t.result("shape", t.inputs[0], to="int64")
    bounds = ([t.attr("start", 0)], [t.attr("end", np.iinfo(np.int64).max)], [1])
    return t.result(
        "strided_slice", t.step("shape", t.inputs[0], to="int64"), *map(t.constant, bounds)
    )


def _cast(t: Translation) -> None:
    target = t.tensors[t.outputs[0]]
    t.attr("to")  # the output has that type already
    if target.type_name == "float8_e8m0fnu":
        raise UnsupportedError("a cast to float8e8m0 is not implemented")
    t.result("cast", t.inputs[0], to=target.type_name, saturate=t.attr("saturate", 1))


def _cast_like(t: Translation) -> None:
    like, output = t.tensors[t.inputs[1]], t.tensors[t.outputs[0]]
    if like.dtype is None:
        raise UnsupportedError(f"the type of {like.name!r} is not known")
    t.tensors[output.name] = replace(output, dtype=like.dtype, bits=like.bits)
    _cast(t)


def _is_inf(t: Translation) -> None:
    x, signs = t.inputs[0], (t.attr("detect_negative", 1), t.attr("detect_positive", 1))
    if all(signs):
        return t.result("is_inf", x)
    wanted = np.inf if signs[1] else -np.inf if signs[0] else np.nan  # nothing equals NaN
    return t.result("equal", x, t.constant(wanted, t.tensors[x].dtype))


def _swish(t: Translation) -> None:
    x, alpha = t.inputs[0], t.attr("alpha", 1)
    scaled = x if alpha == 1 else t.step("mul", x, t.constant(alpha, t.tensors[x].dtype))
    t.result("mul", x, t.step("logistic", scaled))


def _lp_normalization(t: Translation) -> None:
    """Divide by the length along an axis. Where that is 0, the values stay 0."""
    x, axes = t.inputs[0], t.constant([t.attr("axis", -1)])
    if t.require("p", 2, 1) == 2:
        length = t.step("reduce_l2", x, axes, keep_dims=True)
    else:
        length = t.step("reduce_sum", t.step("abs", x), axes, keep_dims=True)
    zero, one = (t.constant(number, t.tensors[x].dtype) for number in (0, 1))
    t.result("div", x, t.step("select", t.step("equal", length, zero), one, length))


def _pad(t: Translation) -> None:
    paddings = given = t.value(1, "pads").reshape(2, -1).T
    mode, axes = t.require("mode", "constant", "reflect", "edge", "wrap"), t.value(3)
    old_value = t.attr("value", 0)
    if axes is not None:
        paddings = np.zeros((len(t.shape()), 2), np.int64)
        paddings[axes] = given
    # A negative pad cuts values off: before the rest is mirrored, but after a constant is added.
    x, added, (starts, cut) = t.inputs[0], np.maximum(paddings, 0), np.maximum(-paddings, 0).T
    ends = np.where(cut, -cut, np.iinfo(np.int64).max)
    kept = map(t.constant, (starts, ends, np.ones_like(starts)))
    cuts = (paddings < 0).any()
    if mode != "constant":
        x = t.step("strided_slice", x, *kept) if cuts else x
        return t.result("mirror_pad", x, t.constant(added), mode=mode)
    inputs = x, t.constant(added), t.name(2) or t.constant(old_value, t.tensors[x].dtype)
    if cuts:
        return t.result("strided_slice", t.step("padv2", *inputs), *kept)
    return t.result("padv2", *inputs)


def _depth_to_space(t: Translation) -> None:
    t.result(
        "depth_to_space",
        t.inputs[0],
        block=t.attr("blocksize"),
        order=t.require("mode", "DCR", "CRD"),
    )


def _space_to_depth(t: Translation) -> None:
    t.require("mode", "DCR")
    t.result("space_to_depth", t.inputs[0], block=t.attr("blocksize"), order="DCR")


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(SAME_OPS, lambda t: t.result(SAME_OPS[t.kind], *t.inputs)),
    **dict.fromkeys(SAME_ATTRS, _with_same_attrs),
    **dict.fromkeys((*SELECTIONS, "Sum"), _in_pairs),
    **dict.fromkeys(POSITIONS, _position),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Concat": lambda t: t.result("concat", *t.inputs, axis=t.attr("axis")),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": lambda t: t.result("broadcast_to", *t.inputs, both_ways=True),
    "Flatten": _flatten,
    "Gather": lambda t: t.result("gather", *t.inputs, axis=t.attr("axis", 0), from_end=True),
    "Gelu": lambda t: t.result(
        "gelu", *t.inputs, approximate=t.require("approximate", "none", "tanh") == "tanh"
    ),
    "IsInf": _is_inf,
    "LpNormalization": _lp_normalization,
    "Mod": lambda t: t.result("trunc_mod" if t.require("fmod", 0, 1) else "floor_mod", *t.inputs),
    "Pad": _pad,
    "Pow": _power,
    "Reciprocal": _reciprocal,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda t: t.result("squeeze", t.inputs[0], axes=integers(t.value(1, "axes", []))),
    "Swish": _swish,
    "Transpose": _transpose,
    "Unsqueeze": lambda t: t.result(
        "expand_dims", t.inputs[0], t.name(1) or t.constant(t.attr("axes"))
    ),
}
