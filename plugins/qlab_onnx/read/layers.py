"""Translating ONNX's layers, pools and quantized ops."""

from dataclasses import replace
from typing import Any

import numpy as np

from qlab import ABSENT, Error
from qlab_onnx.names import AUTO_PADDINGS
from qlab_onnx.read.translation import Translation, Translator, UnsupportedError, integers


def _pair(t: Translation, attr: str, default: int) -> tuple[int, ...]:
    """Give a setting for the height and the width. A 1-D layer works on images of one row."""
    values = tuple(t.attr(attr, (default, default)))
    return (default, *values) if len(values) == 1 else values


def _window(t: Translation, rank: int) -> dict[str, Any]:
    is_last = t.attr("channels_last")
    if rank != 4 and (rank != 3 or is_last):
        raise UnsupportedError(
            f"its input has {rank} axes, and only rows and images are implemented"
        )
    if (x := t.tensors[t.inputs[0]]).shape is None:  # the rank tells a row from an image
        t.tensors[x.name] = replace(x, shape=(None,) * rank)
    pads = tuple(t.attr("pads", ()))
    pads = (0, pads[0], 0, pads[1]) if len(pads) == 2 else pads
    if (auto_pad := t.attr("auto_pad", "")) not in ("", "NOTSET", *AUTO_PADDINGS):
        raise Error(f"Its auto_pad has the unknown value {auto_pad[:40]!r}.")
    return {
        "stride": _pair(t, "strides", 1),
        "dilation": _pair(t, "dilations", 1),
        "padding": AUTO_PADDINGS.get(auto_pad, pads if any(pads) else "valid"),
        "layout": "NHWC" if is_last else "NCHW",
    }


def _conv_window(t: Translation, weights: int) -> dict[str, Any]:
    """Give a convolution's window, and tell its input how many channels it has."""
    attrs = _window(t, len(t.shape(weights)))
    window, stated = t.shape(weights)[2:], t.attr("kernel_shape")
    if stated and None not in window and tuple(stated) != window:
        raise Error(f"Its kernel_shape is {stated}, but its weights have a window of {window}.")
    shape, depth = t.shape(), t.shape(weights)[t.kind != "ConvTranspose"]
    groups = t.attr("group", 1)
    if depth and shape[1] is None:  # behind a computed slice or reshape, only the weights tell
        known = (shape[0], depth * groups, *shape[2:])
        t.tensors[t.inputs[0]] = replace(t.tensors[t.inputs[0]], shape=known)
    elif depth and shape[1] != depth * groups:
        raise Error(f"Its {groups} groups of {depth} do not make up its {shape[1]} channels.")
    return attrs


def _conv_op(t: Translation, weights: int) -> str:
    """A convolution in which each group is one channel is a depthwise one."""
    return "depthwise_conv2d" if t.attr("group", 1) > 1 and t.shape(weights)[1] == 1 else "conv2d"


def _conv(t: Translation) -> None:
    t.result(_conv_op(t, 1), *t.inputs, **_conv_window(t, 1))


def _transposed_conv(t: Translation) -> None:
    t.require("group", 1)
    t.require("output_shape", None)
    attrs = {**_conv_window(t, 1), "output_padding": _pair(t, "output_padding", 0)}
    if attrs["padding"] in ("same", "same_lower"):
        # Runtimes and ONNX's own rule disagree on the size once a window leaves gaps.
        window = (1, *t.sizes(slice(2, None), 1))[-2:]
        if any(attrs["output_padding"]) or any(np.less(window, attrs["stride"])):
            raise UnsupportedError(
                "its auto_pad is not implemented with output_padding or strides beyond the window"
            )
    t.result("transpose_conv2d", ABSENT, t.name(1), t.name(0), t.name(2), **attrs)


def _pool(t: Translation) -> None:
    attrs = _window(t, 2 + len(t.attr("kernel_shape")))
    attrs |= {"window": _pair(t, "kernel_shape", 1), "ceil": t.require("ceil_mode", 0, 1)}
    if attrs["padding"] in ("same", "same_lower") and attrs["dilation"] != (1, 1):
        t.caveat = "ONNX Runtime pads a pool as if it had no dilations, against ONNX's own rule"
    if t.kind == "AveragePool":
        attrs["counts_padding"] = t.attr("count_include_pad", 0)
    t.result("max_pool2d" if t.kind == "MaxPool" else "average_pool2d", t.inputs[0], **attrs)


def _global_pool(t: Translation) -> None:
    rank = len(t.shape())
    axes = t.constant(range(1, rank - 1) if t.attr("channels_last") else range(2, rank))
    t.result("mean" if "Average" in t.kind else "reduce_max", t.inputs[0], axes, keep_dims=True)


def _gemm(t: Translation) -> None:
    x, weights, bias = t.name(0), t.name(1), t.name(2)
    alpha, beta, dtype = t.attr("alpha", 1), t.attr("beta", 1), t.tensors[x].dtype
    transposed = not t.attr("transB", 0)
    if not t.attr("transA", 0) and (t.tensors[x].shape or (None, None))[1:] == (None,):
        # Behind a computed reshape, only the weights tell how long the rows are.
        rows = (t.tensors[x].shape or (None,))[0]
        t.tensors[x] = replace(t.tensors[x], shape=(rows, t.shape(1)[not transposed]))
    if len(t.shape(0)) != 2:
        raise UnsupportedError(f"its input has {len(t.shape(0))} axes, and only 2 are implemented")
    if dtype is not None and dtype.kind != "f":
        t.require("alpha", 1)
        t.require("beta", 1)
    if t.attr("transA", 0):
        x = t.step("transpose", x, t.constant([1, 0]))
    units = t.shape(1)[transposed]
    if alpha == 1 and (bias == ABSENT or (beta == 1 and t.shape(2) in ((units,), (1, units)))):
        return t.result("fully_connected", x, weights, bias, transposed=transposed)
    product = t.step("fully_connected", x, weights, transposed=transposed)
    if bias == ABSENT:
        return t.result("mul", product, t.constant(alpha, dtype))
    terms = (
        t.step("mul", name, t.constant(factor, dtype))
        for name, factor in ((product, alpha), (bias, beta))
    )
    return t.result("add", *terms)


def _matmul(t: Translation) -> None:
    """A vector takes part as a matrix of one row, or on the right, of one column."""
    factors, added = list(t.inputs), []
    for position, axis in enumerate((-2, -1)):
        if len(t.tensors[factors[position]].shape or ()) == 1:
            factors[position] = t.step("expand_dims", factors[position], t.constant([axis]))
            added.append(axis)
    op = "matmul" if t.kind == "MatMul" else "matmul_integer"
    if added:
        return t.result("squeeze", t.step(op, *factors), axes=added)
    return t.result(op, *factors)


def _group_norm(t: Translation) -> None:
    if t.opset < 21:
        raise UnsupportedError("its form with a scale for each group is not implemented")
    t.require("stash_type", 1)  # it then computes in float32
    t.result("group_norm", *t.inputs, groups=t.attr("num_groups"), epsilon=t.attr("epsilon", 1e-5))


def _batch_norm(t: Translation) -> None:
    t.require("training_mode", 0)
    t.require("spatial", 1)
    t.result("batch_norm", *t.inputs, axis=1, epsilon=t.attr("epsilon", 1e-5))


def _qlinear(t: Translation) -> None:
    """These have (codes, scale, zero point) twice, and then the output's scale and zero point."""
    is_conv = t.kind == "QLinearConv"
    first, second, output = t.params(1, -2), t.params(4, 0 if is_conv else -1), t.params(6, -1)
    if first.per_channel or output.per_channel:
        raise UnsupportedError("scales per row of its first input or output are not implemented")
    attrs = _conv_window(t, 3) if is_conv else {}
    op = _conv_op(t, 3) if is_conv else "matmul"
    t.output_codes(output)
    t.is_qlinear = True
    t.result(op, t.codes(0, first), t.codes(3, second), *t.inputs[8:], **attrs)


def _qonnx_quant(t: Translation) -> None:
    modes = {
        "ROUND": "half-even",
        "HALF_EVEN": "half-even",
        "FLOOR": "floor",
        "HALF_UP": "half-away",
    }
    (bits,) = integers(np.unique(t.value(3))[:1])
    if bits < 2 or np.any(t.value(3) != bits):
        raise UnsupportedError("only one whole bit width of 2 or more is implemented")
    t.result(
        "fake_quant_linear",
        *t.inputs[:3],
        bits=bits,
        signed=t.attr("signed", 1),
        narrow=t.attr("narrow", 0),
        rounding=modes[t.require("rounding_mode", *modes)],
    )


TRANSLATORS: dict[str, Translator] = {
    "Conv": _conv,
    "ConvInteger": lambda t: t.result("conv_integer", *t.inputs, **_conv_window(t, 1)),
    "ConvTranspose": _transposed_conv,
    "Einsum": lambda t: t.result("einsum", *t.inputs, equation=t.attr("equation")),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "DynamicQuantizeLinear": lambda t: t.add("dynamic_quantize", t.inputs, t.outputs, {}),
    "Quant": _qonnx_quant,
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _global_pool),
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matmul),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), _qlinear),
}
