"""A model's tensors as its file holds them: their places, their formats, and one row's blocks."""

import math
import re
from dataclasses import dataclass

import numpy as np

from qlab.analysis.formats.block import Block
from qlab.graph import Graph, Node, Tensor
from qlab.quant.blocks import PER_CHANNEL, PER_TENSOR, Blocks
from qlab.quant.grid import Grid
from qlab.quant.scales import Scales
from qlab.runtime import inputs_by_role
from qlab.support.errors import Error
from qlab.support.frozen import Array

_MOST_BITS = 16  # a wider grid, such as an int32 bias's, has too many levels to list
_LAYER_NUMBER = re.compile(r"(?<=\.)\d{1,6}(?=\.)")


@dataclass(frozen=True, eq=False)
class StoredRow:
    """One row of a tensor, with the blocks that cover it. Plain or 32-bit numbers have none.

    Attributes:
        decoded: The real values that the file holds.
        width: How many of them share a scale.
        scales: Those of each block.
        grid: The levels that each scale multiplies.
    """

    decoded: Array
    width: int = 0
    scales: Scales | None = None
    grid: Grid | None = None

    def columns(self, column: int) -> slice:
        """Give the columns of the block that holds this one."""
        start = column - column % self.width
        return slice(start, min(start + self.width, len(self.decoded)))

    def scales_at(self, column: int) -> Scales:
        """Give the scale of the block that holds a column, with its offset or zero point."""
        assert self.scales is not None
        return self.scales.part(slice(column // self.width, column // self.width + 1))

    def clamps(self) -> Array:
        """Give each block's lowest and highest level, in a row of two."""
        assert self.scales is not None
        assert self.grid is not None
        with np.errstate(all="ignore"):
            return np.sort(self.scales.real(np.array([self.grid.bounds])), axis=1)

    def block(self, column: int, before: Array | None = None) -> Block:
        """Give the block that holds a column. `before` is the row before it was quantized."""
        assert self.grid is not None
        columns, scales = self.columns(column), self.scales_at(column)
        decoded = self.decoded[columns]
        values = decoded if before is None else before[columns]
        with np.errstate(all="ignore"):
            levels = np.unique(scales.real(self.grid.levels[np.newaxis]))
            clipped = self.grid.clips(scales.steps(values[np.newaxis]))[0] & (values != decoded)
        return Block(values, decoded, clipped, levels)


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A constant with its place in the model. `shape` is that of the values that it stands for.

    Of "blk.3.attn_q.weight", the `layer` is 3 and the `kind` is "blk.N.attn_q.weight". A name with
    no such number has the layer None, and is its own kind.
    """

    tensor: Tensor
    shape: tuple[int, ...]
    layer: int | None
    kind: str
    stored_bytes: int

    @property
    def format_name(self) -> str:
        """The name of its number format, or else of its type."""
        params = self.tensor.quant
        return params.format.name if params and params.format else self.tensor.format_name

    @property
    def size(self) -> int:
        """The number of its values."""
        return math.prod(self.shape)

    @property
    def blocks(self) -> Blocks:
        """Which values share a scale. If there are no scales, it only says how the rows run."""
        params = self.tensor.quant if self.tensor.is_quantized else None
        if params and params.blocks:
            return params.blocks
        if params and params.per_channel and params.axis is not None:
            axes = range(len(self.shape))
            return Blocks(PER_CHANNEL, tuple(axis for axis in axes if axis != axes[params.axis]))
        return Blocks(PER_TENSOR)

    def row(self, index: int) -> StoredRow | None:
        """Decode one row, and no other. Give None for a packed type that is no format of qlab's."""
        tensor, blocks = self.tensor, self.blocks
        assert tensor.data is not None
        if tensor.packed_as:
            return None
        if tensor.quant_fault:
            raise Error(f"{tensor.name} cannot be read: {tensor.quant_fault}.")
        codes, params = blocks.as_matrix(tensor.data)[index], tensor.quant
        if not (params and tensor.is_quantized) or (params.format and not params.format.scale_rule):
            return StoredRow(codes.astype(np.float32))

        (height, width), counts = blocks.tile(self.shape), blocks.counts(self.shape)

        def of_row(entries: Array) -> Array:
            by_block = np.reshape(entries, counts if np.size(entries) > 1 else ())
            return np.array(np.broadcast_to(by_block, counts)[index // height], np.float32)

        offset = None if params.offset is None else of_row(params.offset)
        zero_point = of_row(params.zero_points()) if params.zero_points().any() else None
        scales = Scales(of_row(params.scales()), zero_point, offset)
        grid = params.format.grid if params.format else params.grid(codes.dtype)
        by_block = Blocks((1, width))
        levels = by_block.split(np.asarray(grid.decode(codes), np.float32))
        with np.errstate(all="ignore"):
            decoded = scales.part(slice(len(levels))).real(levels)
        decoded = by_block.join(decoded, codes.shape)
        if grid.bits > _MOST_BITS:
            return StoredRow(decoded)
        return StoredRow(decoded, width, scales, grid)


def stored_tensors(graph: Graph) -> dict[str, StoredTensor]:
    """Give a model's weights by name, in the order in which they are read. None is decoded.

    Small settings of its nodes, such as a new shape, are left out.
    """
    found, decoders = {}, dict[str, Tensor]()
    for node in graph.order:
        inputs = [decoders.get(name, graph.tensors[name]) for name in node.present_inputs]
        if len(inputs) == 1 and inputs[0].data is not None and graph.readers(node.outputs[0]):
            decoders[node.outputs[0]] = inputs[0]  # it takes its place at the node that uses it
            continue
        for read, tensor in zip(node.present_inputs, inputs, strict=True):
            name, data = tensor.name, tensor.data
            if data is None or not (data.ndim and data.size) or name in found:
                continue
            is_named = "weight" in name or "bias" in name
            if is_named or data.ndim > 1 or tensor.is_quantized or node.unsupported:
                # Of packed bytes, only their decoder knows how many values they hold.
                sizes = graph.tensors[read].shape if tensor.packed_as else None
                shape = tuple(size for size in sizes or data.shape if isinstance(size, int))
                place = _place(graph, node, tensor)
                number = _LAYER_NUMBER.search(place)
                layer, kind = int(number[0]) if number else None, _LAYER_NUMBER.sub("N", place, 1)
                found[name] = StoredTensor(tensor, shape, layer, kind, tensor.stored_bytes)
    if not found:
        raise Error(f"{graph.name} has no weights.")
    return found


def _place(graph: Graph, reader: Node, tensor: Tensor) -> str:
    """Give a tensor's name. If a pass has renamed a language model's, name it by its reader."""
    if not graph.language or reader.unsupported or tensor.name.endswith((".weight", ".bias")):
        return tensor.name
    is_bias = any(bias is tensor for bias in inputs_by_role(reader, graph.tensors).bias)
    return f"{reader.name}.{'bias' if is_bias else 'weight'}"
