"""An arithmetic: one runtime's rounding, op by op, as data."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from qlab.graph import Graph, Node, Tensor
from qlab.quant import RESCALES, ROUNDING_MODES, Rescale
from qlab.records.passes import GraphView
from qlab.support.errors import check_choice
from qlab.support.frozen import FrozenMap


class Method(StrEnum):
    """The algorithms among which runtimes choose, where they differ in more than their rounding.

    Each is equal to its text, so `Rounding(method="via float")` means `Method.VIA_FLOAT`.
    """

    REFERENCE = "reference"  # the op's usual integer algorithm
    FLOAT32 = "float32"  # the codes are worked on in float32
    FLOAT32_TABLES = "float32 tables"  # the usual algorithm, with its tables filled in float32
    FIXED_POINT = "fixed-point"  # a function is computed in integers, and not looked up
    ONE_SHIFT = "one-shift"  # a sum of two inputs is rounded only once
    NO_PLAIN_SHIFTS = "no plain shifts"  # a sum is rescaled even if its node asks for mere shifts
    RECIPROCAL = "reciprocal"  # values are multiplied by 1 / scale, and not divided by the scale
    ROW_RANGES = "row ranges"  # beside blocks of weights, each row of inputs gets a range
    BLOCK_RANGES = "block ranges"  # beside blocks of weights, each block of inputs gets a range
    WRAPS = "wraps"  # a cast to a narrow integer rounds, and keeps the low bits
    UNSCALED = "unscaled"  # codes are clamped as they are, whatever the output's scale
    VIA_FLOAT = "via float"  # dequantize, the float op, quantize
    QLINEAR = "qlinear"  # an integer op of the runtime's own where it has one, or else VIA_FLOAT
    ONE_RANGE = "one range"  # a dynamic-range layer finds one range for its whole input

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Rounding:
    """How a runtime rounds in one op. A kernel reads the fields that apply to it.

    `rescale` multiplies an int32 by a real number, and `wide_rescale` an int64. `mode` rounds a
    float or a quotient. `method` is a `Method`, or the name of one that a plugin's kernel brings.
    `even_bounds` rounds an activation's bounds to the even code, and not away from zero.
    """

    rescale: Rescale = RESCALES["double"]
    mode: str = "half-away"
    method: Method | str = Method.REFERENCE
    wide_rescale: Rescale = RESCALES["short"]
    even_bounds: bool = False

    def __post_init__(self) -> None:
        check_choice("rounding mode", self.mode, ROUNDING_MODES)
        if self.method in tuple(Method):
            object.__setattr__(self, "method", Method(self.method))


@dataclass(frozen=True)
class Restriction:
    """Something that a runtime refuses to load, or loads and then gets wrong.

    Attributes:
        ops: The ops that it is about. With none, it is about every node.
        reason: What is the matter, as a clause: "it has no dense layer with 4-bit weights".
        applies: Tells from a node and the graph's tensors whether the node is such a case.
        effect: What the runtime does with such a node.
        always: False if only some inputs bring the fault out. That is a risk, and no objection.
    """

    ops: tuple[str, ...]
    reason: str
    applies: Callable[[Node, Mapping[str, Tensor]], bool] = field(repr=False, compare=False)
    effect: Literal["refuses", "miscomputes"] = "refuses"
    always: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # pickle by itself cannot take a lambda, which `applies` often is

        fields = (self.ops, self.reason, self.applies, self.effect, self.always)
        return _unpickled_restriction, (cloudpickle.dumps(fields),)


def _unpickled_restriction(fields: bytes) -> Restriction:
    return Restriction(*pickle.loads(fields))


@dataclass(frozen=True, repr=False)
class Arithmetic:
    """A runtime's table of roundings.

    A key is an op's name, perhaps with types: "conv2d/int8" for its input, "quantize/int8>uint8"
    for its input and output, or "conv2d/int8*int4" for its input and weights. The last of these
    that fits wins. Weights with a scale for each block have the type "blocks".
    An op that is missing, or set to None, is one whose rule is not known: it still
    runs, and the result says so.
    `input_rounding` quantizes the floats that a user gives to an integer input. `on_load` names the
    pipeline that does what the runtime does to a graph before it runs it. If the runtime
    leaves some quantized nodes in float, `fuses(graph, node, codes)` tells from the codes of a
    node's data and output whether it makes an integer op of it. `session_advice` says how to get
    the integers of a session of the runtime. `differs(graph, node)` says, as a clause, how else the
    runtime would depart from a node once the graph is saved, or gives None.

    `file_format` names the format that the runtime loads, and `restrictions` say what it does not
    take in such a file. They let the runtime be a `target` of `quantize` and `audit`.
    """

    name: str
    summary: str
    table: Mapping[str, Rounding | None]
    input_rounding: str = "half-away"
    on_load: str | None = None
    file_format: str = ""
    restrictions: tuple[Restriction, ...] = ()
    fuses: Callable[[Graph | GraphView, Node, Sequence[Tensor]], bool] | None = None
    session_advice: str = ""
    differs: Callable[[Graph, Node], str | None] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", FrozenMap(self.table, kind="op"))

    def rounding(
        self, op: str, input_type: str, output_type: str = "", weights_type: str = ""
    ) -> Rounding | None:
        """Look up the rule for an op on these types."""
        typed = f"{op}/{input_type}"
        keys = (f"{typed}*{weights_type}", f"{typed}>{output_type}", typed, op)
        return next((self.table[key] for key in keys if key in self.table), None)

    def objections(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Restriction]:
        """Give the restrictions that a node falls under. `tensors` has its inputs and outputs."""
        return [each for each in self._that_apply(node, tensors) if each.always]

    def risks(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Restriction]:
        """Give the restrictions that a node falls under only with some inputs."""
        return [each for each in self._that_apply(node, tensors) if not each.always]

    def _that_apply(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Restriction]:
        about_it = (each for each in self.restrictions if node.op in (each.ops or (node.op,)))
        return [each for each in about_it if each.applies(node, tensors)]

    def changed(self, name: str, table: Mapping[str, Rounding | None]) -> "Arithmetic":
        """Give a new arithmetic that differs from this one in some entries."""
        kept = {key: rule for key, rule in self.table.items() if key.split("/")[0] not in table}
        summary = f"{self.name}, but for {', '.join(table)}"
        return replace(self, name=name, summary=summary, table={**kept, **table})

    def __repr__(self) -> str:
        return f"<Arithmetic {self.name}: {self.summary}>"
