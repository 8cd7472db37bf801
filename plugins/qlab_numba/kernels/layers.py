"""Convolutions, depthwise convolutions and dense layers on 8-bit codes.

    q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * s_x * s_w / s_y))

The sum is an int32 that wraps around. The codes are exactly those of the NumPy kernels.
"""

import numpy as np

from qlab import Array, Declined, Method, Operand, Plan, Site
from qlab_numba.guards import (
    EIGHT_BIT,
    built_in_rule,
    is_constant,
    numpy_plan,
    require_codes,
    require_method,
    require_type,
    scale_and_zero_point,
)
from qlab_numba.plans import centering_of, clamping_plan
from qlab_numba.records import Sink, Windows
from qlab_numba.routines import Routine, Stored
from qlab_numba.scaling import scaling_for
from qlab_numba.tiling import tile_layer
from qlab_numba.windows import (
    TO_CHANNELS_LAST,
    count_images,
    is_channels_first,
    one_window,
    require_image,
    windows_of,
)


def prepare_conv(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * m)), over each window."""
    require_image(x)
    plain, centered = _checked(site, x, weights, bias)
    filters = centered.transpose(TO_CHANNELS_LAST) if is_channels_first(site) else centered
    return _plan(plain, site, x, filters, bias, windows_of(site, x, filters.shape[1:3]))


def prepare_depthwise(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * m)), within a channel."""
    require_image(x)
    plain, centered = _checked(site, x, weights, bias)
    filters = centered.transpose(TO_CHANNELS_LAST if is_channels_first(site) else (3, 1, 2, 0))
    # With several outputs for each channel, it is a convolution with a group for each channel.
    return _plan(plain, site, x, filters, bias, windows_of(site, x, filters.shape[1:3]))


def prepare_dense(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * m)), over each row."""
    plain, centered = _checked(site, x, weights, bias)
    filters = (centered.T if site.attrs["transposed"] else centered)[:, None, None, :]
    windows = one_window(1, 1, filters.shape[3])  # each row is an image of one pixel
    return _plan(plain, site, x, filters, bias, windows)


def _checked(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> tuple[Plan, Array]:
    """Decline what is not compiled. Return the NumPy plan, and q_w - z_w as int16."""
    require_codes(x, "input")
    require_codes(site.output, "output")
    require_type(weights, "weights", (*EIGHT_BIT, "int4", "int2"))
    if bias:
        require_type(bias, "bias", ["int32"])
    if not all(is_constant(operand) for operand in (weights, bias) if operand):
        raise Declined("the compiled layers need constant weights and a constant bias")
    if weights.quant is None:
        raise Declined(f"the weights {weights.name!r} have no scale; give them one with quant=")
    require_method(site, Method.REFERENCE)
    built_in_rule(site)
    plain = numpy_plan(site, x, weights, bias)
    return plain, weights.values - weights.quant.zero_points(weights.rank).astype(np.int16)


def _plan(
    plain: Plan, site: Site, x: Operand, filters: Array, bias: Operand | None, windows: Windows
) -> Plan:
    biases = bias.values.ravel().astype(np.int64) if bias else np.zeros(len(filters), np.int64)
    centering = centering_of(x, scale_and_zero_point(x)[1])
    tiled = tile_layer(filters, biases, centering, windows, count_images(x, windows))
    read, written = (Stored.of(t, turned=is_channels_first(site)) for t in (x, site.output))

    def routine_into(sink: Sink | None) -> Routine:
        shows_negatives, rule = sink is None or bool(sink.low < 0), built_in_rule(site)
        scaling = scaling_for(
            rule, plain, len(filters), shows_negatives=shows_negatives, in_vectors=True
        )
        return Routine(
            tiled.compile(scaling, sink), (read,), written, scratch_bytes=tiled.band_bytes
        )

    return clamping_plan(plain, site, routine_into, scale_and_zero_point(site.output)[1])
