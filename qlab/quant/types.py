"""Element types, including those that NumPy lacks: narrow integers, and small floats."""

import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from qlab.support.errors import unknown

DType: TypeAlias = np.dtype[Any]

SMALL_FLOATS = (
    *("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
_USUAL_TYPES = ("float32", "float16", "int8", "uint8", "int4", "int16", "int32", "int64", "bool")
_INTEGER_NAME = re.compile(r"(u?int)(\d+)")
_SMALL_FLOAT_NAME = re.compile(r"bfloat16|float[468]_\w+")


def parse_type(spec: DTypeLike) -> tuple[DType, int | None]:
    """Give the NumPy type that stores a type such as "int4", and how many of its bits are used.

    The number of bits is None for a type that NumPy has itself.

    >>> parse_type("int4")
    (dtype('int8'), 4)
    """
    narrow = _INTEGER_NAME.fullmatch(spec) if isinstance(spec, str) else None
    if narrow and 2 <= (bits := int(narrow[2])) < 16 and bits != 8:
        return np.dtype(f"{narrow[1]}{8 if bits < 8 else 16}"), bits
    if isinstance(spec, str) and _SMALL_FLOAT_NAME.fullmatch(spec):
        # It teaches NumPy these names. Most models need none, and it loads slower than all of qlab.
        import ml_dtypes  # noqa: F401
    try:
        return np.dtype(spec), None
    except (TypeError, ValueError, SyntaxError):
        raise unknown("type", spec, _USUAL_TYPES) from None


def is_integer(dtype: DTypeLike | None) -> bool:
    """Tell whether `dtype` is a signed or unsigned integer type."""
    if dtype is None:
        return False
    return (dtype if isinstance(dtype, np.dtype) else parse_type(dtype)[0]).kind in "iu"


def is_small_float(dtype: DTypeLike | None) -> bool:
    """Tell whether `dtype` is one of the floats that NumPy lacks, such as float8_e4m3fn."""
    if dtype is None:
        return False
    parsed = dtype if isinstance(dtype, np.dtype) else parse_type(dtype)[0]
    return parsed.type.__name__ in SMALL_FLOATS


def code_range(spec: DTypeLike) -> tuple[int, int]:
    """Give the lowest and the highest code of an integer type.

    >>> code_range("int8"), code_range("uint4")
    ((-128, 127), (0, 15))
    """
    dtype, bits = parse_type(spec)
    if not is_integer(dtype):
        raise unknown("integer type", str(dtype), [t for t in _USUAL_TYPES if "int" in t])
    count = 1 << (bits or 8 * dtype.itemsize)
    lowest = 0 if dtype.kind == "u" else -count // 2
    return lowest, lowest + count - 1
