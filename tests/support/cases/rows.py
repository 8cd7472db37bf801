"""Ops that combine the values along some axes."""

import math

from support.cases.catalog import ANY, BASIC, QUANTIZED, cases
from support.draws import like
from support.tflite_files import OneOp, options, result, stored


@cases("MEAN SUM REDUCE_MAX REDUCE_MIN", ANY)
@cases("REDUCE_PROD", "float32 int8 int16")
@cases("REDUCE_ALL REDUCE_ANY", "bool")
def reduction(draw, code, kind):
    x = draw.tensor(kind, draw.shape(largest=2 if code == "REDUCE_PROD" else 7))
    rank = x.values.ndim
    axes = draw.pick(
        [draw.integer(-rank, rank - 1) for _ in range(draw.integer(1, 3))],
        [1, 2][: rank - 1] or [0],
    )
    output = like(x)
    if code == "REDUCE_PROD":
        count = math.prod(x.values.shape[axis] for axis in {axis % rank for axis in axes})
        output = draw.output(kind, 0.05 * 4.0 ** (count - 1))
    elif code in ("MEAN", "SUM") and draw.integer(0, 2):
        output = draw.output(kind, 0.03 if code == "MEAN" else 0.3)
    return OneOp(code, [x, stored(axes)], [output], options("Reducer", keepDims=draw.flag()))


@cases("ARG_MAX ARG_MIN", f"{BASIC} int32")
def position(draw, code, kind):
    x, (dtype, number) = (
        draw.tensor(kind, draw.shape(largest=12)),
        draw.pick(("int32", 2), ("int64", 4)),
    )
    axis = stored([draw.integer(-x.values.ndim, x.values.ndim - 1)])
    return OneOp(
        code, [x, axis], [result(dtype)], options(code.title().replace("_", ""), outputType=number)
    )


@cases("TOPK_V2", ANY)
def top_k(draw, code, kind):
    x = draw.tensor(kind, (*draw.shape(0, 2), 60))
    return OneOp(code, [x, stored(draw.integer(1, 30))], [like(x), result("int32")])


def _rows(draw, kind):
    shape = (*draw.shape(0, 3), draw.pick(1, 2, 3, 10, 100))
    return draw.tensor(kind, shape, near=draw.pick(0.002, 0.03, 0.2, 3))


@cases("SOFTMAX", QUANTIZED)
@cases("LOG_SOFTMAX", "float32")
def softmax(draw, code, kind):
    params = {"uint8": (1 / 256, 0), "int8": (1 / 256, -128), "int16": (2**-15, 0)}.get(kind, ())
    table = options("Softmax", beta=draw.pick(1.0, 1.0, 0.3, 2.5)) if code == "SOFTMAX" else None
    return OneOp(code, [_rows(draw, kind)], [result(kind, *params)], table)


@cases("SOFTMAX", "int8+large uint8+large")
def large_softmax(draw, code, kind):
    """A float32 softmax and a fixed-point one part on about one output of 200,000."""
    dtype = kind.split("+")[0]
    output = result(dtype, 1 / 256, -128 if dtype == "int8" else 0)
    return OneOp(
        code, [draw.tensor(dtype, (8000, 6), 0.02)], [output], options("Softmax", beta=1.0)
    )


@cases("L2_NORMALIZATION", BASIC)
def normalization(draw, code, kind):
    params = {"uint8": (1 / 128, 128), "int8": (1 / 128, 0)}.get(kind, ())
    return OneOp(code, [_rows(draw, kind)], [result(kind, *params)], options("L2Norm"))


@cases("RFFT2D", "float32")
def spectrum(draw, code, kind):
    lengths = [draw.pick(1, 4, 8), draw.pick(2, 8, 32)]
    return OneOp(
        code, [draw.tensor(kind, draw.shape(2, 3, 12)), stored(lengths)], [result("complex64")]
    )
