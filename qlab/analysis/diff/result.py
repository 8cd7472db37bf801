"""What `qlab.diff` found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qlab.analysis.explain.result import Explanation
from qlab.graph import Node, plain
from qlab.support.frozen import Array
from qlab.support.notebook_form import ShownByView, notebook_form
from qlab.support.text import (
    abridged,
    counted,
    html_table,
    join_words,
    number,
    printable,
    text_table,
)

# Floats that are summed in another order differ by about this share of the largest.
_FLOAT_NOISE = 1e-5
_MOST_ROWS_SHOWN = 19


@dataclass(frozen=True)
class Gaps:
    """How two arrays differ: `count` of their `size` values do, by `largest` at most.

    `worst` is the index of the largest difference in the flattened array.
    """

    size: int = 0
    count: int = 0
    largest: float = 0
    worst: int = 0

    @property
    def share(self) -> float:
        """The share of the values that differ."""
        return self.count / max(self.size, 1)

    def __add__(self, other: "Gaps") -> "Gaps":
        return Gaps(
            self.size + other.size, self.count + other.count, max(self.largest, other.largest)
        )

    def __str__(self) -> str:
        return f"{self.count:,} by up to {number(self.largest)}" if self.count else "none"


def differences_between(ours: Array, theirs: Array) -> Gaps:
    """Compare integers exactly, and floats beyond their rounding error."""
    with np.errstate(invalid="ignore"):
        gaps = np.abs(np.subtract(ours, theirs, dtype=np.result_type(ours, np.float64))).ravel()
    if ours.dtype.kind in "fc":
        same = np.ravel((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
        noise = _FLOAT_NOISE * np.abs(ours[np.isfinite(ours)]).max(initial=0)
        gaps = np.where(same | (gaps <= noise), 0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))
    if not gaps.any():
        return Gaps(gaps.size)
    return Gaps(gaps.size, int(np.count_nonzero(gaps)), float(gaps.max()), int(gaps.argmax()))


@dataclass(frozen=True)
class NodeDiff:
    """The differences in one output of a node.

    `total` is what differs when each side runs the whole model. `own` is what still differs when
    the node gets the same inputs on both sides.
    """

    node: Node
    tensor: str
    total: Gaps
    own: Gaps

    @property
    def cause(self) -> str:
        """Is it the op's "own" error, only "inherited" from its inputs, or all the "same"?"""
        return "own" if self.own.count else "inherited" if self.total.count else "same"

    def to_dict(self) -> dict[str, Any]:
        """Give the row as plain Python values."""
        gaps = {
            name: {"count": each.count, "largest": plain(each.largest)}
            for name, each in (("total", self.total), ("own", self.own))
        }
        return {"node": self.node.name, "tensor": self.tensor, "size": self.total.size, **gaps}


@dataclass(frozen=True, eq=False, repr=False)
class Diff(ShownByView):
    """The comparison node by node, and the cause at the first op that has an error of its own.

    - `ours` and `theirs`: the names of the two sides.
    - `explanation`: how qlab computes one element of that op, for which the other side has
      `their_value`.
    - `rules`: the rounding rules that give all of the other side's values at that op, on the first
      few samples that differ. `near_rules` give only that one element.
    - `unseen`: the inputs of that op which a dump lacks.
    """

    ours: str
    theirs: str
    samples: int
    nodes: tuple[NodeDiff, ...]
    differing_inputs: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    explanation: Explanation | None = None
    their_value: Any = None
    rules: Mapping[str, str] = field(default_factory=dict)
    near_rules: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()

    @property
    def first(self) -> Node | None:
        """The first node whose output differs."""
        return next((row.node for row in self.nodes if row.total.count), None)

    @property
    def title(self) -> str:
        """The two sides, and where they part."""
        sides = f"{self.ours} against {self.theirs}, on {counted(self.samples, 'sample')}"
        if self.first is None:
            return f"{sides}: no difference in {counted(len(self.nodes), 'tensor')}."
        return f"{sides}: the first difference is at {self.first}."

    @property
    def findings(self) -> list[str]:
        """What is known of the cause, in sentences."""
        lines = [f"The input {name!r} itself differs." for name in self.differing_inputs]
        if story := self.explanation:
            lines.append(
                f"From the same inputs, {story.node}{list(story.index)} is {story.value} in "
                f"{self.ours} and {self.their_value} in {self.theirs}."
            )
            if self.rules:
                (name, description), *others = self.rules.items()
                lines.append(f'The rule "{name}" gives its values: {description}.')
                if others:
                    lines.append(f"So would {join_words([name for name, _ in others], 'or')}.")
            elif self.near_rules:
                near = join_words(self.near_rules, "or")
                lines.append(f"No known rule gives all of its values, but {near} gives this one.")
            else:
                lines.append("No known rounding rule gives that. Check the weights and parameters.")
            if self.unseen:
                lacking = join_words(map(repr, self.unseen))
                lines.append(f"The dump lacks {lacking}, so the cause may lie in an earlier op.")
        return lines + [f"May differ from the real runtime: {text}." for text in self.caveats]

    def to_dict(self) -> dict[str, Any]:
        """Give the comparison as plain Python values."""
        return {
            **{
                name: plain(getattr(self, name))
                for name in ("ours", "theirs", "samples", "their_value")
            },
            "first": self.first and self.first.name,
            "nodes": [row.to_dict() for row in self.nodes],
            "differing_inputs": list(self.differing_inputs),
            "explanation": self.explanation and self.explanation.to_dict(),
            "rules": list(self.rules),
            "near_rules": list(self.near_rules),
            "caveats": list(self.caveats),
        }

    def _table(self) -> list[tuple[str, ...]]:
        differing = [row for row in self.nodes if row.cause != "same"]
        headlined = (self.first, self.explanation and self.explanation.node)
        named = [place for place, row in enumerate(differing) if row.node in headlined]
        cells = [(str(r.node), f"{r.total.size:,}", str(r.total), str(r.own)) for r in differing]
        # The last row tells how far the difference has grown.
        rows = abridged(cells, _MOST_ROWS_SHOWN, [*named, len(cells) - 1])
        return [("node", "values", "that differ", "through its own error"), *rows]

    def __repr__(self) -> str:
        parts = ["\n".join(map(printable, [self.title, *self.findings]))]
        if self.first:
            parts.append(text_table(self._table()))
        return "\n\n".join(parts + ([repr(self.explanation)] if self.explanation else []))

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        story = self.explanation._repr_html_() if self.explanation else ""
        return html_table(" ".join([self.title, *self.findings]), header, rows) + story

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if picture := notebook_form(self):
            display(picture, raw=True)
        display({"text/plain": repr(self), "text/html": self._repr_html_()}, raw=True)
