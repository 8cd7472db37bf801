"""Ops that training leaves in a graph, and that a converter takes out."""

import numpy as np

from qlab import Array, Attr, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab.quant import fake_quant
from qlab_ops.guards import FLOATS, require_one_type, require_type, rows_of
from qlab_ops.signatures import FLAG, float32, steered_by, whole_number


def _batch_norm_shape(node: Node, x: Operand, *statistics: Operand) -> Shape:
    if not x.shape or any(each.shape != x.shape[-1:] for each in statistics):
        raise Error(f"Its parameters must each have one value per channel of the shape {x.shape}.")
    return x.shape


def prepare_batch_norm(site: Site, x: Operand, *statistics: Operand) -> Plan:
    """y = scale * (x - mean) / sqrt(variance + epsilon) + offset."""
    require_type(x, "input", FLOATS)
    require_one_type(x, *statistics, site.output)

    def run(x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Array:
        return np.asarray(scale * (x - mean) / np.sqrt(variance + site.attrs["epsilon"]) + offset)

    return Plan(run, (0,) if x.rank > 1 else ())


def _fake_quant_shape(node: Node, x: Operand, low: Operand, high: Operand) -> Shape:
    if low.shape or high.shape:
        raise Error(f"min and max must be scalars of shape (), not {low.shape} and {high.shape}.")
    return x.shape


def prepare_fake_quant(site: Site, x: Operand, low: Operand, high: Operand) -> Plan:
    """Round to the nearest level. Matches TensorFlow's FakeQuantWithMinMaxVars exactly."""
    require_type(x, "input", ["float32"])
    require_one_type(x, low, high, site.output)
    span, bits, narrow = (
        (low.values.item(), high.values.item()),
        site.attrs["bits"],
        site.attrs["narrow"],
    )
    return Plan(lambda x, *_: fake_quant(x, *span, bits, narrow=narrow), rows_of(site, x))


OPS = (
    OpDef(
        "batch_norm",
        "Normalizes each channel, along the last axis, with statistics from training.",
        tuple(map(Input, ("x", "scale", "offset", "mean", "variance"))),
        attrs={"epsilon": Attr(1e-5, convert=float32)},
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
KERNELS = (Kernel("batch_norm", prepare_batch_norm), Kernel("fake_quant", prepare_fake_quant))
