"""Pools and resizing."""

from support.cases.catalog import QUANTIZED, cases
from support.draws import like
from support.tflite_files import PADDINGS, OneOp, options, stored


@cases("AVERAGE_POOL_2D MAX_POOL_2D", QUANTIZED)
@cases("L2_POOL_2D", "float32")
def pool(draw, code, kind):
    window, stride = draw.shape(2, 2, 5), draw.shape(2, 2, 3)
    padding = draw.pick("same", "valid")
    image = [draw.integer(size if padding == "valid" else 1, 12) for size in window]
    x = draw.tensor(kind, (draw.pick(1, 2), *image, draw.integer(1, 9)))
    table = options(
        "Pool2D",
        padding=PADDINGS[padding],
        strideH=stride[0],
        strideW=stride[1],
        filterHeight=window[0],
        filterWidth=window[1],
        fusedActivationFunction=draw.activation(),
    )
    return OneOp(code, [x], [like(x)], table)


@cases("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", QUANTIZED)
def resize(draw, code, kind):
    x = draw.tensor(kind, (draw.pick(1, 2), *draw.shape(3, 3, 9)))
    size = draw.pick(draw.shape(2, 2, 20), [2 * n for n in x.values.shape[1:3]])
    corners, centres = draw.pick((False, False), (True, False), (False, True))
    table = options(code.title().replace("_", ""), alignCorners=corners, halfPixelCenters=centres)
    return OneOp(code, [x, stored(size)], [like(x)], table)
