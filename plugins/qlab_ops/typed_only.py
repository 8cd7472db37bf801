"""Ops that have a signature and a type rule, but no kernel."""

from collections.abc import Sequence

import numpy as np

from qlab import Attr, Input, Node, OpDef, Tensor
from qlab.quant import DType
from qlab_ops.binary import TWO_INPUTS
from qlab_ops.signatures import (
    FIRST_TYPE,
    FLAG,
    LAYOUT,
    always,
    integers,
    type_from_attr,
    type_name,
    type_of_input,
    whole_number,
)


def _resize_type(
    node: Node, inputs: Sequence[DType | None], outputs: Sequence[Tensor]
) -> DType | None:
    # TOCO resized floats only. Today's files resize codes too, and say so with parameters.
    return inputs[0] if outputs[0].quant else np.dtype(np.float32)


def _like_input(name: str, summary: str, *settings: str, **attrs: Attr) -> OpDef:
    inputs = (Input("x"), *(Input(setting, "setting") for setting in settings))
    return OpDef(name, summary, inputs, attrs=attrs, types=FIRST_TYPE, shapes=None)


_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")

OPS = (
    *(
        OpDef(name, f"Tells where a {sign} b.", TWO_INPUTS, types=always("bool"))
        for name, sign in (
            ("less", "<"),
            ("less_equal", "<="),
            ("greater", ">"),
            ("greater_equal", ">="),
        )
    ),
    *(
        _like_input(name, "Reduces along some axes.", "axes", keep_dims=FLAG)
        for name in ("reduce_max", "reduce_min", "reduce_sum", "reduce_all", "mean")
    ),
    _like_input("pad", "Adds real zeros around a tensor.", "paddings"),
    _like_input(
        "strided_slice",
        "Slices as Python does.",
        *("begin", "end", "strides"),
        offset=FLAG,
        **dict.fromkeys(_MASKS, whole_number(0)),
    ),
    _like_input("slice", "Cuts out a block.", "begin", "size"),
    _like_input("squeeze", "Drops axes of size 1.", axes=Attr((), convert=integers)),
    _like_input("tile", "Repeats a tensor.", "multiples"),
    _like_input("transpose", "Reorders the axes.", "order"),
    _like_input("floor", "Rounds down."),
    _like_input(
        "gather", "Picks by index.", "indices", axis=whole_number(0), batch_dims=whole_number(0)
    ),
    _like_input("space_to_batch", "Moves blocks of pixels to axis 0.", "block", "paddings"),
    _like_input("batch_to_space", "Moves axis 0 to blocks of pixels.", "block", "crops"),
    OpDef(
        "resize_bilinear",
        "Resizes an image by linear interpolation.",
        (Input("x"), Input("size", "setting")),
        attrs={"align_corners": FLAG, "half_pixel_centers": FLAG, "layout": LAYOUT},
        types=_resize_type,
        shapes=None,
    ),
    OpDef(
        "shape",
        "Gives a tensor's shape.",
        attrs={"to": Attr("int32", convert=type_name)},
        types=type_from_attr,
        shapes=lambda node, x: (x.rank,),
    ),
    OpDef(
        "split",
        "Cuts a tensor into equal parts.",
        (Input("axis", "setting"), Input("x")),
        outputs=lambda attrs: attrs["parts"],
        attrs={"parts": whole_number(2)},
        types=type_of_input(1),
        shapes=None,
    ),
    OpDef(
        "switch",
        "TensorFlow's branch: sends x to one of two outputs.",
        (Input("x"), Input("condition")),
        outputs=2,
        types=FIRST_TYPE,
        shapes=lambda node, x, condition: x.shape,
    ),
)
KERNELS = ()
