"""A sum of products that can outgrow the integer that holds it."""

import numpy as np

from qlab import Array, Finding, Graph, audit_rule
from qlab.quant import code_range
from qlab_audits.shared.findings import Scored, share, worst_first
from qlab_audits.shared.layers import IntegerLayer, integer_layers

_ADVICE = (
    "An overflow wraps around and flips the sign. Widen the weight scale, use fewer weight_bits or "
    "split the layer."
)
_FOR_AN_INT32_BIAS = f"{_ADVICE} Or give it an int64 bias, and with that an int64 accumulator."


@audit_rule(
    "accumulator-overflow",
    advice=_ADVICE,
)
@worst_first
def accumulator_overflow(graph: Graph) -> Scored:
    """Find layers whose sum((q_x - z_x) * (q_w - z_w)) + bias can overflow for some input.

    It uses the real weights and biases, and the worst input that the type allows. It is a warning,
    since real data may never come near that input.
    """
    for layer in integer_layers(graph):
        accumulator = _accumulator_type(layer)
        low, high = code_range(accumulator)
        lowest, highest = _extreme_sums(layer)
        if not (overflowing := int(((lowest < low) | (highest > high)).sum())):
            continue
        extremes = np.where(highest - high >= low - lowest, highest, lowest)
        channel = int(np.abs(extremes).argmax())
        worst = int(extremes[channel])
        channels = len(extremes)
        limit = high if worst > 0 else low
        finding = Finding(
            layer.node,
            f"In {share(overflowing, channels, 'channel')} the {accumulator} accumulator can "
            f"overflow: channel {channel} can reach {worst:,}, and the limit is {limit:,}.",
            {
                "overflowing": overflowing,
                "channels": channels,
                "channel": channel,
                "worst": worst,
                "limit": limit,
            },
            advice=_FOR_AN_INT32_BIAS
            if (layer.x.type_name, accumulator) == ("int16", "int32")
            else "",
        )
        yield worst / limit, finding


def _accumulator_type(layer: IntegerLayer) -> str:
    """Return int32, or int64 for a layer with an input of over 8 bits and no int32 bias."""
    has_wide_input = layer.x.dtype is not None and layer.x.dtype.itemsize > 1
    has_narrow_bias = layer.bias is not None and layer.bias.type_name == "int32"
    return "int64" if has_wide_input and not has_narrow_bias else "int32"


def _extreme_sums(layer: IntegerLayer) -> tuple[Array, Array]:
    """Return each channel's lowest and highest sum, as Python integers, which cannot overflow.

    The highest comes from the highest input at each positive weight, and the lowest at the others.
    """
    centered = layer.weights.centered
    x_low, x_high = layer.x_centered
    positive = centered.clip(min=0).sum(axis=1).astype(object)
    negative = centered.clip(max=0).sum(axis=1).astype(object)
    bias = 0 if layer.bias_codes is None else layer.bias_codes.astype(object)
    return positive * x_low + negative * x_high + bias, positive * x_high + negative * x_low + bias
