"""Codes in, codes out, and floats between: what an op between a dequantize and a quantize means."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qlab import (
    Array,
    Declined,
    Kernel,
    Method,
    Operand,
    Plan,
    QuantParams,
    Site,
    Tensor,
    Watch,
    cut_out,
    plan,
)
from qlab.quant import bias_params, dequantize, unclamped_codes
from qlab_ops.runtimes.qlinear import is_fused, multiply_add
from qlab_ops.shared.guards import output_clamp, rows_of, scale_and_zero_point

# The positions of a layer's input, weights and bias.
_LAYERS = {
    **dict.fromkeys(("conv2d", "depthwise_conv2d", "fully_connected"), (0, 1, 2)),
    "transpose_conv2d": (2, 1, 3),
}
_BY_THEIR_FLOAT_KERNELS = (
    f"{' '.join(_LAYERS)} matmul add sub mul average_pool2d max_pool2d mean reduce_sum concat "
    "resize_nearest resize_bilinear softmax tanh leaky_relu prelu relu relu6 hard_swish "
    "hard_sigmoid elu gelu mish softplus"
)
OPS_VIA_FLOAT = f"{_BY_THEIR_FLOAT_KERNELS} logistic quantize"
# These neither sum many values nor take exponentials, so float32 has only one answer for them.
_EXACT_IN_FLOAT = "add sub mul max_pool2d concat resize_nearest leaky_relu prelu relu relu6"
_FLOAT_ERROR = (
    "the runtime has no integer kernel for an op and computes it in float, where its own float "
    "error can tip a near tie by one code"
)

# ONNX Runtime takes the logistic to be 1/2 + x * P(x^2) / Q(x^2), a fit that comes from Eigen.
_LOGISTIC_P = (4.37031e-11, 1.1562732e-07, 6.085749e-05, 0.008513771, 0.24828795)
_LOGISTIC_Q = (6.1024737e-13, 5.7610214e-09, 6.291068e-06, 0.0017019882, 0.11681765, 0.9931519)
_LOGISTIC_REACH = 18  # the fit holds up to here, where the curve is flat in float32


def prepare_via_float(site: Site, *inputs: Operand | None) -> Plan:
    """q_y = clamp(z_y + round(op(s_x * (q_x - z_x)) / s_y)), in float32.

    Matches ONNX Runtime exactly where the float op does, as in QLinearConcat and QLinearLeakyRelu.
    An op that sums or takes exponentials has float error, which can tip a near tie by one code.
    """
    _require_via_float(site, inputs)
    node, scales = site.node, _parameters(site, inputs)
    if "activation" in node.attrs:  # it is left to the clamp
        node = node.with_attrs(activation="none")
    floats = {
        x.name: Tensor(x.name, np.dtype(np.float32), x.shape) if params else x
        for x, params in zip((*inputs, site.output), (*scales, site.output.quant), strict=True)
        if x
    }
    inner = plan(cut_out(node, floats), 0)
    return replace(
        _between_codes(site, scales, inner.run),
        batch_inputs=inner.batch_inputs,
        difference=None if node.op in _EXACT_IN_FLOAT.split() else _FLOAT_ERROR,
    )


def prepare_requantize(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(s_x * (q_x - z_x) / s_y)). Matches ONNX Runtime exactly."""
    _require_via_float(site, (x,))
    return _on_each_code(site, x, lambda reals: reals)


def prepare_logistic(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(logistic(s_x * (q_x - z_x)) / s_y)), with a fitted logistic.

    Matches ONNX Runtime's QLinearSigmoid exactly, and its Sigmoid between codes too.
    """
    _require_via_float(site, (x,))
    return _on_each_code(site, x, _fitted_logistic)


def _fitted_logistic(x: Array) -> Array:
    x = np.clip(x, -_LOGISTIC_REACH, _LOGISTIC_REACH)
    above, below = (_polynomial(each, x * x) for each in (_LOGISTIC_P, _LOGISTIC_Q))
    return np.asarray(np.maximum(x * above / below + np.float32(0.5), 0))


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    total = np.zeros_like(x)
    for coefficient in coefficients:
        total = multiply_add(total, x, np.float32(coefficient))
    return total


def _require_via_float(site: Site, inputs: tuple[Operand | None, ...]) -> None:
    if is_fused(site, *inputs):
        raise Declined("the runtime has an integer op for it")
    if not (site.output.is_quantized and any(x and x.is_quantized for x in inputs)):
        raise Declined("it does not go from codes to codes")


def _parameters(site: Site, inputs: tuple[Operand | None, ...]) -> list[QuantParams | None]:
    """Give each input's parameters. As in the integer kernels, a bias has the scale s_x * s_w."""
    found = [x.quant if x and x.is_quantized else None for x in inputs]
    if site.node.op in _LAYERS:
        x_at, weights_at, bias_at = _LAYERS[site.node.op]
        x, weights, bias = found[x_at], found[weights_at], inputs[bias_at]
        if x and weights and bias and bias.dtype.kind == "i":
            found[bias_at] = bias_params(x, weights, axis=bias.rank - 1)
    return found


def _on_each_code(site: Site, x: Operand, function: Callable[[Array], Array]) -> Plan:
    scales = [QuantParams(*scale_and_zero_point(x))]
    return replace(_between_codes(site, scales, function), batch_inputs=rows_of(site, x))


def _between_codes(
    site: Site, scales: Sequence[QuantParams | None], function: Callable[..., Array]
) -> Plan:
    op, output = site.node.op, site.output.quant
    assert output

    def unclamped(watch: Watch, *arrays: Array | None) -> Array:
        reals = [
            dequantize(array, params) if params and array is not None else array
            for array, params in zip(arrays, scales, strict=True)
        ]
        result = watch(f"{op} of the inputs' real values, in float32", function(*reals))
        codes = unclamped_codes(result, output, site.rounding.mode)
        return watch("over the output's scale, rounded, plus its zero point", codes)

    clamp = output_clamp(site, op if op.startswith("relu") else None)
    return Plan.clamped(unclamped, clamp, site.output)


_METHODS = (Method.VIA_FLOAT, Method.QLINEAR)

OPS = ()
KERNELS = (
    *(Kernel(op, prepare_via_float, methods=_METHODS) for op in _BY_THEIR_FLOAT_KERNELS.split()),
    Kernel("logistic", prepare_logistic, methods=_METHODS),
    Kernel("quantize", prepare_requantize, methods=_METHODS),
)
