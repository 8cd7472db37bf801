"""Comparisons, and the ops on their true and false."""

from functools import partial

import numpy as np

from qlab import (
    Array,
    Declined,
    Error,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Watch,
)
from qlab.quant import Clamp, Multiplier
from qlab_ops.shared.guards import (
    EIGHT_BIT,
    FLOATS,
    require_movable,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, rescaled
from qlab_ops.shared.signatures import TWO_INPUTS, always, type_of_input

_FRACTION_BITS = 8


def prepare_quantized(function: np.ufunc, site: Site, a: Operand, b: Operand) -> Plan:
    """Compare round(256 * s * (q - z)) of both sides. Matches LiteRT exactly.

    So values closer than 1/256 may count as equal, however fine their scales are.
    """
    require_type(a, "input", EIGHT_BIT)
    require_one_type(a, b)
    require_type(site.output, "output", ["bool"])
    params = {"a": scale_and_zero_point(a), "b": scale_and_zero_point(b)}
    multipliers = {name: Multiplier.from_real(scale) for name, (scale, _) in params.items()}

    def in_256ths(watch: Watch, name: str, codes: Array) -> Array:
        steps = centered(watch, name, codes, params[name][1]) << _FRACTION_BITS
        return rescaled(watch, steps, site.rounding.rescale, multipliers[name], name)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        answer = function(in_256ths(watch, "a", a), in_256ths(watch, "b", b))
        return watch(function.__name__, answer.astype(np.int64))

    return Plan.clamped(
        unclamped,
        Clamp(0, 1, 0, 1),
        site.output,
        multipliers=multipliers,
        batch_inputs=rows_of(site, a, b),
    )


def prepare_on_raw_values(function: np.ufunc, site: Site, *inputs: Operand) -> Plan:
    """Work on raw values. Matches LiteRT exactly."""
    require_one_type(*inputs)
    require_type(site.output, "output", ["bool"])
    if inputs[0].type_name == "object":
        raise Declined("its inputs are no numbers")
    return Plan(function, rows_of(site, *inputs))


def prepare_float_check(function: np.ufunc, site: Site, x: Operand) -> Plan:
    """Tell which floats are of a special kind, which no code is. Matches ONNX Runtime exactly."""
    require_type(x, "input", FLOATS)
    return prepare_on_raw_values(function, site, x)


def prepare_select(site: Site, condition: Operand, a: Operand, b: Operand) -> Plan:
    """Take raw values from a or from b. Matches LiteRT exactly."""
    require_type(condition, "condition", ["bool"])
    require_movable(site, a, b)
    if site.node.op == "select_v1" and condition.rank == 1 < a.rank:
        return Plan(lambda condition, a, b: np.where(condition, a.T, b.T).T)
    return Plan(np.where, rows_of(site, condition, a, b))


def _select_v1_shape(node: Node, condition: Operand, a: Operand, b: Operand) -> Shape:
    if a.shape != b.shape or condition.shape not in (a.shape, a.shape[:1], ()):
        raise Error(f"The shapes {condition.shape}, {a.shape} and {b.shape} do not match.")
    return a.shape


_COMPARISONS = {
    "less": (np.less, "<"),
    "less_equal": (np.less_equal, "<="),
    "greater": (np.greater, ">"),
    "greater_equal": (np.greater_equal, ">="),
    "equal": (np.equal, "=="),
    "not_equal": (np.not_equal, "!="),
}

OPS = (
    *(
        OpDef(op, f"Tells where a {sign} b.", TWO_INPUTS, types=always("bool"))
        for op, (_, sign) in _COMPARISONS.items()
    ),
    OpDef("logical_and", "Tells where both are true.", TWO_INPUTS, rounds=False),
    OpDef("logical_or", "Tells where either is true.", TWO_INPUTS, rounds=False),
    OpDef("logical_xor", "Tells where just one is true.", TWO_INPUTS, rounds=False),
    OpDef("is_nan", "Tells where x is NaN.", types=always("bool")),
    OpDef("is_inf", "Tells where x is inf or -inf.", types=always("bool")),
    OpDef("logical_not", "Tells where x is false.", rounds=False),
    OpDef(
        "select",
        "a where the condition holds, and b elsewhere.",
        (Input("condition", "index"), *TWO_INPUTS),
        types=type_of_input(1),
        keeps_quantization=True,
        rounds=False,
    ),
    OpDef(
        "select_v1",
        "The older `select`: nothing broadcasts, but a vector of conditions picks whole rows.",
        (Input("condition", "index"), *TWO_INPUTS),
        types=type_of_input(1),
        shapes=_select_v1_shape,
        keeps_quantization=True,
        rounds=False,
    ),
    OpDef(
        "switch",
        "TensorFlow's branch, which sends x to one of two outputs. It has a type rule only.",
        (Input("x"), Input("condition")),
        outputs=2,
        types=type_of_input(0),
        shapes=lambda node, x, condition: x.shape,
    ),
)
KERNELS = (
    *(
        Kernel(op, partial(prepare, function))
        for op, (function, _) in _COMPARISONS.items()
        for prepare in (prepare_quantized, prepare_on_raw_values)
    ),
    *(
        Kernel(f.__name__, partial(prepare_on_raw_values, f))
        for f in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
    ),
    Kernel("is_nan", partial(prepare_float_check, np.isnan)),
    Kernel("is_inf", partial(prepare_float_check, np.isinf)),
    Kernel("select", prepare_select),
    Kernel("select_v1", prepare_select),
)
