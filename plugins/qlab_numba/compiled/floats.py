"""The ops on float32 that take each value on its own.

Each step is the one that NumPy takes, in the same type and order, and LLVM may merge none of them.
So the results are equal to the last bit, and no integer that follows from them changes.
"""

import math
import operator
from collections.abc import Callable, Mapping

import numpy as np

from qlab_numba.compiler import (
    Buffer,
    Value,
    in_vectors,
    intrinsic,
    loop,
    maximum,
    minimum,
)
from qlab_numba.compiler.machine_code import processor
from qlab_numba.records import ERF_REACH, ERF_STEPS_PER_UNIT, Spread


def map_floats(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    formula: str,
    spreads: tuple[Spread, ...],
    sizes: tuple[Value, Value, Value],
    table: Buffer | None,
) -> None:
    """y[plane, row, column] = formula(the inputs at that place). A table is its last argument."""
    planes, rows, columns = sizes
    given = iter((x, second))
    sources = [spread.stored or next(given).view(spread.value_type) for spread in spreads]
    for sample in loop(samples):
        for plane in loop(planes):
            for row in loop(rows):
                lines = [
                    source[sample * s.sample_step + plane * s.plane_step + row * s.row_step :]
                    for source, s in zip(sources, spreads, strict=True)
                ]
                target = y.view(np.float32)[((sample * planes + plane) * rows + row) * columns :]
                for at, lanes in in_vectors(columns, processor().lanes):
                    values = [
                        line.load(at, lanes) if spread.has_columns else line[0].repeated(lanes)
                        for line, spread in zip(lines, spreads, strict=True)
                    ]
                    target[at] = _FORMULAS[formula](*values, *([table] if table else []))


def _from_table(x: Value, table: Buffer) -> Value:
    """Give erf or erfc: the nearest entry, and a Taylor series from there. NaN stays NaN."""
    x = minimum(ERF_REACH, maximum(-ERF_REACH, x)).to(np.float64)
    steps = intrinsic("llvm.rint.{}", maximum(x, -ERF_REACH) * ERF_STEPS_PER_UNIT)
    entry = steps.to(np.int32) + ERF_REACH * ERF_STEPS_PER_UNIT
    value, slope = table.gather_pairs(entry)
    x0 = steps * (1 / ERF_STEPS_PER_UNIT)
    d = x - x0
    series = d * (1 + d * (d * (x0 * x0 * (2 / 3) - 1 / 3) - x0))
    return (value + slope * series).to(np.float32)


_FORMULAS: Mapping[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "square": lambda x: x * x,
    "sqrt": lambda x: intrinsic("llvm.sqrt.{}", x),
    "cast": lambda x: x.to(np.float32),
    "erf": _from_table,
    "gelu": lambda x, erfc: 0.5 * x * _from_table(x * -math.sqrt(0.5), erfc),
}
