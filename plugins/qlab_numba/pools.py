"""Max pools, average pools and the mean of an image, on 8-bit codes.

The codes are exactly those of the NumPy kernels.
"""

from functools import partial

import numpy as np

from qlab import Declined, Operand, Plan, Site
from qlab_numba.arrays import centering_of
from qlab_numba.guards import (
    built_in_rule,
    mode_number,
    numpy_plan,
    require_codes,
    require_method,
    scale_and_zero_point,
)
from qlab_numba.loading import compiled_code
from qlab_numba.records import AVERAGE, LARGEST, RESCALED_SUM, Scaling, Sweep, Windows
from qlab_numba.scaling import NO_SCALING, scaling_for
from qlab_numba.windows import one_window, windowed_plan, windows_of

_MOST_CELLS = 2**22  # so many codes cannot sum to more than FAR_OUTSIDE


def prepare_max(site: Site, x: Operand) -> Plan:
    """q_y = clamp(max(q_x))."""
    _check(site, x)
    windows = windows_of(site, x, site.attrs["window"])
    return _plan(numpy_plan(site, x), site, x, windows, LARGEST)


def prepare_average(site: Site, x: Operand) -> Plan:
    """q_y = clamp(round(sum(q_x) / cells inside the image))."""
    _check(site, x)
    windows = windows_of(site, x, site.attrs["window"])
    plain = numpy_plan(site, x)
    if _misses_the_image(windows.rows) or _misses_the_image(windows.columns):
        raise Declined("a window lies wholly on the padding, and has no average")
    return _plan(plain, site, x, windows, AVERAGE)


def prepare_mean(site: Site, x: Operand, axes: Operand) -> Plan:
    """q_y = clamp(z_y + round(sum(q_x - z_x) * m)), where m includes the division by the count."""
    _check(site, x)
    if x.rank != 4 or {axis % 4 for axis in axes.integers()} != {1, 2}:
        raise Declined("the only compiled mean is that over the axes 1 and 2 of four")
    rule, plain = built_in_rule(site), numpy_plan(site, x, axes, settings=[axes])
    scaling = scaling_for(rule, plain, 1)
    return _plan(plain, site, x, one_window(*x.shape[1:]), RESCALED_SUM, scaling)


def _check(site: Site, x: Operand) -> None:
    require_codes(x, "input")
    require_codes(site.output, "output")
    require_method(site, "reference")


def _misses_the_image(sweep: Sweep) -> bool:
    starts = np.arange(sweep.positions) * sweep.stride - sweep.padding
    cells = starts[:, None] + np.arange(sweep.window) * sweep.dilation
    return not ((cells >= 0) & (cells < sweep.size)).any(axis=1).all()


def _plan(
    plain: Plan, site: Site, x: Operand, windows: Windows, kind: int, scaling: Scaling = NO_SCALING
) -> Plan:
    if (cells := windows.rows.window * windows.columns.window) > _MOST_CELLS:
        raise Declined(f"a window has {cells} cells, too many for a compiled kernel")
    # Pools work on raw codes.
    x_zero, y_zero = (
        scale_and_zero_point(operand)[1] if kind == RESCALED_SUM else 0
        for operand in (x, site.output)
    )
    centering, mode = centering_of(x, x_zero), mode_number(site)
    launch = partial(compiled_code().pool, centering, windows, kind, mode, scaling)
    return windowed_plan(
        plain, site, x, windows, launch, channels=windows.channels, zero_point=y_zero
    )
