"""Ops that give the same values in the same order, under another shape."""

import math

from qlab import Attr, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab_ops.guards import require_movable
from qlab_ops.signatures import FIRST_TYPE, integers


def _reshape_shape(node: Node, x: Operand, shape: Operand | None) -> Shape:
    # As in LiteRT, the input wins over the attribute, but only if it is a vector.
    sizes = shape.integers() if shape and shape.rank == 1 else node.attrs["new_shape"]
    if sizes is None:
        raise Error("It needs the new shape, as a second input or as the attribute new_shape.")
    count, known = math.prod(x.shape), math.prod(size for size in sizes if size != -1)
    result = tuple(count // max(known, 1) if size == -1 else size for size in sizes)
    if math.prod(result) != count or sizes.count(-1) > 1 or min(result, default=0) < 0:
        raise Error(f"The {count} values of the shape {x.shape} do not fill the shape {sizes}.")
    return result


def prepare_reshape(site: Site, x: Operand, *_: Operand | None) -> Plan:
    """Give the input the output's shape. Nothing is copied."""
    require_movable(site, x)
    shape = site.output.shape
    if not x.shape or not shape or 0 in shape:
        return Plan(lambda x, *_: x.reshape(shape))
    return Plan(lambda x, *_: x.reshape(-1, *shape[1:]), batch_inputs=(0,))


OPS = (
    OpDef(
        "reshape",
        "Gives the values a new shape, in which one size may be -1.",
        (Input("x"), Input("shape", "setting", optional=True)),
        attrs={"new_shape": Attr(None, convert=integers)},
        types=FIRST_TYPE,
        shapes=_reshape_shape,
        keeps_quantization=True,
        rounds=False,
    ),
)
KERNELS = (Kernel("reshape", prepare_reshape),)
