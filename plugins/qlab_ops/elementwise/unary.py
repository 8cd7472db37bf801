"""Functions of one value. With only 256 codes, an 8-bit kernel is a table of all answers."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Attr, Declined, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab.quant import round_to_whole
from qlab_ops.elementwise.error_function import erf, erfc
from qlab_ops.shared.guards import (
    CODES,
    EIGHT_BIT,
    FLOATS,
    output_clamp,
    require_no_codes,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.int16_tables import look_up, make_table
from qlab_ops.shared.requantize import centered, requantized, rounded, shifted
from qlab_ops.shared.signatures import FLAG, real_number

Function = Callable[..., Any]
"""(floats, **attrs) -> floats of the same type."""


def via_float64(function: Function) -> Function:
    """Compute in float64 and round once. NumPy's float32 routines differ between processors."""
    return lambda x: np.asarray(function(np.asarray(x, np.float64)), x.dtype)


exp, _log, tanh = via_float64(np.exp), via_float64(np.log), via_float64(np.tanh)
_softplus = via_float64(partial(np.logaddexp, 0))


def logistic(x: Array) -> Any:
    """Give 1 / (1 + exp(-x))."""
    return 1 / (1 + exp(-x))


def _gelu(x: Array, *, approximate: bool) -> Any:
    if approximate:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


def _elu(x: Array, *, alpha: float) -> Any:
    return np.where(x < 0, alpha * via_float64(np.expm1)(x), x)


def _hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def prepare_float(function: Function, site: Site, x: Operand) -> Plan:
    """y = function(x). Matches LiteRT to rounding error."""
    require_type(x, "input", FLOATS)
    require_one_type(x, site.output)
    return Plan(partial(function, **site.attrs), rows_of(site, x))


def prepare_raw(function: Function, site: Site, x: Operand) -> Plan:
    """y = function(x) on raw integers, whatever their parameters. Matches LiteRT exactly."""
    if x.dtype.kind not in "iu":
        raise Declined(f"the input is {x.type_name}, not integers")
    require_one_type(x, site.output)

    def unclamped(watch: Watch, x: Array) -> Array:
        return watch(f"{site.node.op} of that, in {x.dtype}", function(watch("input", x)))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, x))


def prepare_raw_sign(site: Site, x: Operand) -> Plan:
    """y = sign(x) on integers that stand for themselves. Matches ONNX Runtime exactly."""
    require_no_codes(x, site.output)
    return prepare_raw(np.sign, site, x)


def prepare_table(function: Function, site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(function(s_x * (q_x - z_x)) * (1 / s_y))), in float32.

    Matches LiteRT exactly. Where the function has no value, the result is the lowest code.
    """
    require_type(x, "input", EIGHT_BIT)
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    lowest = int(np.iinfo(x.dtype).min)
    with np.errstate(all="ignore"):
        reals = np.float32(s_x) * (np.arange(256, dtype=np.float32) + (lowest - z_x))
        values = function(reals, **site.attrs)
        steps = np.where(np.isnan(values), -np.inf, values * (1 / np.float32(s_y)))

    def unclamped(watch: Watch, x: Array) -> Array:
        entry = watch("input", x).astype(np.int64) - lowest
        if watch.index is not None:
            watch("its real value", reals[entry])
            watch(f"{site.node.op} of that", values[entry])
        return shifted(watch, rounded(watch, "over the output's scale", steps[entry], site), z_y)

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, x))


def prepare_interpolation(function: Function, site: Site, x: Operand) -> Plan:
    """The function on int16, interpolated in a table of 513 samples. Matches LiteRT exactly."""
    require_type(x, "input", ["int16"])
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    if z_y:
        raise Declined(f"the zero point of an int16 output must be 0, not {z_y}")

    with np.errstate(over="ignore"):
        lowest, highest = np.float32(s_y) * np.array([-32768, 32767], np.float32)
    undefined = highest if site.node.op == "rsqrt" else lowest

    def bounded(reals: Array) -> Array:
        values = function(reals, **site.attrs)
        return np.asarray(np.nan_to_num(values, nan=undefined, neginf=lowest, posinf=highest))

    with np.errstate(all="ignore"):
        table = make_table(bounded, s_x, z_x, s_y)

    def unclamped(watch: Watch, x: Array) -> Array:
        return watch("interpolated in the table", look_up(table, watch("input", x)))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, x))


def prepare_integer_abs(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(|q_x - z_x| * s_x / s_y)). Matches LiteRT exactly."""
    require_type(x, "input", CODES)
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    rule = site.rounding.rescale
    multiplier = rule.multiplier(s_x, over=s_y)

    def unclamped(watch: Watch, x: Array) -> Array:
        size = watch("accumulator", np.abs(centered(watch, "input", x, z_x)))
        return requantized(watch, size, rule, multiplier, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=rows_of(site, x),
    )


_FUNCTIONS: Mapping[str, tuple[Function, str]] = {
    "abs": (np.abs, "|x|."),
    "neg": (np.negative, "-x."),
    "signum": (np.sign, "-1, 0 or 1, as x is below 0, at it or above it."),
    "square": (np.square, "x * x."),
    "floor": (np.floor, "Rounds down."),
    "ceil": (np.ceil, "Rounds up."),
    "round": (partial(round_to_whole, mode="half-even"), "Rounds to the nearest, ties to even."),
    "sqrt": (np.sqrt, "The square root."),
    "rsqrt": (lambda x: 1 / np.sqrt(x), "1 / sqrt(x)."),
    "exp": (exp, "e to the power of x."),
    "log": (_log, "The natural logarithm."),
    "expm1": (via_float64(np.expm1), "exp(x) - 1, with all its digits near 0."),
    "log1p": (via_float64(np.log1p), "log(1 + x), with all its digits near 0."),
    "sin": (via_float64(np.sin), "The sine."),
    "cos": (via_float64(np.cos), "The cosine."),
    "logistic": (logistic, "1 / (1 + exp(-x)), the sigmoid."),
    "tanh": (tanh, "The hyperbolic tangent."),
    "erf": (erf, "The error function."),
    "softplus": (_softplus, "log(1 + exp(x))."),
    "mish": (lambda x: x * tanh(_softplus(x)), "x * tanh(softplus(x))."),
    "elu": (_elu, "x, or alpha * (exp(x) - 1) below 0."),
    "hard_sigmoid": (_hard_sigmoid, "alpha * x + beta, clamped to [0, 1]."),
    "gelu": (_gelu, "x times the share of a standard normal distribution that lies below x."),
    "hard_swish": (lambda x: x * np.clip(x + 3, 0, 6) / 6, "x * relu6(x + 3) / 6."),
}
_ATTRS: Mapping[str, Mapping[str, Attr]] = {
    "elu": {"alpha": real_number(1)},
    "gelu": {"approximate": FLAG},
    "hard_sigmoid": {"alpha": real_number(0.2), "beta": real_number(0.5)},
}
_OWN_8_BIT_RULE = ("abs", "hard_swish", "rsqrt", "sqrt")

_OWN_16_BIT_RULE = ("logistic", "tanh")
_FIXED_RANGES = {"logistic": (0, 255 / 256), "tanh": (-1, 127 / 128)}


def _kernels(prepare: Callable[..., Plan], but: tuple[str, ...] = ()) -> list[Kernel]:
    """Give one way of computing to all functions, but for those with a kernel in another file."""
    functions = {op: function for op, (function, _) in _FUNCTIONS.items() if op not in but}
    return [Kernel(op, partial(prepare, function)) for op, function in functions.items()]


OPS = tuple(
    OpDef(op, text, attrs=_ATTRS.get(op, {}), fixed_range=_FIXED_RANGES.get(op))
    for op, (_, text) in _FUNCTIONS.items()
)
KERNELS = (
    Kernel("abs", prepare_integer_abs),
    Kernel("abs", partial(prepare_raw, np.abs)),
    Kernel("neg", partial(prepare_raw, np.negative)),
    Kernel("signum", prepare_raw_sign),
    *_kernels(prepare_table, but=_OWN_8_BIT_RULE),
    *_kernels(prepare_interpolation, but=_OWN_16_BIT_RULE),
    *_kernels(prepare_float),
)
