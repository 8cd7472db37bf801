"""Fake quantization, which rounds floats as codes would be rounded, and leaves them floats."""

import numpy as np

from qlab import Array, Attr, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab.quant import ROUNDING_MODES, fake_quant, round_to_whole
from qlab_ops.shared.guards import FLOATS, require_one_type, require_type, rows_of
from qlab_ops.shared.signatures import FLAG, steered_by, whole_number

_MOST_BITS = 64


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
        "fake_quant",
        "Quantizes floats to the range [min, max] and straight back, as in training.",
        steered_by("min", "max"),
        attrs={"bits": whole_number(8), "narrow": FLAG},
        shapes=_fake_quant_shape,
    ),
)
KERNELS = (
    Kernel("fake_quant", prepare_fake_quant),
    Kernel("fake_quant_linear", prepare_fake_quant_linear),
)
