"""Element-wise ops on float32, with NumPy's results to the last bit.

NumPy is quick at most of them. Compiled, they can join the stretch of the integer layers around
them, as in a quantized transformer.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import groupby

import numpy as np

from qlab import Array, Declined, Operand, Plan, Shape, Site
from qlab_numba.guards import is_constant, require_type
from qlab_numba.loading import compiled_code
from qlab_numba.plans import joinable
from qlab_numba.records import ERF_REACH, ERF_STEPS_PER_UNIT, Spread
from qlab_numba.routines import Routine, Stored

_AXES = 3  # of the compiled loop: planes, rows and columns


def prepare_floats(site: Site, *inputs: Operand) -> Plan:
    """y = a + b, a - b, a * b, a / b or sqrt(x)."""
    if site.attrs.get("activation", "none") != "none":
        raise Declined("no compiled kernel on floats has an activation")
    return _plan(site, site.node.op, inputs)


def prepare_square(site: Site, x: Operand, exponent: Operand) -> Plan:
    """y = x^2, which NumPy too takes as x * x."""
    require_type(exponent, "exponent", ["float32"])
    if not (is_constant(exponent) and exponent.shape == () and exponent.values == 2):
        raise Declined("the only compiled power is the square")
    return _plan(site, "square", [x])


def prepare_cast(site: Site, x: Operand) -> Plan:
    """y = the float32 nearest to an int32."""
    return _plan(site, "cast", [x], "int32")


def prepare_erf(site: Site, x: Operand) -> Plan:
    """y = erf(x), or for a GELU x / 2 * erfc(-x / sqrt(2))."""
    if site.attrs.get("approximate"):
        raise Declined("the GELU by tanh is not compiled")
    return _plan(site, site.node.op, [x])


@cache
def _table_for(formula: str) -> Array | None:
    """Give the value and the slope of erf or erfc at each entry, as the NumPy kernel has them."""
    if formula not in ("erf", "gelu"):
        return None
    function, sign = (math.erf, 1) if formula == "erf" else (math.erfc, -1)
    last = ERF_REACH * ERF_STEPS_PER_UNIT
    x0 = np.arange(-last, last + 1) / ERF_STEPS_PER_UNIT
    slopes = sign * 2 / math.sqrt(math.pi) * np.exp(-x0 * x0)
    return np.column_stack([list(map(function, x0.tolist())), slopes])


def _plan(site: Site, formula: str, inputs: Sequence[Operand], input_type: str = "float32") -> Plan:
    output = site.output
    for operand in inputs:
        require_type(operand, "input", [input_type])
    require_type(output, "output", ["float32"])
    read = [at for at, operand in enumerate(inputs) if not is_constant(operand)]
    if not read:
        raise Declined("it reads only constants, and so runs just once")
    sizes, shapes = _in_three_axes(output.shape, inputs)
    code = compiled_code()
    bound = code.bind(
        code.map_floats,
        formula=formula,
        spreads=tuple(map(_spread, inputs, shapes)),
        sizes=sizes,
        table=_table_for(formula),
    )
    routine = Routine(bound, tuple(Stored.of(inputs[at]) for at in read), Stored.of(output))
    rows = (at for at, x in enumerate(inputs) if x.rank == output.rank > 0)
    batch_inputs = tuple(at for at in rows if at in read and inputs[at].shape[0] == output.shape[0])
    return Plan(joinable(routine, read), batch_inputs, footprint=output.dtype.itemsize)


def _in_three_axes(shape: Shape, inputs: Sequence[Operand]) -> tuple[Shape, list[Shape]]:
    """Merge neighbouring axes along which the same inputs are repeated. Give the new shapes."""
    padded = [(1,) * (len(shape) - x.rank) + x.shape for x in inputs]
    axes = [sizes for sizes in zip(shape, *padded, strict=True) if sizes[0] > 1]
    runs = groupby(axes, lambda sizes: [size > 1 for size in sizes])
    merged = [tuple(map(math.prod, zip(*run, strict=True))) for _, run in runs]
    if len(merged) > _AXES:
        raise Declined("its inputs are broadcast along too many separate axes")
    filling = [(1,) * (1 + len(inputs))] * (_AXES - len(merged))
    sizes, *shapes = zip(*filling, *merged, strict=True)
    return sizes, shapes


def _spread(operand: Operand, shape: Shape) -> Spread:
    planes, rows, columns = shape
    stored = np.ravel(operand.values) if is_constant(operand) else None
    return Spread(
        stored,
        operand.dtype,
        sample_step=planes * rows * columns if stored is None else 0,
        plane_step=rows * columns if planes > 1 else 0,
        row_step=columns if rows > 1 else 0,
        has_columns=columns > 1,
    )
