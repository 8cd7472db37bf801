"""Ops on two tensors whose values stand for themselves: floats, or integers with no scale."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Declined, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab_ops.shared.guards import (
    CODES,
    activation_bounds,
    clamp_floats,
    output_clamp,
    require_one_type,
    rows_of,
)
from qlab_ops.shared.signatures import TWO_INPUTS


def prepare_on_raw_values(
    function: Callable[..., Any], site: Site, a: Operand, b: Operand, *, raw_codes: bool = False
) -> Plan:
    """y = activation(function(a, b)), on floats, or on integers that stand for themselves."""
    require_one_type(a, b, site.output)
    if a.dtype.kind not in "iuf":
        raise Declined(f"the inputs are {a.type_name}, not real numbers")
    # A runtime ignores parameters on wide integers, which hold sizes and indexes.
    if (
        not raw_codes
        and a.type_name in CODES
        and any(operand.quant for operand in (a, b, site.output))
    ):
        raise Declined("its tensors are quantized")
    bounds = activation_bounds(site.attrs.get("activation", "none"))
    if a.dtype.kind == "f":
        return Plan(lambda a, b: clamp_floats(function(a, b), bounds), rows_of(site, a, b))

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        return watch(f"{function.__name__} of the two", function(watch("a", a), watch("b", b)))

    clamp = output_clamp(site, on_raw_values=True)
    return Plan.clamped(unclamped, clamp, site.output, batch_inputs=rows_of(site, a, b))


def prepare_selection(function: np.ufunc, site: Site, a: Operand, b: Operand) -> Plan:
    """y = the larger, or the smaller, of a and b. Matches LiteRT exactly.

    Like LiteRT it compares raw codes, which is right only if all tensors share their parameters.
    """
    require_one_type(a, b, site.output)
    if a.dtype.kind not in "biuf":
        raise Declined(f"values of the type {a.type_name} have no order")
    if a.dtype.kind not in "iu":
        return Plan(function, rows_of(site, a, b))

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        return watch(function.__name__, function(watch("a", a), watch("b", b)))

    return Plan.clamped(
        unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, a, b)
    )


OPS = (
    OpDef("maximum", "The larger of a and b.", TWO_INPUTS, keeps_quantization=True, rounds=False),
    OpDef("minimum", "The smaller of a and b.", TWO_INPUTS, keeps_quantization=True, rounds=False),
    OpDef("pow", "a to the power of b.", TWO_INPUTS),
)
KERNELS = (
    Kernel("maximum", partial(prepare_selection, np.maximum)),
    Kernel("minimum", partial(prepare_selection, np.minimum)),
    Kernel("pow", partial(prepare_on_raw_values, np.power)),
)
