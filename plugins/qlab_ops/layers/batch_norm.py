"""The batch norm that training leaves in a graph. A converter folds it into the layer before."""

import numpy as np

from qlab import Array, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab_ops.shared.guards import FLOATS, require_one_type, require_type
from qlab_ops.shared.signatures import checked_axis, real_number, whole_number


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


OPS = (
    OpDef(
        "batch_norm",
        "Normalizes each channel with statistics from training.",
        tuple(map(Input, ("x", "scale", "offset", "mean", "variance"))),
        attrs={"epsilon": real_number(1e-5), "axis": whole_number(-1)},
        shapes=_batch_norm_shape,
    ),
)
KERNELS = (Kernel("batch_norm", prepare_batch_norm),)
