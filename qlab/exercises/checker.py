"""Judging an answer to an exercise, and naming the slip behind a wrong one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from random import Random
from typing import Any

import numpy as np

from qlab.graph import plain

_RELATIVE_ERROR = 1e-5  # room for an answer that computes in float32
_LARGEST_ERROR = 0.01  # so that large whole numbers are still told from their neighbours


@dataclass(frozen=True)
class Exercise:
    """What an answer is tried on, and the wrong answers that people tend to write.

    A case is a tuple: the arguments, followed by the right result.
    """

    parameters: str
    """The names of the arguments, with spaces between them."""
    by_hand: Sequence[tuple[Any, ...]]
    """Cases that were worked by hand. A test holds `reference` to them."""
    generate: Callable[[Random], Iterable[tuple[Any, ...]]]
    """Yields the arguments of more cases: at the boundaries, but none that the task leaves open."""
    reference: Callable[..., Any]
    """Gives the right result, by another method than the lesson's solution."""
    slips: Mapping[str, Callable[..., Any]]
    """Typical wrong answers, each under the hint that its author needs."""
    as_function: Callable[[Any], Callable[..., Any]] = lambda answer: answer
    """Turns an answer that is no plain function of the arguments, such as a rule, into one."""
    absolute_error: float = 0.0
    """Room for a real result near 0, where a subtraction leaves float32 few digits."""

    @cached_property
    def cases(self) -> tuple[tuple[Any, ...], ...]:
        """The cases worked by hand, and then the generated ones from the shortest to the longest.

        The seed is fixed, so every machine gets the same ones. None comes twice.
        """
        generated = {_spell_input(self, each): each for each in self.generate(Random(0))}
        for *arguments, _ in self.by_hand:
            generated.pop(_spell_input(self, arguments), None)
        in_order = [generated[text] for text in sorted(generated, key=len)]
        return (*self.by_hand, *((*each, self.reference(*each)) for each in in_order))


@dataclass(frozen=True, repr=False)
class Feedback:
    """Whether an answer is right, and what to tell its author."""

    passed: bool
    message: str

    def to_dict(self) -> dict[str, Any]:
        """Give the feedback as plain Python values."""
        return {"passed": self.passed, "message": self.message}

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.message


def judge(exercise: Exercise, answer: Any) -> Feedback:
    """Try an answer on every case, and show the first one that it gets wrong.

    A hint is added only if the answer gives the same results as a slip on all of the cases.
    """
    if not (callable(answer) or hasattr(answer, "rule")):
        return Feedback(False, f"✗ Pass the function itself, without calling it, not {answer!r}.")
    function = exercise.as_function(answer)
    tried = [(case, _result(function, case)) for case in exercise.cases]
    if all(found is None or found is ... for _, found in tried):
        return Feedback(False, "Not answered yet: it returns nothing.")
    wrong = [(case, found) for case, found in tried if not _same(exercise, found, case[-1])]
    if not wrong:
        return Feedback(True, f"✓ Right on all {len(tried)} cases.")

    (*arguments, expected), yours = wrong[0]
    lines = [
        f"✗ Wrong on {len(wrong)} of {len(tried)} cases. The first:",
        f"  input:    {_spell_input(exercise, arguments)}",
        f"  expected: {_spell_result(expected)}",
        f"  yours:    {_spell_result(yours)}",
    ]
    for hint, slip in exercise.slips.items():
        if all(_same(exercise, found, _result(slip, case)) for case, found in tried):
            lines.append(f"  likely:   {hint}")
            break
    return Feedback(False, "\n".join(lines))


def _result(function: Callable[..., Any], case: tuple[Any, ...]) -> Any:
    """Call a function on a copy of a case's arguments. Give what it returns, or what it raises."""
    try:
        with np.errstate(all="ignore"):
            found = function(*deepcopy(case[:-1]))
        _as_python(found)  # raises for what cannot be compared, such as a list that holds itself
    except Exception as problem:  # a learner's code may raise anything
        return problem
    return found


def _same(exercise: Exercise, found: Any, wanted: Any) -> bool:
    """Say whether two results agree. Two exceptions agree if they are of one type."""
    if isinstance(found, Exception) or isinstance(wanted, Exception):
        return type(found) is type(wanted)
    return _close(_as_python(found), _as_python(wanted), exercise.absolute_error)


def _close(found: Any, wanted: Any, absolute_error: float) -> bool:
    """Compare lists item by item. A wanted float may be missed slightly; nothing else may."""
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) == len(wanted) and all(
            _close(*pair, absolute_error) for pair in zip(found, wanted, strict=True)
        )
    if isinstance(found, int | float) and isinstance(wanted, float):
        room = min(absolute_error + _RELATIVE_ERROR * abs(wanted), _LARGEST_ERROR)
        return wanted - room <= found <= wanted + room
    return bool(found == wanted)


def _as_python(value: Any) -> Any:
    """Turn arrays, tuples and sets into lists, and every kind of number into an int or a float."""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_as_python(item) for item in value]
    return plain(float(value) if isinstance(value, Fraction | Decimal) else value)


def _spell_input(exercise: Exercise, arguments: Sequence[Any]) -> str:
    """Write a case's arguments under their names, with all their digits."""
    pairs = zip(exercise.parameters.split(), arguments, strict=True)
    return ", ".join(f"{name}={_spell_argument(value)}" for name, value in pairs)


def _spell_argument(value: Any) -> str:
    if isinstance(value, list) and value and all(map(callable, value)):
        return f"[{', '.join(function.__name__ for function in value)}]"
    if isinstance(value, np.ndarray):
        return f"{plain(value)} ({value.dtype})"
    return repr(value)


def _spell_result(value: Any) -> str:
    if isinstance(value, Exception):
        return f"{type(value).__name__}: {value}"
    dtype = f" ({value.dtype})" if isinstance(value, np.ndarray) else ""
    return f"{_without_last_digits(_as_python(value))!r}{dtype}"


def _without_last_digits(value: Any) -> Any:
    """Keep 12 digits of each float. The last ones of a sum or a logarithm vary by machine."""
    if isinstance(value, list):
        return [_without_last_digits(item) for item in value]
    return float(f"{value:.12g}") if isinstance(value, float) else value
