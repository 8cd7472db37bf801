"""A number format: a grid, a block shape, and a rule and a type for the blocks' scales."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np

from qlab.quant.blocks import PER_TENSOR, Blocks, BlockShape
from qlab.quant.grid import Grid, IntegerGrid
from qlab.quant.layouts import CodesFirstLayout, Layout
from qlab.quant.scales import (
    ScaleRule,
    Scales,
    ScaleType,
    StoredScales,
    absmax,
    concatenated,
    in_chunks,
)
from qlab.support.errors import Error, check_function, check_type
from qlab.support.frozen import Array
from qlab.support.text import quoted

_FLOAT32, _FLOAT16 = ScaleType.of("float32"), ScaleType.of("float16")


@dataclass(frozen=True, repr=False)
class NumberFormat:
    """A way to store real numbers in few bits. `qlab.encode` and `qlab.quantize` take its name.

    Attributes:
        name: Such as "q4_0".
        grid: The levels that a code can stand for. Its ends, once scaled, are the clamp.
        block: Which values share a scale: (rows, values in a row), with None for all.
        scale_rule: Chooses each block's scale. With None, values are stored unscaled.
        scale_type: Stores the scales.
        layout: Where the codes and the scales lie among the bytes.
        summary: The format in one line.
        searches: Whether the rule's scale is only where a search for the least error starts.
        rounding: For a format whose definition fixes each byte. It is given value * (1 / scale),
            with the rule's scale before it is stored, and returns whole numbers: the codes.
        whole_blocks: Whether the format is only defined for rows that its blocks divide.
        fallback: The format that a layer gets if this one's blocks do not divide its rows.
        for_embeddings: The format that a table of embeddings gets if this one has under 8 bits.
        is_bare: Whether it is only a type, such as "int4", whose name may go on to say what shares
            a scale: "_tensor", "_channel", "_block32". `qlab.encode` takes a bare type with the
            `block` and the `scale_rule` that it has here. `qlab.quantize` goes by `per_channel`.
    """

    name: str
    grid: Grid
    block: BlockShape = PER_TENSOR
    scale_rule: ScaleRule | None = absmax
    scale_type: ScaleType = _FLOAT32
    _: KW_ONLY
    layout: Layout = field(default_factory=CodesFirstLayout)
    summary: str = ""
    searches: bool = False
    rounding: Callable[[Array], Array] | None = None
    whole_blocks: bool = False
    fallback: str | None = None
    for_embeddings: str = "int8_channel"
    is_bare: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.grid, Grid):
            raise Error(
                "grid must be an IntegerGrid, a FloatGrid or a TableGrid of qlab.quant, "
                f"not {quoted(self.grid)}."
            )
        check_type("scale_type", self.scale_type, ScaleType, 'qlab.quant.ScaleType.of("float16")')
        if self.scale_rule is not None:
            check_function("scale_rule", self.scale_rule, "qlab.quant.absmax")
        self.blocks()  # checks the block shape

    def blocks(self, along: tuple[int, ...] = (-1,)) -> Blocks:
        """Return the format's blocks, for a tensor whose rows run along these axes."""
        return Blocks(self.block, along, self.scale_type.group)

    def with_block(self, name: str, block: BlockShape) -> "NumberFormat":
        """Return the format under another name, with a scale for each block of this shape.

        Short blocks of integers up to 8 bits get float16 scales, as runtimes store them. The scales
        of a wider grid would be too small for that type.
        """
        is_narrow = isinstance(self.grid, IntegerGrid) and self.grid.bits <= 8
        return replace(
            self,
            name=name,
            block=block,
            scale_rule=self.scale_rule or absmax,
            scale_type=_FLOAT16 if block[1] and is_narrow else _FLOAT32,
            is_bare=False,
        )

    def scales_by_rule(self, blocks: Array) -> Scales:
        """Return the rule's scales, not yet stored, for values with a row for each block."""
        if self.scale_rule is None:
            return Scales(np.ones(len(blocks), np.float32))
        parts = []
        for part in in_chunks(blocks):
            chosen = self.scale_rule(blocks[part], self.grid)
            parts.append(chosen if isinstance(chosen, Scales) else Scales(np.asarray(chosen)))
            if parts[-1].scale.shape != blocks[part].shape[:1]:
                raise Error(
                    f"The scale rule of {self.name} must give one scale for each row of its "
                    f"{blocks[part].shape} values, but gave the shape {parts[-1].scale.shape}."
                )
        return concatenated(parts)

    def store(self, scales: Scales) -> StoredScales:
        """Return scales as the format's bytes hold them. An unscaled format holds none."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.scale_type.store(scales) if self.scale_rule else {}

    def load(self, stored: StoredScales) -> Scales:
        """Undo `store`, but for its rounding."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.scale_type.load(stored) if stored else Scales(np.ones(1, np.float32))

    def stored_like(self, shape: tuple[int, ...], along: tuple[int, ...] = (-1,)) -> StoredScales:
        """Return scales with the types and the sizes that a tensor of this shape stores."""
        down, across = self.blocks(along).counts(shape)
        one = self.scales_by_rule(np.ones((1, self.block[1] or 1), np.float32))
        return self.store(Scales._make(x if x is None else x.repeat(down * across) for x in one))

    def size(self, shape: tuple[int, ...], along: tuple[int, ...] = (-1,)) -> int:
        """Return the bytes that a tensor of this shape takes, with its scales."""
        matrix_shape = self.blocks(along).matrix_shape(shape)
        return self.layout.size(matrix_shape, self.grid, self.stored_like(shape, along))

    def __repr__(self) -> str:
        return f"<NumberFormat {self.name}{': ' if self.summary else ''}{self.summary}>"
