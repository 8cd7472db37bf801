"""The bytes of a constant: plain, packed two or four to a byte, or sparse."""

import math

import numpy as np

from qlab import Array, Error, Shape, current_limits
from qlab.quant import parse_type
from qlab_tflite.tables import Table

_DENSE_AXIS = 0  # the schema's DimensionType.DENSE


def decode_constant(raw: Array, type_name: str, shape: Shape, sparsity: Table | None) -> Array:
    """Give a constant's values from its buffer's bytes."""
    dtype, bits = parse_type(type_name)
    count = math.prod(shape)
    if bits or sparsity is not None or count == 0:  # the file's size is no bound on these
        current_limits().check_array(shape, dtype.itemsize, "the unpacked constant")
    raw = raw[: count * dtype.itemsize]
    if bits:
        values = _unpack(raw, bits, signed=dtype.kind == "i")
    elif dtype.kind == "b":
        values = raw != 0
    else:
        values = raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)
    if sparsity is not None:
        return _densify(values, shape, sparsity)
    if len(values) < count:
        raise Error(f"Its buffer holds {len(values)} values, too few for the shape {shape}.")
    return np.require(values[:count].reshape(shape), requirements="A")  # int64 may be unaligned


def encode_constant(values: Array, bits: int | None) -> Array:
    """Give the bytes of a dense constant."""
    raw = np.frombuffer(values.tobytes(), np.uint8)
    if bits is None:
        return raw
    groups = np.pad(raw & (1 << bits) - 1, (0, -len(raw) % (8 // bits))).reshape(-1, 8 // bits)
    return np.asarray(np.bitwise_or.reduce(groups << np.arange(0, 8, bits, dtype=np.uint8), axis=1))


def _unpack(raw: Array, bits: int, *, signed: bool) -> Array:
    """Split each byte into its values, the lowest bits first."""
    # Each value goes to the top of a byte, so that shifting it back down extends its sign.
    at_top = raw[:, np.newaxis] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.ravel(at_top.view(np.int8 if signed else np.uint8) >> (8 - bits))


def _densify(values: Array, shape: Shape, sparsity: Table) -> Array:
    """Put the stored values at their places.

    The storage is a tree with one level per axis, in `TraversalOrder`. A dense level has every
    child, and a sparse one lists those that it has. An axis that is cut into blocks appears twice:
    once counting blocks and once, as an extra axis, counting within the block.
    """
    order, blocked = sparsity.items("TraversalOrder"), sparsity.items("BlockMap")
    try:
        levels = dict(zip(order, sparsity.items("DimMetadata"), strict=True))
        if sorted(order) != list(range(len(shape) + len(blocked))) or len(blocked) > len(shape):
            raise ValueError("the levels are not the axes")
        paths = np.zeros((1, 0), np.int64)  # one row of coordinates per branch so far
        for level in levels.values():
            counts, children = _branches(level, len(paths), math.prod(shape))
            paths = np.column_stack([np.repeat(paths, counts, axis=0), children])

        coordinates = dict(zip(order, paths.T, strict=True))
        for inner, axis in enumerate(blocked, start=len(shape)):
            coordinates[axis] = coordinates[axis] * levels[inner]["DenseSize"] + coordinates[inner]
        dense = np.zeros(shape, values.dtype)
        # Unlike plain indexing, this refuses a negative coordinate.
        places = np.ravel_multi_index([coordinates[axis] for axis in range(len(shape))], shape)
        dense.reshape(-1)[places] = values[: len(paths)].reshape(len(paths))
    except (ValueError, IndexError, KeyError, TypeError, AttributeError):
        raise Error(f"Its sparse layout does not fit the shape {shape}.") from None
    dense.flags.writeable = False  # or the tensor would copy it
    return dense


def _branches(level: Table, parents: int, most: int) -> tuple[Array, Array]:
    """Give how many children each parent has, and the coordinates of all children."""
    if level["Format"] == _DENSE_AXIS:
        size = level["DenseSize"]
        if not 0 <= size * max(parents, 1) <= most:
            raise ValueError("more branches than places")
        current_limits().check_array((parents, size), 8, "the constant's coordinates")
        return np.full(parents, size), np.tile(np.arange(size), parents)
    children = level["ArrayIndices"]["Values"]
    counts = np.diff(level["ArraySegments"]["Values"].astype(np.int64))
    if len(counts) != parents or counts.sum() != len(children):
        raise ValueError("the segments do not cover the indices")
    return counts, children
