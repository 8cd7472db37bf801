"""Looking the results of an element-wise op up. One 8-bit input has 256, and two have 65,536."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from qlab import Array, Declined, Operand, Plan, Site


def prepare_by_table(plain: Callable[..., Plan], site: Site, *inputs: Operand) -> Plan:
    """Let the plain kernel fill a table, once a run has enough values to repay that."""
    if any(each.dtype.itemsize != 1 or each.bits for each in inputs):
        raise Declined("only 8-bit codes are looked up in a table")
    plan, entries = plain(site, *inputs), 256 ** len(inputs)

    @cache
    def table() -> Array:
        all_bytes = np.indices([256] * len(inputs), np.uint8).reshape(len(inputs), -1)
        all_codes = (each.view(x.dtype) for each, x in zip(all_bytes, inputs, strict=True))
        return np.asarray(plan.run(*all_codes))

    def run(*arrays: Array) -> Array:
        if 8 * max(array.size for array in arrays) < entries:
            return np.asarray(plan.run(*arrays))
        first, *second = (array.view(np.uint8) for array in arrays)
        return table().take((first.astype(np.uint16) << 8) | second[0] if second else first)

    return replace(plan, run=run, footprint=12)
