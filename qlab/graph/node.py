"""A node: one use of an op."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qlab.support.frozen import FrozenMap, frozen_array
from qlab.support.text import printable

ABSENT = ""
"""Stands in `Node.inputs` for an optional input that is left out."""


@dataclass(frozen=True, repr=False)
class Node:
    """An op with its attributes, and the names of the tensors that it reads and writes.

    The other fields are for a node that comes from a file:

    Attributes:
        origin: What its file format needs to save it again. No other plugin reads it.
        alias: The name that it has in its file, if it has one there.
        unsupported: Why it was left opaque, as a clause: "its option x is not implemented".
        caveat: Why its results may differ from those of the file's runtime, as a clause.
        stored_on_codes: Whether the file has the integer op itself, and not a float op between
            conversions which a runtime would have to fuse. The two can round differently.
    """

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=FrozenMap)
    origin: Mapping[str, Any] = field(default_factory=FrozenMap, compare=False)
    alias: str = field(default="", compare=False)
    unsupported: str = field(default="", compare=False)
    caveat: str = field(default="", compare=False)
    stored_on_codes: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        # Plugins for qlab 0.1 say these two things in `origin`.
        if "caveat" in self.origin:
            object.__setattr__(self, "caveat", self.caveat or self.origin["caveat"] or "")
        if "qlinear" in self.origin:
            object.__setattr__(self, "stored_on_codes", True)
        attrs = {name: _frozen(value) for name, value in self.attrs.items()}
        object.__setattr__(self, "inputs", tuple(name or ABSENT for name in self.inputs))
        object.__setattr__(self, "outputs", tuple(self.outputs))
        object.__setattr__(self, "attrs", FrozenMap(attrs, kind="attribute"))
        object.__setattr__(self, "origin", FrozenMap(self.origin))

    @property
    def present_inputs(self) -> tuple[str, ...]:
        """The inputs without those that are left out."""
        return tuple(name for name in self.inputs if name != ABSENT)

    def with_attrs(self, **attrs: Any) -> "Node":
        """Give a copy with some attributes changed."""
        return replace(self, attrs={**self.attrs, **attrs})

    def to_dict(self) -> dict[str, Any]:
        """Give the node as plain Python values."""
        return {
            "name": self.name,
            "op": self.op,
            "inputs": list(self.inputs),
            "outputs": list(self.outputs),
            "attrs": {name: plain(value) for name, value in self.attrs.items()},
        }

    def __str__(self) -> str:
        return printable(self.name)

    def __repr__(self) -> str:
        return f"<Node {self}: {printable(self.op)}>"


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_frozen(item) for item in value)
    return frozen_array(value) if isinstance(value, np.ndarray) else value


def plain(value: Any) -> Any:
    """Turn a value into what JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | float | None) else str(value)
