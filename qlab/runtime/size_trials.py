"""Putting numbers in the place of open sizes, and reading the answers as sizes again.

Shape rules and kernels see only numbers. So a node with open sizes is worked out three times:

    trial    batch  tokens    an answer
    large      840     840    12 * 840 * 840
    scaled  2 * 840 3 * 840   6 times as much, and 6 = 2 * 3
    small        1       1    12

Each name is scaled by a prime of its own, so the answer's growth tells which names it holds: here
it is 12*batch*tokens. The small trial catches what only looks fixed, such as x[:100].
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from qlab.graph import OpenSize, Size, Tensor
from qlab.records import Operand
from qlab.support.errors import Error
from qlab.support.frozen import Array

Numbers: TypeAlias = Mapping[str, int]

_LARGE = 840  # it divides by every number up to 8, and most windows fit in it
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19)
_ROOMY = 256  # large enough for a window, and small enough for a kernel to plan with


@dataclass(frozen=True)
class Trials:
    """The three sets of numbers. `primes` has the prime by which each telling name is scaled."""

    large: Numbers
    scaled: Numbers
    small: Numbers
    primes: Mapping[str, int]

    def size_from(self, large: Any, scaled: Any, small: Any | None) -> Size | None:
        """Give the size that comes to these three answers, or None if no product of names does.

        `small` is None where the node does not work on sizes of 1.
        """
        if large == scaled:
            return large if small is None or small == large else None
        if not (large and float(large).is_integer() and float(scaled).is_integer()):
            return None
        growth, names = abs(int(scaled) // int(large)), []
        for name, prime in self.primes.items():
            while growth and growth % prime == 0:
                growth //= prime
                names.append(name)
        size = OpenSize(tuple(sorted(names)), int(large) // _LARGE ** len(names))
        answers = ((self.large, large), (self.scaled, scaled), (self.small, small))
        fits = all(answer is None or size.at(numbers) == answer for numbers, answer in answers)
        return size if fits else None


def trials_for(inputs: Sequence[Tensor]) -> Iterator[Trials]:
    """Give trials for a node's inputs. If the node fails on one set, the next may suit it.

    A node can need sizes to be equal that the model does not name alike. So first each name is a
    size of its own, then the sizes that broadcasting lines up are one, and last all are one.
    """
    names = open_names(inputs)
    if len(names) <= len(_PRIMES):
        yield _trials({name: name for name in names})
    if names and len(inputs) > 1:
        lined_up = {name: name for name in names} | _lined_up(inputs)
        if len(set(lined_up.values())) <= len(_PRIMES):
            yield _trials(lined_up)
    if sum(None in (tensor.shape or ()) for tensor in inputs) > 1:
        large, scaled, small = (dict.fromkeys(names, n) for n in (_LARGE, 2 * _LARGE, 1))
        yield Trials(large, scaled, small, primes={})


def _trials(same_as: Mapping[str, str | int]) -> Trials:
    """Make trials in which each name is the same as a given name, or is a given number."""
    leaders = dict.fromkeys(each for each in same_as.values() if isinstance(each, str))
    primes = dict(zip(leaders, _PRIMES, strict=False))

    def numbers(of_leaders: Numbers) -> Numbers:
        return {n: of_leaders[to] if isinstance(to, str) else to for n, to in same_as.items()}

    return Trials(
        numbers(dict.fromkeys(leaders, _LARGE)),
        numbers({name: prime * _LARGE for name, prime in primes.items()}),
        numbers(dict.fromkeys(leaders, 1)),
        primes,
    )


def _lined_up(inputs: Sequence[Tensor]) -> dict[str, str | int]:
    """Give each name the size that it meets when the shapes are lined up at their last axes."""
    columns: dict[int, list[Size]] = {}
    for tensor in inputs:
        for place, size in enumerate(reversed(tensor.symbolic_shape or ())):
            columns.setdefault(place, []).append(size)
    same_as: dict[str, str | int] = {}
    for sizes in columns.values():
        plain = [s for s in sizes if isinstance(s, OpenSize) and s == OpenSize(s.names[:1])]
        names = [size.names[0] for size in sorted(plain, key=lambda size: not size.is_named)]
        fixed = [size for size in sizes if isinstance(size, int) and size != 1]
        for name in names:
            same_as.setdefault(name, fixed[0] if fixed else same_as.get(names[0], names[0]))
    return same_as


def open_names(tensors: Sequence[Tensor]) -> list[str]:
    """Give the names in the shapes of some tensors, and in what those are known to hold."""
    sizes: list[Any] = [size for tensor in tensors for size in tensor.symbolic_shape or ()]
    for tensor in tensors:
        if tensor.known_values is not None and tensor.known_values.dtype == object:
            sizes += tensor.known_values.ravel().tolist()
    return list(
        dict.fromkeys(n for size in sizes if isinstance(size, OpenSize) for n in size.names)
    )


def operand_at(tensor: Tensor | None, numbers: Numbers) -> Operand | None:
    """Give a tensor as a shape rule or a kernel sees it, with a number for each open size."""
    if tensor is None:
        return None
    if tensor.dtype is None or tensor.symbolic_shape is None:
        raise Error(f"The type or the shape of {tensor.name!r} is unknown.")
    shape = tuple(_number(size, numbers) for size in tensor.symbolic_shape)
    values: Array | None = tensor.known_values if tensor.data is None else None
    if values is not None and values.dtype == object:
        flat = [_number(value, numbers) for value in values.ravel().tolist()]
        values = np.reshape(flat, values.shape).astype(tensor.dtype)
    return Operand.of(tensor, tensor.dtype, shape, values)


def _number(size: Any, numbers: Numbers) -> Any:
    return size.at(numbers) if isinstance(size, OpenSize) else size


def example_operands(inputs: Sequence[Tensor | None]) -> Iterator[list[Operand | None]]:
    """Give operands to plan a node with, before any data is there.

    First all open sizes are 1. Few windows fit in that, so next only the batch size is.
    """
    present = [tensor for tensor in inputs if tensor]
    names = open_names(present)
    yield [operand_at(tensor, dict.fromkeys(names, 1)) for tensor in inputs]
    if names:
        leading = (size for tensor in present for size in (tensor.symbolic_shape or ())[:1])
        batch = {name: 1 for size in leading if isinstance(size, OpenSize) for name in size.names}
        yield [operand_at(tensor, dict.fromkeys(names, _ROOMY) | batch) for tensor in inputs]
