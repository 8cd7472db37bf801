"""Layers that stop at the int32 accumulator, and the quantizer that feeds them at run time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qlab import Array, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site, Watch
from qlab.quant import wrap_int32
from qlab_ops.layers.conv import conv_shape, sum_each_window
from qlab_ops.layers.matmul import MATMUL_ATTRS, matmul_shape, oriented
from qlab_ops.shared import multiply_adds
from qlab_ops.shared.guards import EIGHT_BIT, output_clamp, require_type
from qlab_ops.shared.signatures import always
from qlab_ops.shared.windows import WINDOW_ATTRS, Windows


def prepare_conv_integer(site: Site, x: Operand, weights: Operand, *zeros: Operand | None) -> Plan:
    """y = sum((q_x - z_x) * (q_w - z_w)) over each window. Matches ONNX Runtime exactly."""
    _check_zero_point(zeros[0], x)
    _check_zero_point(zeros[1], weights, weights.shape[:1])
    require_type(x, "input", EIGHT_BIT)
    require_type(weights, "weights' type", EIGHT_BIT)
    windows = Windows.within_limits(x, weights.shape[1:3], site.attrs)

    def unclamped(watch: Watch, q_x: Array, q_w: Array, z_x: Any, z_w: Any) -> Array:
        filters = less_zero_point(q_w, z_w if z_w is None else z_w.reshape(-1, 1, 1, 1))
        sums = sum_each_window(windows.of(less_zero_point(q_x, z_x)), filters)
        return watch("accumulator", wrap_int32(sums))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=(0,))


def prepare_matmul_integer(site: Site, a: Operand, b: Operand, *zeros: Operand | None) -> Plan:
    """y = (q_a - z_a) @ (q_b - z_b). Matches ONNX Runtime exactly."""
    _check_zero_point(zeros[0], a, (1,) * a.rank)
    _check_zero_point(zeros[1], b, b.shape[-1:], (*b.shape[:-2], 1, b.shape[-1]))
    require_type(a, "input", EIGHT_BIT)
    require_type(b, "weights' type", EIGHT_BIT)

    def unclamped(watch: Watch, q_a: Array, q_b: Array, z_a: Any, z_b: Any) -> Array:
        left, right = oriented(site.node, less_zero_point(q_a, z_a), less_zero_point(q_b, z_b))
        return watch("accumulator", wrap_int32(left @ right))

    has_samples_first = a.rank == site.output.rank and b.rank == 2 and not site.attrs["transpose_a"]
    batch_inputs = (0,) if has_samples_first else ()
    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=batch_inputs)


def less_zero_point(codes: Array, zero_point: Array | None, dtype: type = np.int64) -> Array:
    """Give codes - zero_point in a wide type. A zero point that is left out is 0."""
    return np.asarray(codes.astype(dtype) - (0 if zero_point is None else zero_point))


def _check_zero_point(zero_point: Operand | None, codes: Operand, *shapes: Shape) -> None:
    """Raise unless it has the type of its codes, and is one value or has one of the `shapes`."""
    if zero_point and (
        zero_point.dtype != codes.dtype or zero_point.shape not in ((), (1,), *shapes)
    ):
        raise Error(f"A zero point of {zero_point.describe()} does not fit {codes.describe()}.")


def prepare_dynamic_quantize(site: Site, x: Operand) -> Plan:
    """q = clamp(z + round(x / s)), with s = (max - min) / 255 and z = round(-min / s).

    The range is the tensor's own, widened to hold 0. Matches ONNX Runtime exactly.
    """
    require_type(x, "input", ["float32"])
    return Plan(dynamic_codes)


def dynamic_codes(x: Array) -> tuple[Any, ...]:
    """Give the uint8 codes of floats, and the scale and zero point that their range leads to."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    zero_point = np.rint(np.clip(-low / scale, 0, 255))
    codes = np.clip(np.rint(x / scale) + zero_point, 0, 255).astype(np.uint8)
    return codes, scale, np.uint8(zero_point)


def _conv_shape(node: Node, x: Operand, weights: Operand, *_: Operand | None) -> Shape:
    return conv_shape(node, x, weights, None)


def _matmul_shape(node: Node, a: Operand, b: Operand, *_: Operand | None) -> Shape:
    return matmul_shape(node, a, b)


def _inputs(channel_axis: int | Callable[[Mapping[str, Any]], int]) -> tuple[Input, ...]:
    zeros = (Input(f"{name}_zero_point", "index", optional=True) for name in ("x", "weights"))
    return Input("x"), Input("weights", "weights", channel_axis=channel_axis), *zeros


OPS = (
    OpDef(
        "conv_integer",
        "A convolution of raw codes, less their zero points, that gives the int32 sums.",
        _inputs(0),
        attrs={name: attr for name, attr in WINDOW_ATTRS.items() if name != "activation"},
        types=always("int32"),
        shapes=_conv_shape,
        multiply_adds=multiply_adds.of_conv,
        rounds=False,
    ),
    OpDef(
        "matmul_integer",
        "A matrix product of raw codes, less their zero points, that gives the int32 sums.",
        _inputs(lambda attrs: -2 if attrs["transpose_b"] else -1),
        attrs=MATMUL_ATTRS,
        types=always("int32"),
        shapes=_matmul_shape,
        multiply_adds=multiply_adds.of_matmul,
        rounds=False,
    ),
    OpDef(
        "dynamic_quantize",
        "Quantizes floats to uint8 with their own range, and gives the scale and zero point too.",
        outputs=3,
        types=lambda *_: ["uint8", "float32", "uint8"],
        shapes=lambda node, x: [x.shape, (), ()],
        rounds=False,
        quantizes_dynamically=True,
    ),
)
KERNELS = (
    Kernel("conv_integer", prepare_conv_integer),
    Kernel("matmul_integer", prepare_matmul_integer),
    Kernel("dynamic_quantize", prepare_dynamic_quantize),
)
