"""Ops that boil some axes of a tensor down to one value."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qlab import (
    Array,
    Attr,
    Declined,
    Error,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Watch,
)
from qlab.quant import Multiplier, wrap_int32
from qlab_ops.shared.guards import (
    CODES,
    leading_rows,
    output_clamp,
    require_one_type,
    require_type,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import requantized, rescaled
from qlab_ops.shared.signatures import (
    FIRST_TYPE,
    FLAG,
    checked_axis,
    steered_by,
    type_from_attr,
    type_name,
)


@dataclass(frozen=True)
class _Rows:
    """A tensor seen as one row of values for each element of the output."""

    axes: tuple[int, ...]
    shape: Shape  # of the output
    length: int

    @classmethod
    def of(cls, node: Node, x: Operand, axes: Operand) -> "_Rows":
        gone = sorted({checked_axis(axis, x.rank) for axis in axes.integers()} if x.rank else ())
        sizes = [1 if axis in gone else size for axis, size in enumerate(x.shape)]
        kept = [n for axis, n in enumerate(sizes) if axis not in gone or node.attrs["keep_dims"]]
        return cls(tuple(gone), tuple(kept), math.prod(x.shape[axis] for axis in gone))

    @property
    def batch_inputs(self) -> tuple[int, ...]:
        return (0,) if self.shape and 0 not in self.axes else ()

    def __call__(self, watch: Watch | None, x: Array) -> Array:
        leading = (len(x), *self.shape[1:]) if self.batch_inputs else self.shape
        # Rows that lie one after another are summed in one order, whatever the batch size.
        moved = np.asarray(np.moveaxis(x, self.axes, range(-len(self.axes), 0)), order="C")
        rows = moved.reshape(*leading, self.length)
        if watch and watch.index is not None:
            watch.note("input window", rows[watch.index])
        return rows


def _shape(node: Node, x: Operand, axes: Operand) -> Shape:
    return _Rows.of(node, x, axes).shape


def mean(rows: Array, axis: int) -> Any:
    """Give the mean. That of integers rounds toward zero, as in C."""
    return rows.sum(axis) / rows.shape[axis]


def length(rows: Array, axis: int) -> Any:
    """Give the root of the sum of squares."""
    return np.sqrt(np.square(rows, dtype=np.float64).sum(axis))


def prepare_on_raw_values(
    function: Callable[..., Any], site: Site, x: Operand, axes: Operand
) -> Plan:
    """Reduce raw values. Matches LiteRT: exactly, but for the rounding error of float sums."""
    op, dtype = site.node.op, site.output.dtype
    if not op.startswith("arg_"):
        require_one_type(x, site.output)
    if (
        op in ("mean", "reduce_sum", "reduce_prod", "reduce_l2")
        and x.type_name in CODES
        and x.quant
    ):
        raise Declined("its input is quantized")
    rows = _Rows.of(site.node, x, axes)
    if rows.length == 0 and op.endswith(("max", "min")):
        raise Error(f"There are no values to choose from in the shape {x.shape}.")

    def unclamped(watch: Watch | None, x: Array, axes: Array) -> Array:
        values = np.asarray(function(rows(watch, x), axis=-1)).astype(dtype)
        return watch(function.__name__, values) if watch else values

    if dtype.kind not in "iu":
        return Plan(partial(unclamped, None), rows.batch_inputs)
    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=rows.batch_inputs)


def prepare_integer_sum(site: Site, x: Operand, axes: Operand) -> Plan:
    """q_y = clamp(z_y + round(sum(q_x - z_x) * s_x / s_y)). Matches LiteRT exactly.

    For a mean of n values, the multiplier's mantissa is divided by n, rounding down.
    """
    require_type(x, "input", CODES)
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    rows, rule = _Rows.of(site.node, x, axes), site.rounding.rescale
    multiplier = rule.multiplier(s_x, over=s_y)
    if site.node.op == "mean" and rows.length and not rule.uses_fixed_point:
        multiplier = rule.multiplier(s_x, 1 / rows.length, over=s_y)
    elif site.node.op == "mean" and rows.length:
        mantissa, exponent = int(multiplier.mantissa), int(multiplier.exponent)
        spare = min(rows.length.bit_length() - 1, 32, 31 + exponent)  # keeps the mantissa's bits
        multiplier = Multiplier.from_fixed_point(
            (mantissa << spare) // rows.length, exponent - spare
        )

    def unclamped(watch: Watch, x: Array, axes: Array) -> Array:
        total = watch("their sum", rows(watch, x).sum(-1, dtype=np.int64))
        total = total - watch(f"{rows.length} times the zero point {z_x}", rows.length * z_x)
        return requantized(watch, watch("accumulator", wrap_int32(total)), rule, multiplier, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=rows.batch_inputs,
    )


def prepare_integer_product(site: Site, x: Operand, axes: Operand) -> Plan:
    """Multiply n values, rescaling by s_x / s_y^(1/n) after each. Matches LiteRT exactly."""
    require_type(x, "input", CODES)
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    rows, rule = _Rows.of(site.node, x, axes), site.rounding.wide_rescale
    if rows.length == 0:
        raise Declined("there are no values to multiply")
    multiplier = Multiplier.from_real(s_x / s_y ** (1 / rows.length))

    def unclamped(watch: Watch, x: Array, axes: Array) -> Array:
        product, *factors = np.moveaxis(rows(watch, x).astype(np.int64) - z_x, -1, 0)
        for factor in factors:
            product = wrap_int32(rescaled(Watch(), product * factor, rule, multiplier))
        return requantized(watch, watch("accumulator", product), rule, multiplier, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=rows.batch_inputs,
    )


def _top_k_shape(node: Node, x: Operand, k: Operand) -> Shape:
    if len(k.integers()) != 1:
        raise Error(f"Its k must be one number, but has the shape {k.shape}.")
    (count,) = k.integers()
    if not (x.shape and 0 <= count <= x.shape[-1]):
        raise Error(f"There are no {count} values along the last axis of the shape {x.shape}.")
    return (*x.shape[:-1], count)


def prepare_top_k(site: Site, x: Operand, k: Operand) -> Plan:
    """Sort raw values. Among equal ones the first wins. Matches LiteRT exactly."""
    require_one_type(x, site.output)

    def run(x: Array, _: Array) -> tuple[Array, Array]:
        backwards = np.argsort(x[..., ::-1], stable=True)[..., ::-1]
        places = (x.shape[-1] - 1 - backwards)[..., : site.output.shape[-1]]
        return np.take_along_axis(x, places, -1), places.astype(site.outputs[1].dtype)

    return Plan(run, leading_rows(x))


def _reduction(op: str, what: str, **traits: Any) -> OpDef:
    attrs = {"keep_dims": FLAG}
    return OpDef(
        op,
        f"{what} along some axes.",
        steered_by("axes"),
        attrs=attrs,
        types=FIRST_TYPE,
        shapes=_shape,
        **traits,
    )


def _position(op: str, what: str) -> OpDef:
    return OpDef(
        op,
        f"The position of the first {what} value.",
        steered_by("axis"),
        attrs={"to": Attr("int32", convert=type_name), "keep_dims": FLAG},
        types=type_from_attr,
        shapes=_shape,
        rounds=False,
    )


_PLAIN: tuple[tuple[OpDef, Callable[..., Any]], ...] = (
    (_reduction("mean", "The mean", keeps_quantization=True, rescales=True), mean),
    (_reduction("reduce_sum", "The sum"), np.sum),
    (_reduction("reduce_prod", "The product"), np.prod),
    (_reduction("reduce_l2", "The root of the sum of squares"), length),
    (_reduction("reduce_max", "The largest value", keeps_quantization=True, rounds=False), np.max),
    (_reduction("reduce_min", "The smallest value", keeps_quantization=True, rounds=False), np.min),
    (_reduction("reduce_all", "Whether all are true", rounds=False), np.all),
    (_reduction("reduce_any", "Whether any is true", rounds=False), np.any),
    (_position("arg_max", "largest"), np.argmax),
    (_position("arg_min", "smallest"), np.argmin),
)
OPS = (
    *(op for op, _ in _PLAIN),
    OpDef(
        "top_k",
        "The k largest values along the last axis, and their positions.",
        steered_by("k"),
        outputs=2,
        types=lambda node, inputs, outputs: [inputs[0], "int32"],
        shapes=_top_k_shape,
        keeps_quantization=True,
        rounds=False,
    ),
)
KERNELS = (
    Kernel("top_k", prepare_top_k),
    Kernel("mean", prepare_integer_sum),
    Kernel("reduce_sum", prepare_integer_sum),
    Kernel("reduce_prod", prepare_integer_product),
    *(Kernel(op.name, partial(prepare_on_raw_values, f)) for op, f in _PLAIN),
)
