"""A node as one call of compiled code, and the order in which its tensors lie in memory.

The compiled windows work on NHWC. So an NCHW tensor may lie *turned*: with its channels last. NumPy
sees it as a transposed view, and it is turned back only for a node that needs that.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qlab import Array, Operand, Shape
from qlab_numba.loading import compiled_code

_TURN, _TURN_BACK = (0, 1, 3, 4, 2), (0, 1, 4, 2, 3)  # for stacks of images


@dataclass(frozen=True)
class Stored:
    """One sample of a tensor in memory."""

    name: Hashable  # a tensor's, or any other key for a value that stays within a node
    dtype: np.dtype[Any]
    shape: Shape
    turned: bool = False

    @classmethod
    def of(cls, operand: Operand, *, turned: bool = False) -> "Stored":
        """Describe an input or an output of a node."""
        return cls(operand.name, operand.dtype, operand.shape).in_order(turned)

    @cached_property
    def bytes(self) -> int:
        """Its size."""
        return math.prod(self.shape) * self.dtype.itemsize

    def in_order(self, turned: bool) -> "Stored":
        """Give it turned or not. With one channel or one pixel, the two orders are the same."""
        differs = len(self.shape) == 4 and self.shape[1] > 1 and math.prod(self.shape[2:]) > 1
        return replace(self, turned=turned and differs)

    def in_memory(self, stack: Array, count: int) -> Array:
        """Give `count` samples that lie in this order, with no copy if they do so already."""
        if len(stack) != count:
            stack = np.broadcast_to(stack, (count, *self.shape))
        return np.ascontiguousarray(stack.transpose(_TURN) if self.turned else stack)

    def as_stack(self, memory: Array, count: int) -> Array:
        """Give the samples at the start of some bytes."""
        if not self.turned:
            return np.ndarray((count, *self.shape), self.dtype, memory)
        images, channels, *size = self.shape
        return np.ndarray((count, images, *size, channels), self.dtype, memory).transpose(
            _TURN_BACK
        )


@dataclass(frozen=True, eq=False)
class Routine:
    """Compiled code with the tensors that it reads and writes.

    Code that is `elementwise` takes them in either order, if that is the same for all.
    """

    code: Any
    inputs: tuple[Stored, ...]
    output: Stored
    elementwise: bool = False
    scratch_bytes: int = 0
    owns: object = None  # what has to live as long as it does


def lies_turned(stack: Array) -> bool:
    """Tell whether a stack of 8-bit images is a transposed view of their NHWC form."""
    if stack.flags.c_contiguous or stack.ndim != len(_TURN) or stack.itemsize != 1:
        return False
    return bool(stack.transpose(_TURN).flags.c_contiguous)


def in_their_orders(routines: Sequence[Routine], given: Sequence[Stored]) -> list[Routine]:
    """Settle the order of each tensor, and add a transposition wherever a node needs the other."""
    first_form = {stored.name: stored for stored in given}
    at_hand, settled = set(given), []
    for routine in routines:
        inputs, output = routine.inputs, routine.output
        if routine.elementwise:
            turned = first_form[inputs[0].name].turned
            inputs, output = (
                tuple(each.in_order(turned) for each in inputs),
                output.in_order(turned),
            )
        for missing in dict.fromkeys(each for each in inputs if each not in at_hand):
            settled.append(_transposition(first_form[missing.name], missing))
        settled.append(replace(routine, inputs=inputs, output=output))
        at_hand.update((*inputs, output))
        first_form[output.name] = output
    return settled


def _transposition(source: Stored, target: Stored) -> Routine:
    images, channels, height, width = source.shape
    rows, columns = (height * width, channels) if source.turned else (channels, height * width)
    code = compiled_code()
    bound = code.bind(
        code.transpose, matrices=images, rows=rows, columns=columns, value_type=source.dtype
    )
    return Routine(bound, (source,), target)
