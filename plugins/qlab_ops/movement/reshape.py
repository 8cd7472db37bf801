"""Reading a tensor's shape, and giving its values another."""

import math

import numpy as np

from qlab import Array, Attr, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site, Watch
from qlab_ops.shared.guards import output_clamp, require_movable
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG, integers, type_from_attr, type_name


def _reshape_shape(node: Node, x: Operand, shape: Operand | None) -> Shape:
    # As in LiteRT, the input wins over the attribute, but only if it is a vector.
    sizes = shape.integers() if shape and shape.rank == 1 else node.attrs["new_shape"]
    if sizes is None:
        raise Error("It needs the new shape, as a second input or as the attribute new_shape.")
    if node.attrs["zero_copies"]:  # as in ONNX, 0 means the input's own size
        sizes = tuple(x.shape[a] if n == 0 and a < x.rank else n for a, n in enumerate(sizes))
    count, known = math.prod(x.shape), math.prod(size for size in sizes if size != -1)
    left_over = count // max(known, 1)
    if x.shape[:1] == sizes[:1] == (0,):  # with no samples, the other axes still tell the size
        left_over = math.prod(x.shape[1:]) // max(math.prod(n for n in sizes[1:] if n != -1), 1)
    result = tuple(left_over if size == -1 else size for size in sizes)
    if math.prod(result) != count or sizes.count(-1) > 1 or min(result, default=0) < 0:
        raise Error(f"The {count} values of the shape {x.shape} do not fill the shape {sizes}.")
    return result


def prepare_reshape(site: Site, x: Operand, *_: Operand | None) -> Plan:
    """Give the input the output's shape. Nothing is copied."""
    require_movable(site, x)
    shape = site.output.shape
    batched = bool(x.shape and shape and 0 not in shape)

    def run(x: Array, *_: Array | None) -> Array:
        return x.reshape((-1, *shape[1:]) if batched else shape)

    def unclamped(watch: Watch, x: Array, *_: Array | None) -> Array:
        if watch.index is not None:
            watch("its place among all values", np.arange(x.size).reshape(shape))
        return watch("copied", run(x))

    if site.output.dtype.kind not in "iu":
        return Plan(run, (0,) * batched)
    return Plan(run, (0,) * batched, clamp=output_clamp(site), unclamped=unclamped)


def prepare_shape(site: Site, x: Operand) -> Plan:
    """Give the sizes of one sample's axes."""
    return Plan(lambda _: np.array(x.shape, site.output.dtype))


OPS = (
    OpDef(
        "shape",
        "Gives a tensor's shape.",
        attrs={"to": Attr("int32", convert=type_name)},
        types=type_from_attr,
        shapes=lambda node, x: (x.rank,),
        rounds=False,
        reads_only_shapes=True,
    ),
    OpDef(
        "reshape",
        "Gives the values a new shape, in which one size may be -1.",
        (Input("x"), Input("shape", "setting", optional=True)),
        attrs={"new_shape": Attr(None, convert=integers), "zero_copies": FLAG},
        types=FIRST_TYPE,
        shapes=_reshape_shape,
        keeps_quantization=True,
        rounds=False,
        only_moves=True,
    ),
)
KERNELS = (Kernel("reshape", prepare_reshape), Kernel("shape", prepare_shape))
