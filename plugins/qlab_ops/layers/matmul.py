"""The product of two stacks of matrices, both of which may be computed."""

import numpy as np

from qlab import Array, Declined, Error, Kernel, Node, OpDef, Operand, Plan, Shape, Site, Watch
from qlab.quant import wrap_int32
from qlab_ops.shared import multiply_adds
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
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG, TWO_INPUTS


def prepare_matmul(site: Site, a: Operand, b: Operand) -> Plan:
    """A matrix product on codes. Matches LiteRT, and ONNX Runtime's QLinearMatMul, exactly.

        accumulator = (q_a - z_a) @ (q_b - z_b)
        q_y = clamp(z_y + round(m * accumulator)),  where m = s_a * s_b / s_y

    b may have a scale for each column. The accumulator is an int32, or an int64 for int16 codes.
    """
    require_type(a, "input", CODES)
    require_type(b, "second input", CODES)
    require_type(site.output, "output", CODES)
    columns = b.rank - 1 - site.attrs["transpose_b"]
    if b.quant is None or (b.quant.axis is not None and b.quant.axis % b.rank != columns):
        raise Declined(f"{b.name!r} needs one scale, or one for each column of the product")
    s_a, z_a = scale_and_zero_point(a)
    s_b, z_b = b.quant.scales(), b.quant.zero_points(b.rank)
    s_y, z_y = scale_and_zero_point(site.output)
    is_wide = a.type_name == "int16"
    rule = site.rounding.wide_rescale if is_wide else site.rounding.rescale
    m = rule.multiplier(s_a, s_b, over=s_y)

    def unclamped(watch: Watch, q_a: Array, q_b: Array) -> Array:
        left, right = oriented(site.node, q_a.astype(np.int64) - z_a, q_b.astype(np.int64) - z_b)
        if watch.index is not None:
            _show_lines(watch, site, oriented(site.node, q_a, q_b), (left, right))
        sums = left @ right
        accumulator = watch("accumulator", sums if is_wide else wrap_int32(sums))
        return requantized(watch, accumulator, rule, m, z_y)

    clamp, batch_inputs = output_clamp(site), _batch_inputs(site, a, b)
    return Plan.clamped(
        unclamped, clamp, site.output, multipliers={"output": m}, batch_inputs=batch_inputs
    )


def _show_lines(
    watch: Watch, site: Site, codes: tuple[Array, Array], centered: tuple[Array, Array]
) -> None:
    """Record the row of a and the column of b that make up the watched output."""
    assert watch.index is not None
    *matrix, row, column = watch.index
    lines = {"a's row": np.s_[..., row, :], "b's column": np.s_[..., column]}
    for (name, at), *both in zip(lines.items(), codes, centered, strict=True):
        for label, values in zip((name, f"{name} minus its zero point"), both, strict=True):
            line = np.broadcast_to(values[at], (*site.output.shape[:-2], values[at].shape[-1]))
            watch.note(label, line[*matrix].astype(np.int64))


def prepare_float(site: Site, a: Operand, b: Operand) -> Plan:
    """y = a @ b. Matches LiteRT to rounding error."""
    require_type(a, "input", FLOATS)
    require_one_type(a, b, site.output)

    def run(a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(*map(np.ascontiguousarray, oriented(site.node, a, b))))

    return Plan(run, _batch_inputs(site, a, b))


def oriented(node: Node, a: Array, b: Array) -> tuple[Array, Array]:
    """Give a and b, each transposed if the node's attributes say so."""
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


MATMUL_ATTRS = {"transpose_a": FLAG, "transpose_b": FLAG}

OPS = (
    OpDef(
        "matmul",
        "Multiplies matrices on the last two axes, and broadcasts the others.",
        TWO_INPUTS,
        attrs=MATMUL_ATTRS,
        types=FIRST_TYPE,
        shapes=matmul_shape,
        multiply_adds=multiply_adds.of_matmul,
    ),
)
KERNELS = (Kernel("matmul", prepare_matmul), Kernel("matmul", prepare_float))
