"""Running an op on float16: it computes in float32, and its results are rounded to float16.

Processors without float16 arithmetic do the same. A sum in float16 would overflow at 65,504, and
stop growing at 2,048 terms of equal size. Where one such op feeds the next, the float32 result is
passed on unrounded, as in ONNX Runtime. So a square that only a mean reads cannot overflow.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qlab.graph import Tensor
from qlab.records import Kernel, OpDef, Operand, Plan, Site
from qlab.support.frozen import Array


def needs_widening(definition: OpDef, inputs: Sequence[Tensor | None]) -> bool:
    """Tell whether a built-in op computes on float16. A plugin's kernel gets its inputs as is."""
    computes = definition.standard and definition.rounds and not definition.converts
    return computes and any(x and x.dtype == np.float16 for x in inputs)


def prepare_widened(kernel: Kernel, site: Site, *inputs: Operand | None) -> Plan:
    """Prepare a kernel for float32, and convert on the way in and on the way out."""
    wide_site = replace(site, outputs=tuple(map(_widened_operand, site.outputs)))
    plan = kernel.prepare(wide_site, *map(_widened_operand, inputs))

    def unrounded(*arrays: Array | None) -> tuple[Array, ...]:
        answer = plan.run(*map(_widened, arrays))
        return tuple(answer) if isinstance(answer, tuple | list) else (answer,)

    def run(*arrays: Array | None) -> tuple[Array, ...]:
        pairs = zip(unrounded(*arrays), site.outputs, strict=True)
        return tuple(np.asarray(y, due.dtype) for y, due in pairs)

    return replace(plan, run=run, in_float32=unrounded)


def unrounded_name(name: str) -> str:
    """Give the key under which a run holds a float16 tensor's values before their rounding."""
    return f"\0{name}"


def _widened(array: Array | None) -> Array | None:
    return array.astype(np.float32) if array is not None and array.dtype == np.float16 else array


def _widened_operand(operand: Any) -> Any:
    if operand is None or operand.dtype != np.float16:
        return operand
    return replace(operand, dtype=np.dtype(np.float32), data=_widened(operand.data))
