"""The steps with which most integer kernels begin and end. Each shows its values to `watch`."""

import numpy as np

from qlab import Array, Site, Watch
from qlab.quant import Multiplier, Rescale, round_to_whole


def centered(watch: Watch, name: str, codes: Array, zero_point: int) -> Array:
    """Give q - z in int64: how many steps of the scale each code lies from real zero."""
    watch(name, codes)
    return watch(f"{name} minus its zero point {zero_point}", codes.astype(np.int64) - zero_point)


def rescaled(
    watch: Watch, values: Array, rule: Rescale, multiplier: Multiplier, name: str = ""
) -> Array:
    """Give round(values * multiplier), in int64, rounded as `rule` says."""
    prefix = f"{name}: " if name else ""
    watch(f"{prefix}multiplier", multiplier.real)
    if rule.uses_fixed_point:
        watch(f"{prefix}its mantissa", multiplier.mantissa)
        watch(f"{prefix}its exponent", multiplier.exponent)
    for label, stage_values in rule.steps(values, multiplier):
        values = watch(prefix + label, stage_values)
    return values


def requantized(
    watch: Watch, values: Array, rule: Rescale, multiplier: Multiplier, zero_point: int
) -> Array:
    """Give zero_point + round(values * multiplier): output codes, before the clamp."""
    return shifted(watch, rescaled(watch, values, rule, multiplier), zero_point)


def shifted(watch: Watch, steps: Array, zero_point: int) -> Array:
    """Give z_y + steps: the output's codes, before the clamp."""
    return watch(f"plus the output's zero point {zero_point}", steps + zero_point)


def coarse_caveat(rule: Rescale, *multipliers: Multiplier) -> str | None:
    """XNNPACK holds a coarse multiplier in an int16, and leaves others to another kernel."""
    fits = all(2**-8 <= abs(each.real) < 2**7 for each in multipliers)
    return None if fits or rule.name != "coarse" else "a multiplier does not fit the coarse rule"


def rounded(watch: Watch, label: str, steps: Array, site: Site) -> Array:
    """Round floats to int64, as the runtime does. Whatever is beyond an int32 saturates."""
    mode, limited = site.rounding.mode, np.clip(watch(label, steps), -(2.0**31), 2.0**31)
    return watch(f"rounded, {mode}", round_to_whole(limited, mode).astype(np.int64))
