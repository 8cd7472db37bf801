"""Ops that only move values."""

import math

import numpy as np

from support.cases.catalog import ANY, BASIC, QUANTIZED, cases
from support.draws import like
from support.tflite_files import OneOp, fed, options, result, stored


def _moving(code, x, *settings, table=None, outputs=1):
    return OneOp(code, [x, *map(stored, settings)], [like(x) for _ in range(outputs)], table)


def _axis(draw, x, extra=0):
    return draw.integer(-x.values.ndim - extra, x.values.ndim - 1 + extra)


@cases("RESHAPE", ANY)
def reshape(draw, code, kind):
    x = draw.tensor(kind, draw.shape())
    sizes = [*draw.rng.permutation(x.values.shape).tolist(), *[1] * draw.integer(0, 1)]
    if draw.flag():
        sizes[draw.integer(0, len(sizes) - 1)] = -1
    if draw.flag():
        return _moving(code, x, table=options("Reshape", newShape=sizes))
    return _moving(code, x, sizes)


@cases("SHAPE", BASIC)
def shape(draw, code, kind):
    dtype, number = draw.pick(("int32", 2), ("int64", 4))
    return OneOp(
        code, [draw.tensor(kind, draw.shape())], [result(dtype)], options("Shape", outType=number)
    )


@cases("SQUEEZE", ANY)
def squeeze(draw, code, kind):
    x = draw.tensor(kind, draw.shape(2, 5, 2))
    axes = [
        a - draw.pick(0, x.values.ndim)
        for a, n in enumerate(x.values.shape)
        if n == 1 and draw.flag()
    ]
    return _moving(code, x, table=options("Squeeze", squeezeDims=axes))


@cases("EXPAND_DIMS", ANY)
def expand_dims(draw, code, kind):
    x = draw.tensor(kind, draw.shape())
    return _moving(code, x, _axis(draw, x, extra=1))


@cases("TRANSPOSE REVERSE_V2 TILE BROADCAST_TO", ANY)
def rearrange(draw, code, kind):
    x = draw.tensor(kind, draw.shape(1, 5, 3))
    setting = {
        "TRANSPOSE": draw.rng.permutation(x.values.ndim).tolist(),
        "REVERSE_V2": [_axis(draw, x)],
        "TILE": [draw.integer(1, 3) for _ in x.values.shape],
        "BROADCAST_TO": [2, *(draw.integer(1, 3) if n == 1 else n for n in x.values.shape)],
    }
    return _moving(code, x, setting[code])


@cases("FILL", "float32 int8 int32")
def fill(draw, code, kind):
    value = draw.tensor(kind, ())
    return OneOp(code, [stored(draw.shape()), value], [like(value)])


@cases("PAD PADV2 MIRROR_PAD", ANY)
def pad(draw, code, kind):
    x = draw.tensor(kind, draw.shape())
    case = _moving(
        code, x, [[draw.integer(0, n - 1), draw.integer(0, n - 1)] for n in x.values.shape]
    )
    if code == "PADV2":
        case.inputs.append(stored(draw.values(kind, (1,)), x.scale, x.zero_point))
    table = options("MirrorPad", mode=draw.pick(0, 1)) if code == "MIRROR_PAD" else None
    return OneOp(code, case.inputs, case.outputs, table)


@cases("SLICE", ANY)
def block(draw, code, kind):
    x = draw.tensor(kind, draw.shape())
    begin = [draw.integer(0, n - 1) for n in x.values.shape]
    sizes = [
        draw.pick(-1, draw.integer(1, n - b)) for n, b in zip(x.values.shape, begin, strict=True)
    ]
    return _moving(code, x, begin, sizes)


@cases("STRIDED_SLICE", ANY)
def strided_slice(draw, code, kind):
    x, entries = draw.tensor(kind, draw.shape(largest=8)), []
    masks = dict.fromkeys(("begin", "end", "shrinkAxis", "newAxis", "ellipsis"), 0)
    skipped = draw.pick(0, 0, 0, 1)
    for size in [None] * skipped + list(x.values.shape[2 * skipped :]):
        if len(entries) == 1 and draw.integer(0, 4) == 0:
            masks["newAxis"] |= 1 << len(entries)
            entries.append((0, 0, 1))
        bit, step = 1 << len(entries), draw.pick(1, 1, 2, 3, -1, -2)
        if size is None or draw.integer(0, 4) == 0:
            masks["shrinkAxis" if size else "ellipsis"] |= bit
            start = draw.integer(-size, size - 1) if size else 0
            entries.append((start, start + 1, 1))
            continue
        first, last = sorted(draw.integer(0, size - 1) for _ in range(2))
        start, stop = (first, last + 1) if step > 0 else (last, first - 1 - size)
        entries.append((start - draw.pick(0, size), stop, step))
        masks["begin"] |= draw.pick(0, bit)
        masks["end"] |= draw.pick(0, bit)
    table = options("StridedSlice", **{f"{name}Mask": mask for name, mask in masks.items()})
    return _moving(code, x, *zip(*entries, strict=True), table=table)


@cases("STRIDED_SLICE", "int8+offset")
def strided_slice_by_lengths(draw, code, kind):
    x, entries = draw.tensor("int8", draw.shape(largest=8)), []
    for size in x.values.shape:
        start, step = draw.integer(0, size - 1), draw.pick(1, 1, 2, -1, -2)
        step = step if start else 1  # going backwards, LiteRT cannot take in the first value
        length = draw.integer(1, size - start) if step > 0 else -draw.integer(1, start)
        entries.append((start - draw.pick(0, size), length, step))
    table = options("StridedSlice", offset=True, beginMask=draw.integer(0, 1), endMask=draw.flag())
    return _moving(code, x, *zip(*entries, strict=True), table=table)


@cases("SPLIT SPLIT_V UNPACK", ANY)
def split(draw, code, kind):
    sizes, parts = list(draw.shape()), draw.integer(1, 3)
    axis = draw.integer(-len(sizes), len(sizes) - 1)
    lengths = {
        "SPLIT": [2] * parts,
        "SPLIT_V": list(draw.shape(parts, parts)),
        "UNPACK": [1] * parts,
    }[code]
    sizes[axis] = sum(lengths)
    x = draw.tensor(kind, sizes)
    if code == "UNPACK":
        return _moving(code, x, table=options("Unpack", num=parts, axis=axis), outputs=parts)
    if code == "SPLIT":
        return OneOp(
            code, [stored(axis), x], [like(x) for _ in lengths], options("Split", numSplits=parts)
        )
    lengths[0] = draw.pick(lengths[0], -1)
    return _moving(code, x, lengths, axis, table=options("SplitV", numSplits=parts), outputs=parts)


@cases("PACK", ANY)
def pack(draw, code, kind):
    x = draw.tensor(kind, draw.shape(0, 3))
    parts = [
        x,
        *(
            fed(draw.values(kind, x.values.shape), x.scale, x.zero_point)
            for _ in range(draw.integer(0, 2))
        ),
    ]
    table = options("Pack", valuesCount=len(parts), axis=_axis(draw, x, extra=1))
    return OneOp(code, parts, [like(x)], table)


@cases("CONCATENATION", ANY)
def concat(draw, code, kind):
    sizes, shared = list(draw.shape(largest=9)), draw.params(kind)
    axis, parts = draw.integer(-len(sizes), len(sizes) - 1), []
    for _ in range(draw.integer(1, 4)):
        sizes[axis] = draw.integer(1, 9)
        # LiteRT rescales uint8, and refuses to for the other types.
        params = draw.pick(shared, draw.params(kind)) if kind == "uint8" else shared
        parts.append(fed(draw.values(kind, sizes), *params))
    return OneOp(code, parts, [result(kind, *shared)], options("Concatenation", axis=axis))


@cases("GATHER", ANY)
def gather(draw, code, kind):
    x = draw.tensor(kind, draw.shape())
    axis = _axis(draw, x)
    batch_dims = draw.integer(0, axis % x.values.ndim)
    sizes = (*x.values.shape[:batch_dims], *draw.shape(0, 2, 3))
    indices = draw.rng.integers(0, x.values.shape[axis], sizes, draw.pick("int32", "int64"))
    return OneOp(
        code, [x, stored(indices)], [like(x)], options("Gather", axis=axis, batchDims=batch_dims)
    )


@cases("GATHER_ND", ANY)
def gather_nd(draw, code, kind):
    x = draw.tensor(kind, draw.shape())
    limits = x.values.shape[: draw.integer(1, x.values.ndim)]
    indices = draw.rng.integers(0, limits, (2, *draw.shape(0, 2, 3), len(limits)), "int32")
    return OneOp(code, [x, fed(indices)], [like(x)])


@cases("DEPTH_TO_SPACE SPACE_TO_DEPTH", BASIC)
def blocks_and_depth(draw, code, kind):
    size = draw.integer(1, 3)
    factors = (1, 1, 1, size**2) if code == "DEPTH_TO_SPACE" else (1, size, size, 1)
    x = draw.tensor(kind, np.multiply(draw.shape(4, 4, 3), factors))
    return _moving(code, x, table=options(code.title().replace("_", ""), blockSize=size))


@cases("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", QUANTIZED)
def blocks_and_batch(draw, code, kind):
    steps = draw.shape(1, 2, 3)
    image, edges = (
        [draw.integer(3, 6) for _ in steps],
        [[draw.integer(0, 1) for _ in "ab"] for _ in steps],
    )
    if code == "SPACE_TO_BATCH_ND":
        sizes = (draw.pick(1, 2), *(np.multiply(image, steps) - np.sum(edges, 1)), 2)
    else:
        sizes = (draw.pick(1, 2) * math.prod(steps), *image, 2)
    return _moving(code, draw.tensor(kind, sizes), steps, edges)
