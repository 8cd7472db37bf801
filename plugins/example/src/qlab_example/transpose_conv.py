"""MediaPipe's custom op: a transposed convolution that adds a bias."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

import qlab

# The options are a C struct of three int32: the padding, and the strides across and down.
_OPTIONS = struct.Struct("<3i")
_PADDINGS = {1: "same", 2: "valid"}


def _decode(options: bytes) -> dict[str, Any]:
    if len(options) < _OPTIONS.size:
        raise qlab.Error(f"Its options have {len(options)} bytes, but need {_OPTIONS.size}.")
    padding, across, down = _OPTIONS.unpack_from(options)
    return {"padding": _PADDINGS.get(padding, padding), "stride": (down, across)}


def _encode(attrs: Mapping[str, Any]) -> bytes:
    (down, across), numbers = attrs["stride"], {name: n for n, name in _PADDINGS.items()}
    return _OPTIONS.pack(numbers[attrs["padding"]], across, down)


def _stride(value: Any) -> tuple[int, ...]:
    pair = tuple(map(int, np.broadcast_to(value, 2)))
    if min(pair) < 1:
        raise ValueError("a stride is at least 1")
    return pair


def _shape(
    node: qlab.Node, x: qlab.Operand, weights: qlab.Operand, bias: qlab.Operand
) -> qlab.Shape:
    """With "same", each side grows by just its stride. With "valid", all that is painted stays."""
    if (x.rank, weights.rank) != (4, 4) or (*bias.shape, x.shape[3]) != weights.shape[::3]:
        raise qlab.Error(f"Weights {weights.shape} and a bias {bias.shape} do not fit {x.shape}.")
    sides = [
        size * stride if node.attrs["padding"] == "same" else (size - 1) * stride + window
        for size, stride, window in zip(
            x.shape[1:3], node.attrs["stride"], weights.shape[1:3], strict=True
        )
    ]
    return (x.shape[0], *sides, weights.shape[0])


OP = qlab.OpDef(
    "mediapipe_transpose_conv",
    "Transposed convolution, with weights (output channels, height, width, input channels).",
    inputs=(
        qlab.Input("x"),
        qlab.Input("weights", "weights", channel_axis=0),
        qlab.Input("bias", "bias", channel_axis=0),
    ),
    attrs={
        "stride": qlab.Attr((1, 1), convert=_stride),
        "padding": qlab.Attr("valid", ("valid", "same")),
    },
    shapes=_shape,
    multiply_adds=lambda node, y, x, weights, bias: np.prod((*x.shape, *weights.shape[:3])),
    spellings={"tflite": qlab.Spelling("Convolution2DTransposeBias", _decode, _encode)},
)


@qlab.kernel(OP.name)
def prepare_float(
    site: qlab.Site, x: qlab.Operand, weights: qlab.Operand, bias: qlab.Operand
) -> qlab.Plan:
    """Each input pixel paints its window: y[s r + i, s c + j] += x[r, c] . w[i, j].

    Matches LiteRT's default path to rounding error.
    """
    if x.type_name != "float32":
        raise qlab.Declined(f"the input is {x.type_name}, and MediaPipe has the op only in float32")
    (_, rows, columns, _), (_, height, width, channels) = x.shape, site.output.shape
    (down, across), window = site.attrs["stride"], weights.shape[1:3]
    painted = ((rows - 1) * down + window[0], (columns - 1) * across + window[1])
    # What sticks out is cut off on both sides, an odd cell at the end.
    top, left = (
        max(size - kept, 0) // 2 for size, kept in zip(painted, (height, width), strict=True)
    )
    room = (max(painted[0], height), max(painted[1], width))

    def run(x: qlab.Array, weights: qlab.Array, bias: qlab.Array) -> qlab.Array:
        canvas = np.zeros((len(x), *room, channels), np.float32)
        for i, j in np.ndindex(window):
            canvas[:, i::down, j::across][:, :rows, :columns] += x @ weights[:, i, j].T
        return np.asarray(canvas[:, top : top + height, left : left + width] + bias)

    return qlab.Plan(run, batch_inputs=(0,))
