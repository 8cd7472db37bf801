"""Writing qlab's nodes as ONNX's, in their latest forms."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qlab import Error, Node
from qlab_onnx.names import (
    POSITIONS,
    RECURRENT_LAYERS,
    REDUCTIONS,
    SAME_ATTRS,
    SAME_OPS,
    SELECTIONS,
)
from qlab_onnx.protos import TYPE_NUMBERS
from qlab_onnx.write.emitter import Emitter, OpsetTooOldError
from qlab_onnx.write.indexing import (
    write_gather_nd,
    write_running_sum,
    write_scatter,
    write_triangle,
)
from qlab_onnx.write.layers import (
    oriented,
    require_channels_first,
    window_attrs,
    write_dense,
    write_transposed_conv,
)
from qlab_onnx.write.sequences import write_attention, write_recurrent, write_rotary_embedding

_KINDS = {
    op: kind
    for table in (SAME_OPS, SELECTIONS, REDUCTIONS, POSITIONS)
    for kind, op in table.items()
}
_FIRST_WITH_FLOAT_MOD = 28
_QONNX_MODES = {"half-even": "ROUND", "floor": "FLOOR", "half-away": "HALF_UP"}


Emit = Callable[[Emitter, Node, list[str], list[str]], Any]
"""(emitter, node, the names to read, the names to write)."""


def _reshape(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    sizes = e.int64s(inputs[1]) if inputs[1] else e.constant(node.attrs["new_shape"])
    values = e.graph.tensors[inputs[1]].data if inputs[1] else node.attrs["new_shape"]
    means_zero = not node.attrs["zero_copies"] and (values is None or 0 in values)
    e.add("Reshape", [inputs[0], sizes], outputs, allowzero=int(means_zero))


def _strided_slice(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    if any(node.attrs.values()):
        raise Error("Slice has no masks.")
    begin, strides = e.setting(inputs[1]).ravel(), e.setting(inputs[3]).ravel()
    shape = e.graph.tensors[node.inputs[0]].shape or [None] * len(begin)
    for start, step, size in zip(begin, strides, shape, strict=False):
        if step < 0 and start < -1 and (size is None or start < -size):
            raise Error("Going backward from before the first value, Slice would not be empty.")
    steps = e.int64s(inputs[3]) if (strides != 1).any() else ""
    axes = e.constant(range(len(begin)))
    e.add("Slice", [inputs[0], *map(e.int64s, inputs[1:3]), axes, steps], outputs)


def _softmax(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    if node.attrs.get("beta", 1) != 1:
        raise Error("Softmax has no beta.")
    # The default axis has changed between opsets, and the oldest take no negative one.
    last = len(e.graph.tensors[node.inputs[0]].shape or ()) - 1 if e.opset < 11 else -1
    e.add("Softmax" if node.op == "softmax" else "LogSoftmax", inputs, outputs, axis=last)


def _split(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    if (axis := e.setting(inputs[2])).size != 1:
        raise Error("Its axis must be one number.")
    e.add("Split", [inputs[0], e.int64s(inputs[1])], outputs, axis=axis.item())


def _squeeze(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    axes = [e.constant(node.attrs["axes"])] if node.attrs["axes"] else []
    e.add("Squeeze", inputs + axes, outputs)


def _pad(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    if (mode := node.attrs.get("mode", "constant")) == "symmetric":
        raise Error("Pad has no symmetric mode.")
    x, fill = e.graph.tensors.get(inputs[0]), inputs[2:]
    if node.op == "pad" and x and x.quant and x.is_quantized:  # it pads with real zero
        fill = [e.constant(x.quant.zero_point, x.type_name)]
    e.add("Pad", [inputs[0], e.constant(e.setting(inputs[1]).T.ravel()), *fill], outputs, mode=mode)


def _resize(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    require_channels_first(node)
    corners, centres = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    places = "half_pixel" if centres else "asymmetric"
    kept = e.add("Gather", [e.add("Shape", inputs[:1]), e.constant([0, 1])])
    sizes = e.add("Concat", [kept, e.int64s(inputs[1])], axis=0)
    e.add(
        "Resize",
        [inputs[0], "", "", sizes],
        outputs,
        mode="linear" if node.op == "resize_bilinear" else "nearest",
        coordinate_transformation_mode="align_corners" if corners else places,
        nearest_mode="round_prefer_ceil" if corners or centres else "floor",
    )


def _qonnx_quant(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    attrs = {name: int(node.attrs[name]) for name in ("signed", "narrow")}
    domain = node.origin["onnx"].domain if "onnx" in node.origin else "qonnx.custom_op.general"
    mode = _QONNX_MODES.get(node.attrs["rounding"]) or _refuse("Quant lacks its rounding.")
    e.add(
        "Quant",
        [*inputs, e.constant(node.attrs["bits"], "float32")],
        outputs,
        domain=domain,
        rounding_mode=mode,
        **attrs,
    )


def _cast(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    if (to := node.attrs["to"]) not in TYPE_NUMBERS:
        raise Error(f"The format has no type {to}.")
    overflows = {"saturate": 0} if to.startswith("float8") and not node.attrs["saturate"] else {}
    e.add("Cast", inputs, outputs, to=TYPE_NUMBERS[to], **overflows)


def _refuse(reason: str) -> Any:
    raise Error(reason)


def _simply(
    kind: str, attrs: Callable[[Emitter, Node], Mapping[str, Any]] = lambda e, node: {}
) -> Emit:
    return lambda e, node, inputs, outputs: e.add(kind, inputs, outputs, **attrs(e, node))


def _reduction(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    x, axes = (e.graph.tensors[name] for name in node.inputs)
    keeps, rank = int(node.attrs["keep_dims"]), len(x.shape or ())
    gone = sorted(e.setting(axes.name).ravel() % rank) if rank and axes.data is not None else []
    if node.op == "mean" and keeps and gone and gone == list(range(2, rank)):
        e.add("GlobalAveragePool", inputs[:1], outputs)  # ONNX Runtime fuses no ReduceMean
        return
    inputs = [inputs[0], e.int64s(inputs[1])]
    may_be_empty = axes.data is None or not axes.data.size
    e.add(_KINDS[node.op], inputs, outputs, keepdims=keeps, noop_with_empty_axes=int(may_be_empty))


def _position(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    if (axis := e.setting(inputs[1])).size != 1:
        raise Error("Its axis must be one number.")
    attrs = {"axis": axis.item(), "keepdims": int(node.attrs["keep_dims"])}
    if node.attrs["to"] == "int64":
        e.add(_KINDS[node.op], inputs[:1], outputs, **attrs)
    else:
        places = e.add(_KINDS[node.op], inputs[:1], **attrs)
        e.add("Cast", [places], outputs, to=TYPE_NUMBERS[node.attrs["to"]])


def _expand(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    x, shape = inputs[::-1] if node.op == "fill" else inputs
    e.add("Expand", [x, e.int64s(shape)], outputs)


def _remainder(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    is_floored = node.op == "floor_mod"
    if is_floored and "float" in e.types[node.inputs[0]] and e.opset < _FIRST_WITH_FLOAT_MOD:
        raise OpsetTooOldError("Mod", _FIRST_WITH_FLOAT_MOD)
    e.add("Mod", inputs, outputs, fmod=int(not is_floored))


def _only_if(
    holds: Callable[[Mapping[str, Any]], bool], reason: str, **attrs: str
) -> Callable[..., dict[str, Any]]:
    return lambda e, node: (
        {k: node.attrs[v] for k, v in attrs.items()} if holds(node.attrs) else _refuse(reason)
    )


EMITTERS: dict[str, Emit] = {
    **{op: _simply(kind) for op, kind in _KINDS.items()},
    **{op: _simply(kind, lambda e, node: node.attrs) for kind, (op, _) in SAME_ATTRS.items()},
    **dict.fromkeys(REDUCTIONS.values(), _reduction),
    **dict.fromkeys(POSITIONS.values(), _position),
    **dict.fromkeys(("broadcast_to", "fill"), _expand),
    **dict.fromkeys(("conv2d", "depthwise_conv2d"), _simply("Conv", window_attrs)),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    **dict.fromkeys(("pad", "padv2", "mirror_pad"), _pad),
    **dict.fromkeys(("resize_bilinear", "resize_nearest"), _resize),
    **dict.fromkeys(RECURRENT_LAYERS.values(), write_recurrent),
    **dict.fromkeys(("scatter_slices", "scatter_elements"), write_scatter),
    **dict.fromkeys(("floor_mod", "trunc_mod"), _remainder),
    "attention": write_attention,
    "average_pool2d": _simply(
        "AveragePool",
        lambda e, n: window_attrs(e, n) | {"count_include_pad": int(n.attrs["counts_padding"])},
    ),
    "batch_norm": _simply(
        "BatchNormalization",
        _only_if(lambda a: a["axis"] == 1, "Its channels must be axis 1.", epsilon="epsilon"),
    ),
    "cast": _cast,
    "clip": _simply("Clip"),
    "concat": _simply("Concat", lambda e, node: {"axis": node.attrs["axis"]}),
    "conv_integer": _simply("ConvInteger", window_attrs),
    "running_sum": write_running_sum,
    "depth_to_space": _simply(
        "DepthToSpace",
        _only_if(
            lambda a: a["order"] != "NHWC",
            "ONNX needs images as NCHW.",
            blocksize="block",
            mode="order",
        ),
    ),
    "dynamic_quantize": _simply("DynamicQuantizeLinear"),
    "einsum": _simply("Einsum", lambda e, node: node.attrs),
    "expand_dims": lambda e, node, inputs, outputs: e.add(
        "Unsqueeze", [inputs[0], e.int64s(inputs[1])], outputs
    ),
    "fake_quant_linear": _qonnx_quant,
    "fully_connected": write_dense,
    "gather": _simply(
        "Gather", _only_if(lambda a: not a["batch_dims"], "Gather has no batch axes.", axis="axis")
    ),
    "gather_elements": _simply("GatherElements", lambda e, node: node.attrs),
    "gather_nd": write_gather_nd,
    "gelu": _simply(
        "Gelu", lambda e, n: {"approximate": "tanh" if n.attrs["approximate"] else "none"}
    ),
    "group_norm": _simply(
        "GroupNormalization",
        lambda e, node: {"num_groups": node.attrs["groups"], "epsilon": node.attrs["epsilon"]},
    ),
    "is_inf": _simply("IsInf"),
    "matmul": lambda e, node, inputs, outputs: e.add("MatMul", oriented(e, node, inputs), outputs),
    "matmul_integer": lambda e, node, inputs, outputs: e.add(
        "MatMulInteger", oriented(e, node, inputs), outputs
    ),
    "max_pool2d": _simply("MaxPool", window_attrs),
    "reshape": _reshape,
    "rotary_embedding": write_rotary_embedding,
    "shape": lambda e, node, inputs, outputs: e.add(
        "Cast", [e.add("Shape", inputs)], outputs, to=TYPE_NUMBERS[node.attrs["to"]]
    ),
    "space_to_depth": _simply(
        "SpaceToDepth",
        _only_if(lambda a: a["order"] != "NHWC", "ONNX needs images as NCHW.", blocksize="block"),
    ),
    "split_v": _split,
    "squeeze": _squeeze,
    "strided_slice": _strided_slice,
    "transpose": lambda e, node, inputs, outputs: e.add(
        "Transpose", inputs[:1], outputs, perm=np.ravel(e.setting(inputs[1])).tolist()
    ),
    "transpose_conv2d": write_transposed_conv,
    "triangle": write_triangle,
}
