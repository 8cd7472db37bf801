"""Attributes, type rules and shape helpers that many op definitions share."""

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from qlab import Attr, Error, Input, Node, Operand, Shape, Tensor
from qlab.quant import DType, parse_type

TypeRule = Callable[[Node, Sequence[DType | None], Sequence[Tensor]], Any]


def positive_pair(value: Any) -> tuple[int, int]:
    """Read one size for both axes, or a (height, width) pair."""
    height, width = map(index, (value, value) if np.ndim(value) == 0 else value)
    if min(height, width) < 1:
        raise ValueError("it must be 1 or more")
    return height, width


def type_name(value: Any) -> str:
    """Read a type in any spelling."""
    dtype, bits = parse_type(value)
    return dtype.name if bits is None else str(value)


def float32(value: Any) -> float:
    """Read a real number, rounded as a file stores it."""
    return float(np.float32(float(value)))


def integers(value: Any) -> tuple[int, ...]:
    """Read a list of whole numbers."""
    return tuple(map(index, np.ravel(value)))


# Not limited to clamps: a file may fuse others, such as tanh. Kernels decline those.
ACTIVATION = Attr(
    "none", choices=("none", "relu", "relu6", "relu_n1_to_1", "relu_0_to_1", "tanh", "sign_bit")
)
LAYOUT = Attr("NHWC", choices=("NHWC", "NCHW"))
TWO_INPUTS = (Input("a"), Input("b"))
FLAG = Attr(default=False, convert=bool)


def whole_number(default: int) -> Attr:
    """Make an integer attribute."""
    return Attr(default, convert=index)


def real_number(default: float) -> Attr:
    """Make a float32 attribute."""
    return Attr(float32(default), convert=float32)


def always(dtype: str) -> TypeRule:
    """Make the type rule that gives one fixed type."""
    return lambda node, inputs, outputs: np.dtype(dtype)


def type_of_input(position: int) -> TypeRule:
    """Make the type rule that gives the type of one input."""
    return lambda node, inputs, outputs: inputs[position]


def type_from_attr(node: Node, inputs: Sequence[DType | None], outputs: Sequence[Tensor]) -> Any:
    """The type rule that reads the attribute `to`."""
    return node.attrs["to"]


FIRST_TYPE = type_of_input(0)


def checked_axis(axis: int, rank: int) -> int:
    """Give an axis counted from the front."""
    if not -rank <= axis < rank:
        raise Error(f"There is no axis {axis} in a tensor with {rank} axes.")
    return axis % rank


def check_rank(operand: Operand, what: str, *axes: str) -> None:
    """Raise unless an operand has exactly the named axes."""
    if operand.rank != len(axes):
        raise Error(f"The {what} must have the shape ({', '.join(axes)}), not {operand.shape}.")


def broadcasts_to(shape: Shape, whole: Shape) -> bool:
    """Tell whether `shape` broadcasts to `whole` without making that any larger."""
    sizes = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(size in (1, due) for size, due in sizes)


def with_last_axis(node: Node, x: Operand) -> Shape:
    """The shape rule of an op that works on each row along the last axis."""
    if not x.shape or not x.shape[-1]:
        raise Error(f"Its input needs a last axis with some values, but has the shape {x.shape}.")
    return x.shape


def steered_by(*settings: str) -> tuple[Input, ...]:
    """Describe an op's inputs: the data x, and then settings with these names."""
    return (Input("x"), *(Input(name, "setting") for name in settings))
