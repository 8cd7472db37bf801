"""The kinds of processor that code is compiled for: their vectors, and their dot products."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from qlab import Error


@dataclass(frozen=True)
class Tile:
    """The sums that a layer keeps in registers: some `vectors` of channels for each pixel.

    In a `folded` one, each channel takes two lanes.
    """

    pixels: int
    vectors: int
    folded: bool = False

    def channels(self, lanes: int) -> int:
        """Give how many channels it has, on a processor with so many lanes."""
        return self.vectors * lanes // (2 if self.folded else 1)


@dataclass(frozen=True)
class Processor:
    """What the compiled code may count on.

    `features` are LLVM's names for what it needs, and `lanes` are the int32 values in a register.
    `tiles` are those that fit the registers. Without a `dot_product` of bytes, layers multiply
    int16. With `emulated`, plain vector code stands in for that instruction, so that the path can
    be tested anywhere.
    """

    name: str
    features: tuple[str, ...]
    lanes: int
    tiles: tuple[Tile, ...]
    dot_product: Literal["vnni", "sdot"] | None = None
    emulated: bool = False


_AVX2 = ("avx2", "bmi2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_IN_16_REGISTERS = (Tile(4, 2), Tile(5, 2), Tile(5, 2, folded=True))
_IN_32_REGISTERS = (Tile(8, 2), Tile(7, 3), Tile(5, 4), Tile(8, 2, folded=True))

PROCESSORS = (  # the fastest first
    Processor("avx512-vnni", (*_AVX512, "avx512vnni"), 16, _IN_32_REGISTERS, "vnni"),
    Processor("avx-vnni", (*_AVX2, "avxvnni"), 8, _IN_16_REGISTERS, "vnni"),
    Processor("avx512", _AVX512, 16, _IN_32_REGISTERS),
    Processor("avx2", _AVX2, 8, _IN_16_REGISTERS),
    Processor("arm-dot", ("neon", "dotprod"), 4, _IN_32_REGISTERS, "sdot"),
    Processor("any", (), 4, (Tile(4, 2),)),
)


def choose_processor(features: Collection[str]) -> Processor:
    """Give the fastest kind that has these features, or the one that QLAB_PROCESSOR names."""
    usable = {each.name: each for each in PROCESSORS if set(each.features) <= set(features)}
    name = os.environ.get("QLAB_PROCESSOR") or next(iter(usable))
    if name not in usable:
        raise Error(f"QLAB_PROCESSOR is {name!r}, but this machine runs only {', '.join(usable)}.")
    return usable[name]
