"""The steps of an explanation that a number format adds: blocks' scales, tables and offsets."""

import numpy as np

from qlab.graph import Node, Tensor
from qlab.quant import dequantize, steps_of
from qlab.records import Watch
from qlab.registry import current_registry
from qlab.support.frozen import Array


def watch_conversion(watch: Watch, source: Tensor, values: Array, target: Tensor) -> None:
    """Record what one element meets on its way into a number format, or out of one."""
    codes = source if source.needs_decoding else target
    assert codes.quant is not None
    params, grid = codes.quant, codes.quant.grid(codes.type_name)
    watch(f"the {codes.format_name} code" if codes is source else "input", values)
    if codes is source and params.table:
        watch("its level in the table", grid.decode(values))
    owner = "its block's" if params.blocks else "its"
    watch(f"{owner} scale", params.spread(params.scales(), values.shape))
    if np.any(params.zero_point):
        watch(f"{owner} zero point", params.spread(params.zero_points(), values.shape))
    if params.offset is not None:
        watch(f"{owner} offset", params.spread(params.offset, values.shape))
    if codes is target:
        watch("in steps of the scale", steps_of(values, params, keep_nan=True))
        watch.note("the lowest and the highest level", grid.bounds)


def watch_weights(watch: Watch, layer: Node, codes: Tensor) -> None:
    """Record the stored codes of the weights behind one output of a float layer."""
    assert watch.index is not None
    assert codes.quant is not None
    params, data = codes.quant, np.asarray(codes.data)
    axis = current_registry().ops[layer.op].channel_axis(layer)
    channel = watch.index[1 if layer.attrs.get("layout") == "NCHW" else -1] % data.shape[axis]

    def of_channel(values: Array) -> Array:
        return np.ravel(np.broadcast_to(values, data.shape).take(channel, axis))

    watch.note(f"the channel's weights, as {codes.format_name} codes", _plain(of_channel(data)))
    if params.table:
        watch.note("their levels in the table", params.table.decode(of_channel(data)))
    watch.note("the scale of each", of_channel(params.spread(params.scales(), data.shape)))
    if np.any(params.zero_point):
        zero_points = params.spread(params.zero_points(), data.shape)
        watch.note("the zero point of each", of_channel(zero_points))
    if params.offset is not None:
        watch.note("the offset of each", of_channel(params.spread(params.offset, data.shape)))
    watch.note("the weights that they stand for", of_channel(dequantize(data, params)))


def _plain(codes: Array) -> Array:
    """Give small floats as float32, which text and JSON can hold."""
    return codes if codes.dtype.kind in "iu" else codes.astype(np.float32)
