"""Number formats by name: finding one, and putting values into it."""

import re

from numpy.typing import ArrayLike

from qlab.quant import PER_CHANNEL, PER_TENSOR, Encoded, NumberFormat
from qlab.quant.encoding import encode_as, unpack_as
from qlab.registry.registry import current_registry
from qlab.support.errors import Error, unknown
from qlab.support.frozen import Array

_WITH_BLOCK = re.compile(r"(?P<base>.+)_(?P<block>tensor|channel|block(?P<width>\d{1,9}))")


def number_format(name: str | NumberFormat) -> NumberFormat:
    """Return the number format of a name, in any letter case.

    The name of an integer type or a small float may end in what shares a scale: "int4_tensor",
    "int4_channel" or "int4_block32".
    """
    if isinstance(name, NumberFormat):
        return name
    formats = {key.lower(): each for key, each in current_registry().number_formats.items()}
    wanted = name.strip().lower() if isinstance(name, str) else ""
    if wanted in formats:
        return formats[wanted]
    parts = _WITH_BLOCK.fullmatch(wanted)
    if not parts or (base := formats.get(parts["base"])) is None:
        raise unknown("number format", name, formats, "Integers may be such as 'int4_block32'.")
    if not base.is_bare:
        raise Error(f"{base.name} has blocks of its own, so there is no number format {name!r}.")
    if parts["width"]:
        return base.with_block(wanted, (1, int(parts["width"])))
    return base.with_block(wanted, PER_TENSOR if parts["block"] == "tensor" else PER_CHANNEL)


def encode(
    values: ArrayLike,
    name: str | NumberFormat,
    *,
    importance: ArrayLike | None = None,
    saturate: bool = True,
    along: tuple[int, ...] = (-1,),
    pad: bool = False,
) -> Encoded:
    """Put values into a number format, and return their codes, scales and bytes.

    NaN and infinity are errors, since they leave a block no scale. A small float with no scale
    keeps them, if it has codes for them.

    Args:
        values: An array of real numbers.
        name: Such as "q4_0", "mxfp4", "float8_e4m3fn" or "int4_block32". A bare integer type, such
            as "int4", gets one scale for all values, and a bare small float gets none. So what
            `quantize` does for `weights="int4"` is "int4_channel" here.
        importance: A weight for each value's squared error, which broadcasts over `values`. If it
            is given, each block's scale is searched for the least weighted error.
        saturate: Whether too large a value becomes a small float's largest. Otherwise it becomes
            infinity, or NaN in a type that has no infinity.
        along: The axes along which the blocks run.
        pad: Whether to fill up a short last block with zeros in a format that defines none, as
            those of GGUF do not. All others do so anyway.

    >>> codes = encode([0.1, -0.4, 0.7, 0.0], "int4")
    >>> codes.codes, codes.scales
    (array([ 1, -4,  7,  0], dtype=int8), array([0.1], dtype=float32))
    """
    found = number_format(name)
    return encode_as(values, found, importance=importance, saturate=saturate, along=along, pad=pad)


def unpack(data: bytes | Array, name: str | NumberFormat, shape: tuple[int, ...]) -> Encoded:
    """Read the codes and the scales of an array of this shape from what `to_bytes()` gave."""
    return unpack_as(data, number_format(name), tuple(shape))
