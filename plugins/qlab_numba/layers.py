"""Convolutions, depthwise convolutions and dense layers on 8-bit codes.

    q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * s_x * s_w / s_y))

The sum is an int32 that wraps around. The codes are exactly those of the NumPy kernels.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from qlab import Array, Declined, Method, Operand, Plan, Site
from qlab_numba.arrays import TO_CHANNELS_LAST, centering_of
from qlab_numba.guards import (
    EIGHT_BIT,
    built_in_rule,
    numpy_plan,
    require_codes,
    require_method,
    require_type,
    scale_and_zero_point,
)
from qlab_numba.loading import compiled_code
from qlab_numba.packing import pack_convolution, pack_depthwise
from qlab_numba.records import Filters, Windows
from qlab_numba.scaling import scaling_for
from qlab_numba.windows import (
    is_channels_first,
    one_window,
    require_image,
    windowed_plan,
    windows_of,
)


def prepare_conv(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * m)), over each window."""
    require_image(x)
    plain, centered = _checked(site, x, weights, bias)
    filters = centered.transpose(TO_CHANNELS_LAST) if is_channels_first(site) else centered
    windows = windows_of(site, x, filters.shape[1:3])
    return _plan(plain, site, x, windows, _packed(pack_convolution, filters, bias, windows))


def prepare_depthwise(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * m)), within a channel."""
    require_image(x)
    plain, centered = _checked(site, x, weights, bias)
    filters = centered.transpose(TO_CHANNELS_LAST if is_channels_first(site) else (3, 1, 2, 0))
    windows = windows_of(site, x, filters.shape[1:3])
    # With several outputs for each channel, it is a convolution with a group for each channel.
    pack = pack_depthwise if len(filters) == windows.channels else pack_convolution
    return _plan(plain, site, x, windows, _packed(pack, filters, bias, windows))


def prepare_dense(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * m)), over each row."""
    plain, centered = _checked(site, x, weights, bias)
    filters = (centered.T if site.attrs["transposed"] else centered)[:, None, None, :]
    windows = one_window(1, 1, filters.shape[3])  # each row is an image of one pixel
    return _plan(plain, site, x, windows, _packed(pack_convolution, filters, bias, windows))


def _checked(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> tuple[Plan, Array]:
    """Decline what is not compiled. Return the NumPy plan, and q_w - z_w as int16."""
    require_codes(x, "input")
    require_codes(site.output, "output")
    require_type(weights, "weights", (*EIGHT_BIT, "int4", "int2"))
    if bias:
        require_type(bias, "bias", ["int32"])
    if any(operand and (operand.data is None or operand.is_state) for operand in (weights, bias)):
        raise Declined("the compiled layers need constant weights and a constant bias")
    if weights.quant is None:
        raise Declined(f"the weights {weights.name!r} have no scale; give them one with quant=")
    require_method(site, Method.REFERENCE)
    built_in_rule(site)
    plain = numpy_plan(site, x, weights, bias)
    return plain, weights.values - weights.quant.zero_points(weights.rank).astype(np.int16)


def _packed(
    pack: Callable[..., Filters], filters: Array, bias: Operand | None, windows: Windows
) -> Filters:
    biases = bias.values.ravel() if bias else np.zeros(len(filters))
    return pack(filters, biases.astype(np.int32), windows)  # in this machine's byte order


def _plan(plain: Plan, site: Site, x: Operand, windows: Windows, filters: Filters) -> Plan:
    centering = centering_of(x, scale_and_zero_point(x)[1])
    scaling = scaling_for(built_in_rule(site), plain, filters.outputs)
    launch = partial(compiled_code().convolve, centering, windows, filters, scaling)
    y_zero, channels_first = scale_and_zero_point(site.output)[1], is_channels_first(site)
    return windowed_plan(
        plain,
        site,
        x,
        windows,
        launch,
        channels=filters.outputs,
        zero_point=y_zero,
        channels_first=channels_first,
    )
