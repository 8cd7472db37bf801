"""Ops that normalize floats by statistics of the input itself. No runtime has them on codes."""

from typing import Any

import numpy as np

from qlab import Array, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab_ops.shared.guards import FLOATS, require_one_type, require_type, rows_of
from qlab_ops.shared.signatures import broadcasts_to, checked_axis, real_number, whole_number


def _standardized(x: Array, first_axis: int, epsilon: float) -> Array:
    """Give (x - mean) / sqrt(variance + epsilon), over the axes from `first_axis` on."""
    # Rows that lie one after another are summed in one order, whatever the batch size.
    rows = np.array(x, np.float64, order="C").reshape(*x.shape[:first_axis], -1)
    rows -= rows.mean(-1, keepdims=True)
    rows /= np.sqrt(np.square(rows).mean(-1, keepdims=True) + epsilon)
    return np.asarray(rows, x.dtype).reshape(x.shape)


def _require_floats(site: Site, x: Operand, *others: Operand | None) -> None:
    require_type(x, "input", FLOATS)
    require_one_type(x, *others, site.output)
    if 0 in x.shape:
        raise Error(f"There is nothing to normalize in the shape {x.shape}.")


def _layer_norm_shape(node: Node, x: Operand, *parameters: Operand | None) -> Shape:
    checked_axis(node.attrs["axis"], x.rank)
    for each in filter(None, parameters):
        if not broadcasts_to(each.shape, x.shape):
            raise Error(f"A parameter of the shape {each.shape} does not fit {x.shape}.")
    return x.shape


def prepare_layer_norm(site: Site, x: Operand, scale: Operand, offset: Operand | None) -> Plan:
    """y = scale * (x - mean) / sqrt(variance + epsilon) + offset, over the axes from `axis` on.

    Matches ONNX Runtime to rounding error.
    """
    _require_floats(site, x, scale, offset)
    axis = site.attrs["axis"] % x.rank

    def run(x: Array, scale: Array, offset: Array | None) -> Any:
        scaled = _standardized(x, axis, site.attrs["epsilon"]) * scale
        return scaled if offset is None else scaled + offset

    return Plan(run, rows_of(site, x, *filter(None, (scale, offset))) if axis else ())


def prepare_rms_norm(site: Site, x: Operand, scale: Operand) -> Plan:
    """y = scale * x / sqrt(mean(x^2) + epsilon), over the axes from `axis` on.

    It is a layer norm that leaves the mean in. Matches ONNX Runtime to rounding error.
    """
    _require_floats(site, x, scale)
    axis = site.attrs["axis"] % x.rank

    def run(x: Array, scale: Array) -> Any:
        rows = np.ascontiguousarray(x).reshape(*x.shape[:axis], -1)
        mean_square = np.square(rows, dtype=np.float64).mean(-1, keepdims=True)
        root = np.sqrt(mean_square + site.attrs["epsilon"]).astype(x.dtype)
        return (rows / root).reshape(x.shape) * scale

    return Plan(run, rows_of(site, x, scale) if axis else ())


def _images_shape(node: Node, x: Operand, *parameters: Operand, least_rank: int = 3) -> Shape:
    if x.rank < least_rank:
        raise Error(f"The input must have the shape (batch, channels, ...), not {x.shape}.")
    if any(each.shape != x.shape[1:2] for each in parameters):
        raise Error(f"Its parameters must each have one value per channel of the shape {x.shape}.")
    return x.shape


def prepare_instance_norm(site: Site, x: Operand, scale: Operand, offset: Operand) -> Plan:
    """y = scale * (x - mean) / sqrt(variance + epsilon) + offset, within each channel.

    A group norm takes the mean and the variance over each of its `groups` of neighbouring channels.
    Matches ONNX Runtime to rounding error.
    """
    _require_floats(site, x, scale, offset)
    spread = (-1, *[1] * (x.rank - 2))
    groups = site.attrs.get("groups", x.shape[1])

    def run(x: Array, scale: Array, offset: Array) -> Any:
        standard = _standardized(x.reshape(len(x), groups, -1), 2, site.attrs["epsilon"])
        return standard.reshape(x.shape) * scale.reshape(spread) + offset.reshape(spread)

    return Plan(run, (0,))


def _groups_shape(node: Node, x: Operand, *parameters: Operand) -> Shape:
    shape, groups = _images_shape(node, x, *parameters, least_rank=2), node.attrs["groups"]
    if groups < 1 or shape[1] % groups:
        raise Error(f"Its {shape[1]} channels do not divide into {groups} groups.")
    return shape


def prepare_response_norm(site: Site, x: Operand) -> Plan:
    """y = x / (bias + alpha * mean(x^2))^beta, with the mean over `size` channels around each.

    Matches ONNX Runtime to rounding error.
    """
    _require_floats(site, x)
    size, alpha, beta, bias = (site.attrs[name] for name in ("size", "alpha", "beta", "bias"))
    if size < 1:
        raise Error(f"Its size must be 1 or more, not {size}.")
    channels = np.arange(x.shape[1])
    firsts = np.maximum(channels - min((size - 1) // 2, len(channels)), 0)
    lasts = np.minimum(channels + min(size // 2, len(channels)), len(channels) - 1)

    def run(x: Array) -> Array:
        squares = np.square(x, dtype=np.float64)
        totals = squares.cumsum(axis=1)
        sums = totals[:, lasts] - totals[:, firsts] + squares[:, firsts]
        return np.asarray(x / (bias + alpha / size * sums) ** beta, x.dtype)

    return Plan(run, (0,))


OPS = (
    OpDef(
        "layer_norm",
        "Normalizes the values along the last axes, from `axis` on.",
        (Input("x"), Input("scale"), Input("offset", optional=True)),
        attrs={"axis": whole_number(-1), "epsilon": real_number(1e-5)},
        shapes=_layer_norm_shape,
    ),
    OpDef(
        "rms_norm",
        "Divides the values along the last axes, from `axis` on, by their root mean square.",
        (Input("x"), Input("scale")),
        attrs={"axis": whole_number(-1), "epsilon": real_number(1e-5)},
        shapes=_layer_norm_shape,
    ),
    OpDef(
        "instance_norm",
        "Normalizes each channel of each sample. The channels are axis 1.",
        tuple(map(Input, ("x", "scale", "offset"))),
        attrs={"epsilon": real_number(1e-5)},
        shapes=_images_shape,
    ),
    OpDef(
        "group_norm",
        "Normalizes each group of channels of each sample. The channels are axis 1.",
        tuple(map(Input, ("x", "scale", "offset"))),
        attrs={"groups": whole_number(1), "epsilon": real_number(1e-5)},
        shapes=_groups_shape,
    ),
    OpDef(
        "response_norm",
        "Damps each value by those in the channels beside it. The channels are axis 1.",
        attrs={
            "size": whole_number(5),
            "alpha": real_number(1e-4),
            "beta": real_number(0.75),
            "bias": real_number(1),
        },
        shapes=_images_shape,
    ),
)
KERNELS = (
    Kernel("layer_norm", prepare_layer_norm),
    Kernel("rms_norm", prepare_rms_norm),
    Kernel("instance_norm", prepare_instance_norm),
    Kernel("group_norm", prepare_instance_norm),
    Kernel("response_norm", prepare_response_norm),
)
