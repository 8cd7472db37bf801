"""The exercises on passes, in some of which the answer is a rule."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from qlab.exercises.checker import Exercise
from qlab.exercises.on_codes import int8
from qlab.quant import QuantParams, round_to_whole
from qlab.records import OpDef, Pass
from qlab.registry import register
from qlab.rewrite import transform
from qlab.rewrite.builder import Builder
from qlab.runtime import run

_CHECK_BOTH_ENDS = "Both ends must hold."


def _with_rule(attempt: Callable[..., Any]) -> Callable[[Any], Callable[..., Any]]:
    """Take a rule with or without its decorator."""
    return lambda rule: partial(
        attempt, rule if isinstance(rule, Pass) else Pass("yours", rule, "lossy")
    )


def _lowest(scale: float, zero_point: int) -> float:
    return (-128 - zero_point) * scale


def _highest(scale: float, zero_point: int) -> float:
    return (127 - zero_point) * scale


_REAL_TEST = Exercise(
    "scale zero_point",
    [(0.02, -128, True), (0.02, 0, False), (0.05, -128, False), (6 / 255, -128, True)],
    {
        f"{_CHECK_BOTH_ENDS} The highest value must not be above 6.": lambda *p: _lowest(*p) >= 0,
        f"{_CHECK_BOTH_ENDS} The lowest value must not be below 0.": lambda *p: _highest(*p) <= 6,
        f"{_CHECK_BOTH_ENDS} Join them with `and`.": lambda *p: (
            _lowest(*p) >= 0 or _highest(*p) <= 6
        ),
        "A range may end exactly on a bound. Use >= and <=.": lambda *p: (
            _lowest(*p) >= 0 and _highest(*p) < 6
        ),
        "Subtract the zero point, and allow a range to end on a bound.": lambda *_: False,
    },
)

_INTEGER_TEST = Exercise(
    "scale zero_point",
    [
        (0.02, -128, True),
        (0.02, -127, False),
        (0.05, -128, False),
        (6.01 / 255, -128, True),
        (6.02 / 255, -128, False),
    ],
    {
        "Round 6 / scale to the nearest code before you compare.": lambda s, z: (
            z == -128 and z + 6 / s >= 127
        ),
        f"{_CHECK_BOTH_ENDS} The code of 0 must be -128.": lambda s, z: (
            z + round_to_whole(6 / s) >= 127
        ),
        f"{_CHECK_BOTH_ENDS} The code of 6 must reach 127.": lambda s, z: z == -128,
        "The code of 6 may lie beyond 127. Use >=.": lambda s, z: (
            z == -128 and z + round_to_whole(6 / s) == 127
        ),
        "The code of 6 needs the zero point too.": lambda s, z: (
            z == -128 and round_to_whole(6 / s) >= 127
        ),
    },
)


def _try_removal(rule: Pass, activation: str, scale: float, zero_point: int) -> str | None:
    b, params = Builder(), QuantParams(scale, zero_point)
    x = b.input("x", "int8", (1,), params)
    trace = transform(b.build(b.op("add", x, x, activation=activation, quant=params)), rule)
    if not trace.decisions:
        return None
    return "kept" if trace.graph.nodes[0].attrs["activation"] == activation else "removed"


def _removal_when(test: Callable[..., bool]) -> Callable[..., str | None]:
    def outcome(activation: str, *params: Any) -> str | None:
        return None if activation != "relu6" else "removed" if test(*params) else "kept"

    return outcome


_REMOVE_IDLE_RELU6 = Exercise(
    "activation scale zero_point",
    [
        ("relu6", 0.02, -128, "removed"),
        ("relu6", 0.02, 0, "kept"),
        ("relu6", 0.05, -128, "kept"),
        ("relu", 0.02, -128, None),
        ("none", 0.02, -128, None),
    ],
    {
        "A decision applies its patch unless a check fails. Add the checks.": _removal_when(
            lambda *_: True
        ),
        "Give the decision a patch, and let a range end on a bound.": _removal_when(
            lambda *_: False
        ),
        "Check the highest value too.": _removal_when(lambda *p: _lowest(*p) >= 0),
        "Check the lowest value too.": _removal_when(lambda *p: _highest(*p) <= 6),
        "Return None unless the node has a fused relu6.": lambda _, *p: (
            "removed" if _lowest(*p) >= 0 and _highest(*p) <= 6 else "kept"
        ),
    },
    _with_rule(_try_removal),
)

_OUTPUT_TYPE = Exercise(
    "op input_types",
    [
        ("add", ["int8", "int8"], "int8"),
        ("dequantize", ["uint8"], "float32"),
        ("less", ["float32", "float32"], "bool"),
        ("reshape", ["uint8", "int32"], "uint8"),
        ("split", ["int32", "int8"], "int8"),
        ("dequantize", [None], None),
        ("reshape", ["uint8", None], None),
    ],
    {
        "Not every op passes its first input's type on. See the table.": lambda op, types: types[0],
        "That input holds sizes, not data.": lambda op, types: types[-1] if op == "reshape" else "",
        "A node waits while any of its inputs has no type.": lambda op, types: {
            "dequantize": "float32",
            "less": "bool",
        }.get(op, types[op == "split"]),
    },
)


def _rounds(order: Sequence[int]) -> int:
    return 1 + sum(order.index(node) > order.index(node + 1) for node in range(len(order) - 1))


_ROUNDS_NEEDED = Exercise(
    "order",
    [([0, 1, 2], 1), ([2, 1, 0], 3), ([1, 0, 2], 2), ([0, 2, 1, 4, 3], 3), ([1, 3, 0, 2], 3)],
    {
        "Do not count the last round, which changes nothing.": lambda order: _rounds(order) + 1,
        "A type that is set early in a round is known later in that round.": len,
        "A node that comes before its producer has to wait for the next round.": lambda order: 1,
        "Count the first round too.": lambda order: _rounds(order) - 1,
    },
)


def _try_type_rule(types: Any, scores_type: str) -> list[str] | None:
    with register(OpDef("best", outputs=2, types=types), "the exercise's op"):
        b = Builder()
        graph = b.build(b.op("best", b.input("scores", scores_type, (10,))), infer=False)
        typed = transform(graph, "propagate-data-types").graph
    names = [typed.tensors[name].type_name for name in typed.outputs]
    return None if set(names) == {"unknown"} else names


_BEST_TYPES = Exercise(
    "scores_type",
    [("float32", ["float32", "int32"]), ("int8", ["int8", "int32"])],
    {
        "A position is int32, whatever the scores are.": lambda dtype: [dtype, dtype],
        "The best score has the type of the scores: inputs[0].": lambda _: ["float32", "int32"],
        "The score comes first, and its position second.": lambda dtype: ["int32", dtype],
        "One type stands for all outputs. Return a list of two.": lambda _: ["int32", "int32"],
    },
    lambda types: partial(_try_type_rule, types),
)

_RELU_FOR_ANY_SCALE = Exercise(
    "codes scale zero_point",
    [
        (int8(-9, 0, 3, 9), 0.5, 3, [3, 3, 3, 9]),
        (int8(-9, 0, 3, 9), -0.5, 3, [-9, 0, 3, 3]),
        (int8(-128, 127), -2.0, -100, [-128, -100]),
    ],
    {
        "Real 0 is the zero point, not the code 0.": lambda q, s, z: np.maximum(q, 0),
        "Under a negative scale, the high codes are the negative values.": lambda q, s, z: (
            np.maximum(q, z)
        ),
        "Return codes, not real values.": lambda q, s, z: np.maximum(s * (q.astype(int) - z), 0),
    },
)

_MOVED, _STAYED, _BROKEN = "moved", "stayed", "moved, and changed the outputs"


def _try_move(rule: Pass, op: str, constant: list[float]) -> str | None:
    b, x = Builder(), np.array([[-3, -3], [5, 5]], np.float32)
    graph = b.build(b.op("relu", b.op(op, b.input("x", "float32", x.shape), b.constant(constant))))
    trace = transform(graph, rule)
    if not trace.applied:
        return _STAYED if trace.decisions else None
    if not np.array_equal(run(trace.graph, x).outputs, run(graph, x).outputs):
        return _BROKEN
    ops = [node.op for node in trace.graph.nodes]
    return _MOVED if ops == ["relu", "mul"] else f"left the nodes {ops}"


def _move_when(test: Callable[[list[float]], bool]) -> Callable[..., str | None]:
    def outcome(op: str, constant: list[float]) -> str | None:
        if op != "mul":
            return None
        return _STAYED if not test(constant) else _MOVED if min(constant) >= 0 else _BROKEN

    return outcome


_RELU_FIRST = Exercise(
    "op_before_relu constant",
    [
        ("mul", [0.5, 2.0], _MOVED),
        ("mul", [-0.5, -2.0], _STAYED),
        ("mul", [2.0, -0.5], _STAYED),
        ("mul", [0.0, 2.0], _MOVED),
        ("add", [1.0, 1.0], None),
    ],
    {
        "A negative scale breaks the identity. Add a check.": _move_when(lambda _: True),
        "Every channel counts. Check the smallest scale.": _move_when(lambda s: s[0] >= 0),
        "A scale of 0 gives 0 in both orders. Use >=.": _move_when(lambda s: min(s) > 0),
        "Give the decision a patch.": _move_when(lambda _: False),
        "Return None unless a mul feeds the ReLU.": lambda op, s: (
            _BROKEN if op != "mul" else _MOVED if min(s) >= 0 else _STAYED
        ),
        "The new nodes must compute relu(x) * scale.": lambda *_: _BROKEN,
    },
    _with_rule(_try_move),
)

EXERCISES = {
    "real_test": _REAL_TEST,
    "integer_test": _INTEGER_TEST,
    "remove_idle_relu6": _REMOVE_IDLE_RELU6,
    "output_type": _OUTPUT_TYPE,
    "rounds_needed": _ROUNDS_NEEDED,
    "best_types": _BEST_TYPES,
    "relu_for_any_scale": _RELU_FOR_ANY_SCALE,
    "relu_first": _RELU_FIRST,
}
