"""Ops from which a model builds its masks and numbers its tokens."""

import numpy as np

from qlab import Array, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab_ops.shared.guards import RAW_NUMBERS, require_no_codes, require_one_type, require_type
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG, always, checked_axis, steered_by


def prepare_running_sum(site: Site, x: Operand, axis: Operand) -> Plan:
    """y[i] = x[0] + ... + x[i] along an axis, summed in that order. Matches ONNX Runtime exactly.

    If `exclusive`, x[i] itself is left out. With `reverse`, the sums start at the other end.
    """
    require_type(x, "input", RAW_NUMBERS)
    require_one_type(x, site.output)
    require_no_codes(x, site.output)
    along, step = _one_axis(x, axis), -1 if site.attrs["reverse"] else 1

    def run(x: Array, _: Array) -> Array:
        terms = np.moveaxis(x, along, 0)[::step]
        sums = np.cumsum(terms, axis=0, dtype=x.dtype)
        if site.attrs["exclusive"]:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[::step], 0, along)

    return Plan(run, (0,) if along else ())


def _one_axis(x: Operand, axis: Operand) -> int:
    if len(axis.integers()) != 1:
        raise Error(f"Its axis must be one number, but has the shape {axis.shape}.")
    return checked_axis(axis.integers()[0], x.rank)


def _running_sum_shape(node: Node, x: Operand, axis: Operand) -> Shape:
    _one_axis(x, axis)
    return x.shape


def prepare_triangle(site: Site, x: Operand, diagonal: Operand) -> Plan:
    """y[i, j] = x[i, j] where j - i <= diagonal, and 0 elsewhere. If `upper`, that is >=.

    Matches ONNX Runtime exactly.
    """
    require_one_type(x, site.output)
    require_no_codes(x, site.output)
    require_type(diagonal, "diagonal", ("int32", "int64"))
    is_kept = np.greater_equal if site.attrs["upper"] else np.less_equal

    def run(x: Array, diagonal: Array) -> Array:
        offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
        return np.where(is_kept(offsets, diagonal.item()), x, np.zeros((), x.dtype))

    return Plan(run, (0,) if x.rank > 2 else ())


def _triangle_shape(node: Node, x: Operand, diagonal: Operand) -> Shape:
    if x.rank < 2 or diagonal.shape not in ((), (1,)):
        raise Error(f"It takes matrices and one number, not {x.shape} and {diagonal.shape}.")
    return x.shape


def prepare_nonzero(site: Site, x: Operand) -> Plan:
    """y[axis, n] = the coordinate of the n-th value that is not 0. Matches ONNX Runtime exactly."""
    require_no_codes(x)
    return Plan(lambda x: np.array(np.nonzero(np.atleast_1d(x)), np.int64))


OPS = (
    OpDef(
        "running_sum",
        "The running sum along an axis.",
        steered_by("axis"),
        attrs={"exclusive": FLAG, "reverse": FLAG},
        types=FIRST_TYPE,
        shapes=_running_sum_shape,
    ),
    OpDef(
        "triangle",
        "Keeps each matrix up to a diagonal, or if `upper`, from it on. The rest becomes 0.",
        (Input("x"), Input("diagonal", "index")),
        attrs={"upper": FLAG},
        types=FIRST_TYPE,
        shapes=_triangle_shape,
    ),
    OpDef(
        "nonzero",
        "The coordinates of all values that are not 0, with a row for each axis.",
        types=always("int64"),
        shapes=None,
        shapes_from_data=True,
    ),
)
KERNELS = (
    Kernel("running_sum", prepare_running_sum),
    Kernel("triangle", prepare_triangle),
    Kernel("nonzero", prepare_nonzero),
)
