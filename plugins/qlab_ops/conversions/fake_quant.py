"""Ops that training leaves in a graph, and that a converter takes out."""

import numpy as np

from qlab import Array, Attr, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab.quant import ROUNDING_MODES, fake_quant, round_to_whole
from qlab_ops.shared.guards import FLOATS, require_one_type, require_type, rows_of
from qlab_ops.shared.signatures import FLAG, checked_axis, real_number, steered_by, whole_number

_MOST_BITS = 64


def _batch_norm_shape(node: Node, x: Operand, *statistics: Operand) -> Shape:
    channels = x.shape[checked_axis(node.attrs["axis"], x.rank)]
    if any(each.shape != (channels,) for each in statistics):
        raise Error(f"Its parameters must each have one value per channel of the shape {x.shape}.")
    return x.shape


def prepare_batch_norm(site: Site, x: Operand, *statistics: Operand) -> Plan:
    """y = scale * (x - mean) / sqrt(variance + epsilon) + offset."""
    require_type(x, "input", FLOATS)
    require_one_type(x, *statistics, site.output)

    axis = site.attrs["axis"] % x.rank
    spread = (-1, *[1] * (x.rank - 1 - axis))

    def run(x: Array, *statistics: Array) -> Array:
        scale, offset, mean, variance = (each.reshape(spread) for each in statistics)
        return np.asarray(scale * (x - mean) / np.sqrt(variance + site.attrs["epsilon"]) + offset)

    return Plan(run, (0,) if axis else ())


def _fake_quant_shape(node: Node, x: Operand, low: Operand, high: Operand) -> Shape:
    if low.shape or high.shape:
        raise Error(f"min and max must be scalars of shape (), not {low.shape} and {high.shape}.")
    return x.shape


def prepare_fake_quant(site: Site, x: Operand, low: Operand, high: Operand) -> Plan:
    """Round to the nearest level. Matches TensorFlow's FakeQuantWithMinMaxVars exactly."""
    require_type(x, "input", ["float32"])
    require_one_type(x, low, high, site.output)
    span = (low.values.item(), high.values.item())
    bits, narrow = site.attrs["bits"], site.attrs["narrow"]
    return Plan(lambda x, *_: fake_quant(x, *span, bits, narrow=narrow), rows_of(site, x))


def prepare_fake_quant_linear(site: Site, x: Operand, scale: Operand, zero_point: Operand) -> Plan:
    """y = s * (round(clip(x / s + z)) - z), as QONNX defines its Quant."""
    require_type(x, "input", FLOATS)
    require_one_type(x, scale, zero_point, site.output)
    if not 1 <= site.attrs["bits"] <= _MOST_BITS:
        raise Error(f"Its codes must have from 1 to {_MOST_BITS} bits, not {site.attrs['bits']}.")
    count, narrow = 2 ** site.attrs["bits"], site.attrs["narrow"]
    ends = (
        (narrow - count // 2, count // 2 - 1) if site.attrs["signed"] else (0, count - 1 - narrow)
    )

    def run(x: Array, scale: Array, zero_point: Array) -> Array:
        codes = round_to_whole(np.clip(x / scale + zero_point, *ends), site.attrs["rounding"])
        return np.asarray((codes - zero_point) * scale)

    return Plan(run, rows_of(site, x, scale, zero_point))


OPS = (
    OpDef(
        "fake_quant_linear",
        "A fake-quant with a scale and a zero point, for any number of bits.",
        tuple(map(Input, ("x", "scale", "zero_point"))),
        attrs={
            "bits": whole_number(8),
            "signed": Attr(default=True, convert=bool),
            "narrow": FLAG,
            "rounding": Attr("half-even", tuple(ROUNDING_MODES)),
        },
    ),
    OpDef(
        "batch_norm",
        "Normalizes each channel with statistics from training.",
        tuple(map(Input, ("x", "scale", "offset", "mean", "variance"))),
        attrs={"epsilon": real_number(1e-5), "axis": whole_number(-1)},
        shapes=_batch_norm_shape,
    ),
    OpDef(
        "fake_quant",
        "Quantizes floats to the range [min, max] and straight back, as in training.",
        steered_by("min", "max"),
        attrs={"bits": whole_number(8), "narrow": FLAG},
        shapes=_fake_quant_shape,
    ),
)
KERNELS = (
    Kernel("batch_norm", prepare_batch_norm),
    Kernel("fake_quant", prepare_fake_quant),
    Kernel("fake_quant_linear", prepare_fake_quant_linear),
)
