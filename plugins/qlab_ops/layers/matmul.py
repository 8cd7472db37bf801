"""The product of two stacks of matrices, both of which may be computed."""

import numpy as np

from qlab import Array, Declined, Error, Kernel, Node, OpDef, Operand, Plan, Shape, Site, Watch
from qlab.quant import wrap_int32
from qlab_ops.elementwise.binary import TWO_INPUTS
from qlab_ops.shared.guards import (
    CODES,
    FLOATS,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import requantized
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG


def oriented(node: Node, a: Array, b: Array) -> tuple[Array, Array]:
    """Transpose the two as the node says."""
    return (a.mT if node.attrs["transpose_a"] else a), (b.mT if node.attrs["transpose_b"] else b)


def matmul_shape(node: Node, a: Operand, b: Operand) -> Shape:
    """The shape rule of a matrix product."""
    try:
        left, right = (
            x.shape for x in oriented(node, *(np.broadcast_to(0, x.shape) for x in (a, b)))
        )
        if left[-1] == right[-2]:
            return (*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])
    except (ValueError, IndexError):
        pass
    raise Error(f"Matrices of the shapes {a.shape} and {b.shape} cannot be multiplied.")


def _batch_inputs(site: Site, a: Operand, b: Operand) -> tuple[int, ...]:
    return rows_of(site, a, b) if site.output.rank > 2 else ()


def prepare_float(site: Site, a: Operand, b: Operand) -> Plan:
    """y = a @ b. Matches LiteRT to rounding error."""
    require_type(a, "input", FLOATS)
    require_one_type(a, b, site.output)

    def run(a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(*map(np.ascontiguousarray, oriented(site.node, a, b))))

    return Plan(run, _batch_inputs(site, a, b))


def prepare_integer(site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((q_a - z_a) @ (q_b - z_b) * s_a * s_b / s_y)).

    Matches LiteRT exactly.
    """
    require_type(a, "input", CODES)
    require_type(b, "second input", CODES)
    require_type(site.output, "output", CODES)
    (a_scale, a_zero), (y_scale, y_zero) = map(scale_and_zero_point, (a, site.output))
    columns = b.rank - 1 - site.attrs["transpose_b"]
    if b.quant is None or (b.quant.axis is not None and b.quant.axis % b.rank != columns):
        raise Declined(f"{b.name!r} needs one scale, or one for each column of the product")
    b_scale, b_zero = b.quant.scales(), b.quant.zero_points(b.rank)
    wide = a.type_name == "int16"
    rule = site.rounding.wide_rescale if wide else site.rounding.rescale
    multiplier = rule.multiplier(a_scale, b_scale, over=y_scale)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        # float64 holds these sums exactly, and NumPy multiplies it far faster than integers.
        left, right = oriented(site.node, a.astype(float) - a_zero, b.astype(float) - b_zero)
        if watch.index is not None:
            *stack, row, column = watch.index
            raw = oriented(site.node, a, b)
            lines = {
                "a's row": (raw[0], left, np.s_[..., row, :]),
                "b's column": (raw[1], right, np.s_[..., column]),
            }
            for name, (codes, steps, at) in lines.items():
                for label, values in (
                    (name, codes[at]),
                    (f"{name} minus its zero point", steps[at]),
                ):
                    line = np.broadcast_to(values, (*site.output.shape[:-2], values.shape[-1]))
                    watch.note(label, line[*stack].astype(np.int64))
        sums = (left @ right).astype(np.int64)
        return requantized(
            watch,
            watch("accumulator", sums if wide else wrap_int32(sums)),
            rule,
            multiplier,
            y_zero,
        )

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=_batch_inputs(site, a, b),
    )


MATMUL_ATTRS = {"transpose_a": FLAG, "transpose_b": FLAG}

OPS = (
    OpDef(
        "matmul",
        "Multiplies matrices on the last two axes, and broadcasts the others.",
        TWO_INPUTS,
        attrs=MATMUL_ATTRS,
        types=FIRST_TYPE,
        shapes=matmul_shape,
    ),
)
KERNELS = (Kernel("matmul", prepare_integer), Kernel("matmul", prepare_float))
