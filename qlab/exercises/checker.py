"""Judging an answer, and guessing the slip behind a wrong one."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.graph import plain


@dataclass(frozen=True)
class Exercise:
    """Cases that were worked by hand, and the wrong functions that people tend to write.

    A case is its arguments, followed by the right answer. Each slip is keyed by the hint to give
    to someone whose answers look like it. `as_function` adapts an answer that is no plain function
    of the arguments, such as a rule.
    """

    parameters: str
    cases: Sequence[tuple[Any, ...]]
    slips: Mapping[str, Callable[..., Any]]
    as_function: Callable[[Any], Callable[..., Any]] = lambda answer: answer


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
    """Report the first case that an answer gets wrong."""
    if not (callable(answer) or hasattr(answer, "rule")):
        return Feedback(False, f"✗ Pass the function itself, without calling it, not {answer!r}.")
    found = _answers(exercise, exercise.as_function(answer))
    if all(value is None or value is ... for value in found):
        return Feedback(False, "Not answered yet: it returns nothing.")
    wrong = [i for i, case in enumerate(exercise.cases) if not _same(found[i], case[-1])]
    if not wrong:
        return Feedback(True, f"✓ Right on all {len(found)} cases.")

    *arguments, expected = exercise.cases[wrong[0]]
    pairs = zip(exercise.parameters.split(), arguments, strict=True)
    lines = [
        f"✗ Wrong on {len(wrong)} of {len(found)} cases. The first:",
        "  input:    " + ", ".join(f"{name}={_spell(value)}" for name, value in pairs),
        f"  expected: {_spell(expected)}",
        f"  yours:    {_spell(found[wrong[0]])}",
    ]
    if hint := _likely_slip(exercise, found, wrong[0]):
        lines.append(f"  likely:   {hint}")
    return Feedback(False, "\n".join(lines))


def _answers(exercise: Exercise, function: Callable[..., Any]) -> list[Any]:
    answers = []
    for *arguments, _ in exercise.cases:
        try:
            with np.errstate(all="ignore"):
                answers.append(function(*deepcopy(arguments)))
        except Exception as problem:  # a learner's code may raise anything
            answers.append(problem)
    return answers


def _likely_slip(exercise: Exercise, found: Sequence[Any], first_wrong: int) -> str | None:
    """Among the slips that make the same first mistake, pick the one that agrees most often."""
    agreement = {}
    for hint, slip in exercise.slips.items():
        matches = list(map(_same, found, _answers(exercise, slip)))
        if matches[first_wrong]:
            agreement[hint] = sum(matches)
    best = max(agreement, key=agreement.__getitem__, default=None)
    return best if best is None or agreement[best] == len(found) else f"Only a guess: {best}"


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Exception) or isinstance(second, Exception):
        return type(first) is type(second)
    return _close(_comparable(first), _comparable(second))


def _close(first: Any, second: Any) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_close, first, second))
    if isinstance(first, int | float) and isinstance(second, float):
        return bool(np.isclose(first, second, rtol=1e-5, atol=0))  # float32 will do
    return bool(first == second)


def _comparable(value: Any) -> Any:
    return plain(sorted(value, key=str) if isinstance(value, set) else value)


def _spell(value: Any) -> str:
    if isinstance(value, Exception):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, list) and all(map(callable, value)) and value:
        return f"[{', '.join(function.__name__ for function in value)}]"
    if isinstance(value, np.ndarray):
        return f"{plain(value)} ({value.dtype})"
    return repr(_comparable(value))
