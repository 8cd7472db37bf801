"""What the compiled kernels require, and what they take over from the NumPy kernels."""

from collections.abc import Collection
from dataclasses import replace

from qlab import Arithmetic, Declined, Error, Method, Operand, Plan, Site, Tensor, cut_out, plan
from qlab.quant import RESCALES, Rescale
from qlab_numba.records import MODES

EIGHT_BIT = ("int8", "uint8")


def require_type(operand: Operand, what: str, allowed: Collection[str] = EIGHT_BIT) -> None:
    """Decline unless an operand has one of the allowed types, and holds any values."""
    if operand.type_name not in allowed:
        raise Declined(f"no compiled kernel takes {operand.type_name} as the {what}")
    if 0 in operand.shape:
        raise Declined(f"no compiled kernel takes an empty {what}")


def require_codes(operand: Operand, what: str) -> None:
    """Decline unless an operand holds 8-bit codes with at most one scale and zero point."""
    require_type(operand, what)
    if operand.quant and operand.quant.per_channel:
        raise Declined(f"no compiled kernel takes an {what} with scales per channel")


def is_constant(operand: Operand) -> bool:
    """Tell whether an operand's values are known, and stay."""
    return operand.data is not None and not operand.is_state


def require_method(site: Site, *methods: Method) -> None:
    """Decline unless the runtime computes this op by one of these methods."""
    if site.rounding.method not in methods:
        raise Declined(f"the method {site.rounding.method!r} is not compiled")


def built_in_rule(site: Site) -> Rescale:
    """Return the site's rescaling rule. Decline a plugin's, even one with a built-in name."""
    rule = site.rounding.rescale
    if rule not in RESCALES.values():
        raise Declined(f"the rescaling rule {rule.name!r} is not a built-in one, so not compiled")
    return rule


def built_in_mode(site: Site) -> str:
    """Return the site's rounding mode. Decline a plugin's."""
    if site.rounding.mode not in MODES:
        raise Declined(f"the rounding mode {site.rounding.mode!r} is not compiled")
    return site.rounding.mode


def scale_and_zero_point(operand: Operand) -> tuple[float, int]:
    """Return the float32 scale and the zero point of an operand that passed `require_codes`."""
    if operand.quant is None:
        raise Declined(f"{operand.name!r} has no scale and zero point; give it some with quant=")
    return float(operand.quant.scales()), int(operand.quant.zero_point)


def numpy_plan(site: Site, *inputs: Operand | None, settings: Collection[Operand] = ()) -> Plan:
    """Return the NumPy plan, for its checks, multipliers, clamp, caveat and `unclamped`.

    It gets the values of the `settings` only, so that it spends nothing on laying out weights.
    """
    node = site.node
    tensors: dict[str, Tensor] = {
        operand.name: operand if operand.data is None else replace(operand, data=None)
        for operand in (*inputs, *site.outputs)
        if operand
    }
    tensors |= {setting.name: setting for setting in settings}
    arithmetic = Arithmetic("site", "the rounding of one node", {node.op: site.rounding})
    try:
        return plan(cut_out(node, tensors), 0, arithmetic=arithmetic)
    except Error:
        # The NumPy kernels are tried next, and give their reasons themselves.
        raise Declined("the compiled kernels take only what the NumPy kernels take") from None
