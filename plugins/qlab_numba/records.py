"""What the preparing code hands to the compiled code.

These are named tuples, which Numba can read. Each field has one fixed type, whatever the model, so
each kernel is compiled just once. For the same reason int8 and uint8 codes both travel as bytes.

Numba widens all integer arithmetic to int64. LLVM narrows it again, and so fits more values in a
vector, only where all operands were narrow. Hence the narrow types of some fields.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

# All arrays are flat and contiguous. `NDArray` would hide the element type at run time.
Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
Int16s: TypeAlias = np.ndarray[Any, np.dtype[np.int16]]
Int32s: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]
Int64s: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Float32s: TypeAlias = np.ndarray[Any, np.dtype[np.float32]]
Float64s: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
InputBytes: TypeAlias = Annotated[Bytes, "read only"]
InputFloats: TypeAlias = Annotated[Float32s, "read only"]

LANES = 8  # the int32 values in a vector
TILE_PIXELS, TILE_CHANNELS = 4, 2 * LANES  # a tile of sums takes half of AVX2's 16 registers
TALLY_COPIES = 4  # a histogram has this many bins for each value; compiled/sinks.py says why
FAR_OUTSIDE = 2**30  # beyond every code, yet safe to convert to int32

# The rounding modes that are compiled in. A kernel gets a mode's position in this list.
MODES = ("half-away", "half-even", "half-up", "floor", "toward-zero")
# Each built-in rescaling rule is computed in one of these four forms.
ROUND_TWICE, ROUND_ONCE, IN_FLOAT32, IN_FLOAT64 = range(4)
# What a pool computes from each window.
LARGEST, AVERAGE, RESCALED_SUM = range(3)


class Centering(NamedTuple):
    """Reads a byte as q - z, which is (byte ^ flip) - zero. `flip` is 128 for int8, else 0."""

    flip: np.uint8
    zero: np.int16


class Sweep(NamedTuple):
    """The path of a window along one axis of an image."""

    size: int  # of the image
    window: int
    stride: int
    dilation: int
    padding: int  # the cells before the image
    positions: int  # the size of the output
    reach: int  # from the window's first cell to its last, gaps included
    span: int  # from the first window's first cell to the last window's last


class Windows(NamedTuple):
    """All positions of a window on an NHWC image."""

    rows: Sweep
    columns: Sweep
    channels: int


class Filters(NamedTuple):
    """A layer's weights, cut into blocks of TILE_CHANNELS outputs. `packing` explains the order."""

    outputs: int
    depthwise: bool
    weights: Int16s  # (block, step, 2 vectors)
    bias: Int32s  # (block, 2 vectors)
    offsets: Int64s  # for each step: from a window's corner to the inputs that it reads
    first_input: Int64s  # for each block: a channel
    first_output: Int64s


class Scaling(NamedTuple):
    """A rescaling rule with its multipliers. Each form fills only its own arrays.

    Each array has one entry per channel, repeated up to the length `period`. That is a multiple of
    both the channels and LANES, so a loop can read whole vectors and needs no remainder.
    """

    form: int
    period: int
    left_shift: Int32s  # ROUND_TWICE
    mantissa: Int32s
    early_shift: Int32s  # all bits of the right shift but the last
    last_shift: Int32s  # that last bit, or 0 if there is no right shift
    ties_down_below: Int32s
    factor: Int64s  # ROUND_ONCE
    shift: Int64s
    real32: Float32s  # IN_FLOAT32
    real64: Float64s  # IN_FLOAT64


class Sink(NamedTuple):
    """Where a kernel writes its results: `codes` gets clamp(zero_point + value, low, high).

    Unless `bins` is empty, it gets a histogram of the codes before the clamp, from `first` on.
    """

    codes: Bytes
    zero_point: np.int16
    low: np.int16
    high: np.int16
    bins: Int64s  # (value - first, TALLY_COPIES)
    first: np.int32
