"""What `qlab.verify` found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.graph import plain
from qlab.records import Decision
from qlab.support.frozen import Array
from qlab.support.text import counted, html_table, number, printable

_MOST_VALUES_SHOWN = 12

Sample = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Counterexample:
    """Inputs on which a step broke its promise, and one value that shows it, as a real number."""

    step: int
    decision: Decision
    guarantee: str
    inputs: Sample
    tensor: str
    index: tuple[int, ...]
    before: float
    after: float

    def __str__(self) -> str:
        inputs = "; ".join(f"{name} = {_as_text(values)}" for name, values in self.inputs.items())
        return printable(
            f"Step {self.step} ({self.decision.pass_name} at {self.decision.node}) is not "
            f"{self.guarantee}. With {inputs or 'no input'}, {self.tensor}{list(self.index)} was "
            f"{number(self.before, self.after)} and becomes {number(self.after, self.before)}."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """The outcome. `changes` has, for each step that was checked, how far any output moved."""

    samples: int
    changes: Mapping[int, float]
    counterexample: Counterexample | None

    @property
    def passed(self) -> bool:
        """Whether every step kept its promise."""
        return self.counterexample is None

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Give the outcome as plain Python values."""
        case, fields = self.counterexample, ("step", "tensor", "index", "before", "after")
        return {
            "passed": self.passed,
            "samples": self.samples,
            "changes": [
                {"step": step, "largest": plain(gap)} for step, gap in self.changes.items()
            ],
            "counterexample": case
            and {name: plain(getattr(case, name)) for name in fields}
            | {"inputs": {name: plain(values) for name, values in case.inputs.items()}},
        }

    def __repr__(self) -> str:
        if self.counterexample:
            return str(self.counterexample)
        moved = sum(gap > 0 for gap in self.changes.values())
        return (
            f"All {counted(len(self.changes), 'step')} kept their promise on "
            f"{counted(self.samples, 'sample')}; {moved} changed an output."
        )

    def _repr_html_(self) -> str:
        return html_table(repr(self), (), ())


def _as_text(values: Array) -> str:
    """Give a small array in full, and a large one as its commonest value and the exceptions."""
    flat = values.ravel()
    if flat.size <= _MOST_VALUES_SHOWN:
        return f"[{', '.join(number(x) for x in flat.tolist())}]"
    kinds, counts = np.unique(flat, return_counts=True)
    others = np.argwhere(values != kinds[counts.argmax()])
    listed = [f"{number(values[tuple(at)].item())} at {at.tolist()}" for at in others[:3]]
    more = [f"{len(others) - 3} more"] * (len(others) > 3)
    usual = f"{number(kinds[counts.argmax()].item())} everywhere"
    return f"{usual} but {', '.join(listed + more)}" if listed else usual
