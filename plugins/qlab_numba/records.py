"""What the preparing code hands to the compiled code.

In the preparing code these named tuples hold numbers and arrays. The compiled loops get the same
tuples, with a `Value` for each number and a `Buffer` for each array. `Any` allows for both.
Codes of either sign travel as bytes.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

FAR_OUTSIDE = 2**30  # beyond every code, yet safe to convert to int32
SLACK = 256  # the bytes after an output or a buffer that a last, partial vector may touch
TALLY_COPIES = 4  # a histogram has this many bins for each value; compiled/sinks.py says why
ERF_REACH, ERF_STEPS_PER_UNIT = 11, 1024  # of the NumPy kernel's table for the error function
MODES = ("half-away", "half-even", "half-up", "floor", "toward-zero")  # those that are compiled


class Centering(NamedTuple):
    """Reads a byte as q - z, which is (byte ^ flip) - zero. `flip` is 128 for int8, else 0."""

    flip: Any
    zero: Any


class Sink(NamedTuple):
    """The end of an integer kernel: a code is clamp(value, low, high) + zero_point.

    The zero point is taken off the bounds, since adding it to the values first could overflow.
    """

    zero_point: Any
    low: Any
    high: Any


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
    """A layer's weights, cut into blocks of outputs. `packing` explains the order."""

    outputs: int
    blocks: int
    steps: int
    weights: Any  # (block, step, vector, lane, the 2 or 4 weights of a lane)
    bias: Any  # (block, vector, lane)
    offsets: Any  # for each step: the bytes from a window's corner to the inputs that it reads
    first_input: Any  # for each block: the bytes from a pixel to its first channel
    first_output: Any  # for each block: a channel


class Form(Enum):
    """The ways in which the built-in rescaling rules are computed."""

    TWICE_TIES_UP = auto()  # these two are for multipliers below 1/2
    TWICE_TIES_AWAY = auto()
    TWICE = auto()
    ONCE = auto()
    IN_FLOAT32 = auto()
    IN_FLOAT64 = auto()


class Scaling(NamedTuple):
    """A rescaling rule with its multipliers. Each of the `terms` has an entry for each channel."""

    form: Form
    terms: tuple[Any, ...]


class Layer(NamedTuple):
    """How a layer fills its band, and turns that into outputs."""

    centering: Centering
    band_type: Any
    corners: Any  # for each pixel: the byte of the band at which its window starts
    compute_tiles: Any
    pixel_bytes: int  # of the output


class Spread(NamedTuple):
    """How an input of an element-wise op lies over the output. A step of 0 repeats it."""

    stored: Any  # its values, if it is a constant
    value_type: Any
    sample_step: int
    plane_step: int
    row_step: int
    has_columns: bool  # or else one value for the whole row
