"""Max pools, average pools and the mean of an image, on 8-bit codes.

The codes are exactly those of the NumPy kernels.
"""

from typing import Literal

import numpy as np

from qlab import Declined, Method, Operand, Plan, Site
from qlab_numba.guards import (
    built_in_mode,
    built_in_rule,
    numpy_plan,
    require_codes,
    require_method,
    scale_and_zero_point,
)
from qlab_numba.loading import compiled_code
from qlab_numba.plans import centering_of, clamping_plan
from qlab_numba.records import Sink, Sweep, Windows
from qlab_numba.routines import Routine, Stored
from qlab_numba.scaling import scaling_for
from qlab_numba.windows import count_images, is_channels_first, one_window, windows_of

Kind = Literal["largest", "average", "rescaled sum"]

_MOST_CELLS = 2**22  # in a window, so that the sum of its codes stays within FAR_OUTSIDE


def prepare_max(site: Site, x: Operand) -> Plan:
    """q_y = clamp(max(q_x))."""
    _check(site, x)
    plain, windows = numpy_plan(site, x), windows_of(site, x, site.attrs["window"])
    # ONNX Runtime goes through floats where the parameters change.
    if site.rounding.method == Method.QLINEAR and x.quant != site.output.quant:
        raise Declined("a max pool that rescales is not compiled")
    return _plan(plain, site, x, windows, "largest", is_channels_first(site))


def prepare_average(site: Site, x: Operand) -> Plan:
    """q_y = clamp(round(sum(q_x) / cells inside the image)).

    ONNX Runtime takes the average of a whole image as in `prepare_mean`, and all others in float.
    """
    _check(site, x)
    plain, windows = numpy_plan(site, x), windows_of(site, x, site.attrs["window"])
    if _misses_the_image(windows.rows) or _misses_the_image(windows.columns):
        raise Declined("a window lies wholly on the padding, and has no average")
    kind: Kind = "rescaled sum" if site.rounding.method == Method.QLINEAR else "average"
    return _plan(plain, site, x, windows, kind, is_channels_first(site))


def prepare_mean(site: Site, x: Operand, axes: Operand) -> Plan:
    """q_y = clamp(z_y + round(sum(q_x - z_x) * m)), where m includes the division by the count."""
    _check(site, x)
    reduced = sorted({axis % 4 for axis in axes.integers()})
    if x.rank != 4 or reduced not in ([1, 2], [2, 3]):
        raise Declined("the only compiled mean is that over the height and width of images")
    channels_first = reduced == [2, 3]
    windows = one_window(
        x.shape[reduced[0]], x.shape[reduced[1]], x.shape[1 if channels_first else 3]
    )
    plain = numpy_plan(site, x, axes, settings=[axes])
    return _plan(plain, site, x, windows, "rescaled sum", channels_first)


def _check(site: Site, x: Operand) -> None:
    require_codes(x, "input")
    require_codes(site.output, "output")
    require_method(site, Method.REFERENCE, Method.QLINEAR)


def _misses_the_image(sweep: Sweep) -> bool:
    """Tell whether some window lies wholly on the padding along this axis."""
    starts = np.arange(sweep.positions) * sweep.stride - sweep.padding
    cells = starts[:, None] + np.arange(sweep.window) * sweep.dilation
    return not ((cells >= 0) & (cells < sweep.size)).any(axis=1).all()


def _plan(
    plain: Plan, site: Site, x: Operand, windows: Windows, kind: Kind, channels_first: bool
) -> Plan:
    if (cells := windows.rows.window * windows.columns.window) > _MOST_CELLS:
        raise Declined(f"a window has {cells} cells, too many for a compiled kernel")
    scaling, x_zero, y_zero = None, 0, 0  # for the kinds that work on raw codes
    if kind == "rescaled sum":
        scaling = scaling_for(built_in_rule(site), plain, 1, shows_negatives=True, in_vectors=False)
        x_zero, y_zero = scale_and_zero_point(x)[1], scale_and_zero_point(site.output)[1]
    mode, code = built_in_mode(site), compiled_code()
    read, written = (Stored.of(each, turned=channels_first) for each in (x, site.output))

    def routine_into(sink: Sink | None) -> Routine:
        bound = code.bind(
            code.pool,
            centering=centering_of(x, x_zero),
            windows=windows,
            images=count_images(x, windows),
            largest=kind == "largest",
            mode=mode,
            scaling=scaling,
            sink=sink,
        )
        return Routine(bound, (read,), written)

    return clamping_plan(plain, site, routine_into, y_zero)
