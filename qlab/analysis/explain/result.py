"""The steps that lead to one output value, as text, HTML, JSON or a C header."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qlab.graph import Node, Tensor, plain
from qlab.quant import Clamp
from qlab.support.errors import Error
from qlab.support.storage import PathLike, write_file
from qlab.support.text import html_table, number, printable, text_table

_MOST_VALUES_SHOWN = 27


class Step(NamedTuple):
    """One thing that the kernel read or computed: a number, or an array such as a window."""

    label: str
    value: Any


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The `steps` that lead to `value`, as the kernel itself took them.

    `exact` is the op's answer over the real numbers, from what its input codes stand for. It is
    None if the output is not quantized, or if the op has no float kernel.
    """

    node: Node
    index: tuple[int, ...]
    arithmetic: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    steps: tuple[Step, ...]
    value: Any
    scale: float | None
    zero_point: int | None
    exact: float | None
    clamp: Clamp | None
    caveat: str | None

    @property
    def accumulator(self) -> int | None:
        """The integer that is rescaled to the output, in an op that has one."""
        return next((step.value for step in self.steps if step.label == "accumulator"), None)

    @property
    def real(self) -> Any:
        """The real number that `value` stands for: scale * (value - zero_point)."""
        if self.scale is None:
            return self.value
        table = self.output.quant.table if self.output.quant else None
        return self.scale * ((table.table[self.value] if table else self.value) - self.zero_point)

    @property
    def exact_code(self) -> float | None:
        """The code for `exact` before any rounding: exact / scale + zero_point."""
        if self.exact is None or self.scale is None or self.zero_point is None:
            return None
        return self.exact / self.scale + self.zero_point

    @property
    def title(self) -> str:
        """The element and its value, in a sentence."""
        meaning = "" if self.scale is None else f", which means {number(self.real)}"
        return (
            f"{self.node}{list(self.index)} is {_as_text(self.value)}{meaning} ({self.arithmetic})"
        )

    @property
    def rows(self) -> list[tuple[str, str]]:
        """The steps as text, and then the exact answer."""
        rows = [(label, _as_text(value)) for label, value in self.steps]
        if self.exact is not None and (code := self.exact_code) is not None:
            rows.append(("over the real numbers", f"{number(self.exact)}, at the code {code:.4f}"))
        return rows + ([("may differ", self.caveat)] if self.caveat else [])

    def to_dict(self) -> dict[str, Any]:
        """Give the case as plain Python values, with every array in full."""
        return {
            "node": self.node.to_dict(),
            "index": list(self.index),
            "arithmetic": self.arithmetic,
            "inputs": [
                {k: v for k, v in t.to_dict().items() if k != "constant"} for t in self.inputs
            ],
            "output": self.output.to_dict(),
            "steps": [{"label": label, "value": plain(value)} for label, value in self.steps],
            "clamp": self.clamp and [self.clamp.low, self.clamp.high],
            **{
                name: plain(getattr(self, name))
                for name in ("accumulator", "value", "exact", "caveat")
            },
        }

    def to_json(self) -> str:
        """Give the case as a test vector in JSON."""
        return json.dumps(self.to_dict())

    def to_c_header(self, prefix: str = "qlab") -> str:
        """Give the case as a test vector in C99. Each step is a constant, named for its label."""
        named: list[tuple[str, Any]] = [
            (f"input {position} zero point", tensor.quant.zero_point)
            for position, tensor in enumerate(self.inputs)
            if tensor.quant and not tensor.quant.per_channel
        ]
        named += [("output zero point", self.zero_point), *self.steps, ("expected", self.value)]
        if self.clamp:
            named += [("clamp low", self.clamp.low), ("clamp high", self.clamp.high)]
        lines = [_c_comment(self.title), "#pragma once", "#include <stdint.h>"]
        uses = Counter[str]()
        for label, value in named:
            if value is not None and np.size(value) and np.asarray(value).dtype.kind in "biuf":
                # A label's own figures, such as a zero point, would make the name vary by case.
                words = re.sub(r"(?<=zero point) -?\d+|\[.*\]", "", label.lower()).replace("'", "")
                name = "_".join(re.findall(r"[a-z0-9]+", f"{prefix} {words}"))
                uses[name] += 1
                unique = name if uses[name] == 1 else f"{name}_{uses[name]}"
                lines += ["", _c_comment(label), _c_constant(unique, np.asarray(value))]
        return "\n".join(lines) + "\n"

    def export(self, path: PathLike) -> None:
        """Write the test vector to a .json or a .h file."""
        forms = {".json": self.to_json, ".h": self.to_c_header}
        if (suffix := Path(path).suffix.lower()) not in forms:
            raise Error(f"Cannot tell the format of {path}. End it in .json or .h.")
        write_file(path, forms[suffix]().encode())

    def __repr__(self) -> str:
        table = text_table(self.rows).replace("\n", "\n  ")
        return f"{printable(self.title)}\n  {table}"

    def _repr_html_(self) -> str:
        return html_table(self.title, ("step", "value"), self.rows)


def _as_text(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return f"{value:.9g}" if isinstance(value, float) else str(value)
    shown = " ".join(map(_as_text, value.ravel()[:_MOST_VALUES_SHOWN].tolist()))
    return (
        f"[{shown}]" if value.size <= _MOST_VALUES_SHOWN else f"[{shown} ...] ({value.size} values)"
    )


def _c_comment(text: str) -> str:
    spaced = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", printable(text))
    return f"/* {spaced} */"


def _c_constant(name: str, values: Any) -> str:
    if values.dtype.kind == "f":
        kind, words = "double", map(repr, np.nan_to_num(values).ravel().tolist())
    else:
        numbers = [int(x) for x in values.ravel()]
        kind = "int32_t" if all(-(2**31) < x < 2**31 for x in numbers) else "int64_t"
        words = map(repr, numbers)
    if values.ndim == 0:
        return f"static const {kind} {name} = {next(words)};"
    return f"static const {kind} {name}[{values.size}] = {{{', '.join(words)}}};"
