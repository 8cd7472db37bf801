"""A tensor: an edge of the graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from qlab.graph.sizes import OpenSize, Size
from qlab.quant import DType, QuantParams, grid_of, is_integer, is_small_float, parse_type
from qlab.support.errors import Error
from qlab.support.frozen import Array, FrozenMap, frozen_array, same_value
from qlab.support.limits import current_limits
from qlab.support.text import shorten

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """What is known of one value in a graph. None stands for unknown, also for a single size.

    A constant has `data`. A type that NumPy lacks, such as int4, is held in the next wider one,
    with `bits` set. A tensor that `is_state` keeps its value from one run to the next, and starts
    at real zero. `origin` holds what only the tensor's file format understands.

    On its way to integers, a float tensor first gets a `real_range`, and then the `quant` and the
    `code_type` that its codes will have. None of these changes what it holds. One that is meant to
    stay float has the reason in `float_because`, as a clause: "it holds sizes".

    A size that is left open may be given as a name: `shape=("batch", 3)`. It is None in `shape`,
    and `symbolic_shape` has it by name. `known_values` is what `qlab.infer` has found a small
    computed tensor to hold, with an `OpenSize` for each value that the data settles.

    A constant in a number format that no plugin defines holds its bytes, still packed, and has that
    format's name in `packed_as`.
    """

    name: str
    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None
    quant: QuantParams | None = None
    data: Array | None = None
    bits: int | None = None
    is_state: bool = False
    origin: Mapping[str, Any] = field(default_factory=FrozenMap, compare=False)
    real_range: tuple[float, float] | None = None
    code_type: str | None = None
    open_sizes: tuple[OpenSize | None, ...] = field(default=(), compare=False)  # one per axis
    known_values: Array | None = field(default=None, compare=False)
    float_because: str = ""
    packed_as: str = ""

    def __post_init__(self) -> None:
        settled: dict[str, Any] = {"origin": FrozenMap(self.origin)}
        if self.known_values is None:  # plugins for qlab 0.1 say this in `origin`
            settled["known_values"] = self.origin.get("for one sample")
        if self.dtype is not None:
            dtype, bits = parse_type(self.dtype)
            settled |= {"dtype": dtype, "bits": bits or self.bits}
        if self.shape is not None:
            settled["shape"], settled["open_sizes"] = _split_shape(self.shape, self.open_sizes)
        if self.data is not None:
            data = frozen_array(self.data, settled.get("dtype"))
            settled |= {"data": data, "dtype": data.dtype, "shape": data.shape}
            settled |= {"open_sizes": (), "known_values": None}
        if not isinstance(self.quant, QuantParams | None):
            raise Error(f"quant must be a qlab.QuantParams, not {self.quant!r}.")
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @property
    def type_name(self) -> str:
        """The type as people write it: "int8", "int4", or "unknown"."""
        return "unknown" if self.dtype is None else _type_name(self.dtype, self.bits)

    @property
    def symbolic_shape(self) -> tuple[Size, ...] | None:
        """The shape, with an `OpenSize` in the place of each None."""
        if self.shape is None:
            return None
        return tuple(
            self.open_sizes[axis] or OpenSize.nameless(f"{self.name}:{axis}") if n is None else n
            for axis, n in enumerate(self.shape)
        )

    @property
    def is_quantized(self) -> bool:
        """Whether this holds codes that stand for real values: integers, or small floats."""
        return self.quant is not None and (is_integer(self.dtype) or is_small_float(self.dtype))

    @property
    def needs_decoding(self) -> bool:
        """Whether it holds codes that integer kernels cannot compute on.

        Those are small floats, places in a table, and codes with a scale for each block.
        """
        if self.quant is None or not self.is_quantized:
            return False
        return bool(self.quant.blocks or self.quant.table) or not is_integer(self.dtype)

    @property
    def has_format(self) -> bool:
        """Whether it holds codes that need decoding, or that `qlab.encode` made."""
        return self.needs_decoding or bool(self.is_quantized and self.quant and self.quant.format)

    @property
    def format_name(self) -> str:
        """The name of its number format, such as "q4_0" or "int4_block32", or else of its type."""
        if self.quant is None or not self.needs_decoding:
            return self.packed_as or self.type_name
        if self.quant.format:
            return self.quant.format.name
        width = self.quant.blocks.shape[1] if self.quant.blocks else None
        return f"{self.type_name}_block{width}" if width else self.type_name

    @property
    def stored_bytes(self) -> int:
        """The size of a constant once packed, with its scales if it is in a number format."""
        if self.data is None:
            return 0
        params = self.quant if self.has_format else None
        if params and params.format and params.blocks:
            return params.format.size(self.data.shape, params.blocks.along)
        bits = grid_of(self.data.dtype).bits if is_small_float(self.dtype) else self.bits
        size = math.ceil(self.data.size * (bits or 8 * self.data.itemsize) / 8)
        if params and params.format:
            return size + sum(each.nbytes for each in params.stored.values())
        return size + (params.scales().nbytes if params else 0)

    @property
    def is_unrounded(self) -> bool:
        """Whether it is to stay float, while the layers that read or write it go to integers."""
        return self.code_type == "float32"

    @property
    def quant_fault(self) -> str | None:
        """Why the quantization parameters are unusable, if they are."""
        if self.quant is None or not self.is_quantized:
            return None
        return self.quant.fault(self.type_name, self.shape)

    def real_zeros(self) -> Array:
        """Give the value at which state starts."""
        shape = tuple(size or 0 for size in self.shape or ())
        current_limits().check_array(
            shape, np.dtype(self.dtype).itemsize, f"the state {self.name!r}"
        )
        if fault := self.quant_fault:
            raise Error(f"The state {self.name!r} has invalid parameters: {fault}.")
        zero = self.quant.zero_points(len(shape)) if self.quant else 0
        return np.broadcast_to(np.asarray(zero, self.dtype), shape)

    def describe(self) -> str:
        """Give the type, shape and parameters in a few words: "int8[1,10] s=0.1 z=-128"."""
        sizes = ",".join(shorten(str(size)) for size in self.symbolic_shape or ())
        shape = "" if self.shape is None else f"[{sizes}]"
        span = self.real_range and "in [{:.4g}, {:.4g}]".format(*self.real_range)
        return f"{self.format_name}{shape} {self.quant or span or ''}".strip()

    def to_dict(self) -> dict[str, Any]:
        """Give everything but a constant's data as plain Python values."""
        return {
            "name": self.name,
            "dtype": None if self.dtype is None else self.type_name,
            "shape": None if self.shape is None else list(self.shape),
            "quant": self.quant.to_dict() if self.quant else None,
            "constant": self.data is not None,
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return NotImplemented
        # The names are compared too, because NumPy takes None for float64.
        return self.type_name == other.type_name and all(
            same_value(getattr(self, f.name), getattr(other, f.name))
            for f in fields(self)
            if f.compare
        )

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self))  # freezes data again

    def __repr__(self) -> str:
        kind = "Tensor" if self.data is None else "Constant"
        return f"<{kind} {shorten(self.name)}: {self.describe()}>"


def _split_shape(
    sizes: Sequence[Any], named_before: Sequence[OpenSize | None]
) -> tuple[tuple[int | None, ...], tuple[OpenSize | None, ...]]:
    """Give a shape's numbers, and its open sizes. A None keeps the name that its axis had."""
    numbers = tuple(None if isinstance(n, str | OpenSize | None) else int(n) for n in sizes)
    if None not in numbers:
        return numbers, ()
    before = named_before if len(named_before) == len(numbers) else [None] * len(numbers)
    named = (OpenSize((size,)) if isinstance(size, str) else size for size in sizes)
    return numbers, tuple(
        (new or old) if number is None else None
        for number, new, old in zip(numbers, named, before, strict=True)
    )


@cache  # NumPy works a type's name out anew each time, and planning asks for it often
def _type_name(dtype: np.dtype[Any], bits: int | None) -> str:
    return dtype.name if bits is None else f"{dtype.name.rstrip('168')}{bits}"
