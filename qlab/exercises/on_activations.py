"""The exercises of lessons 04 and 06, on removing and moving a ReLU. Two answers are rules.

As in the lessons' formulas, q is an array of int8 codes, s the scale and z the zero point.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import product
from random import Random
from typing import Any

import numpy as np

from qlab.exercises.case_numbers import (
    INT8_CODES,
    clear_of_ties,
    codes_around,
    draw_code,
    draw_scale,
    int8,
    nearest,
)
from qlab.exercises.checker import Exercise
from qlab.quant import ACTIVATION_BOUNDS, QuantParams, round_to_whole
from qlab.records import Pass
from qlab.rewrite import transform
from qlab.rewrite.builder import Builder
from qlab.runtime import run
from qlab.support.errors import Error
from qlab.support.frozen import Array

_CHECK_BOTH_ENDS = "Both ends must hold."
_END_ON_A_BOUND = "A range may end exactly on a bound. Use >= and <=."


def _as_pass(answer: Any) -> Pass:
    """Give an answer as a pass, whether or not its author kept the `@qlab.rule` line."""
    return answer if isinstance(answer, Pass) else Pass("yours", answer, "lossy")


def _lowest(scale: float, zero_point: int) -> float:
    """Give the real value of the code -128."""
    return (-128 - zero_point) * scale


def _highest(scale: float, zero_point: int) -> float:
    """Give the real value of the code 127."""
    return (127 - zero_point) * scale


def _parameters_near_relu6(random: Random) -> Iterator[tuple[float, int]]:
    """Yield scales and zero points whose range ends just inside or just outside 0 and 6."""
    # 255 steps reach 6 at a scale of 0.0235294. Up to 0.0235756, 6 still rounds to the last code.
    close = (0.0234, 0.0235, 0.023529, 0.02353, 0.023575, 0.023576, 0.0236, 0.0237)
    # Without the zero point, 127 steps reach 6 at 0.04724. These tell that slip from others.
    twice_as_wide = (0.047, 0.0472, 0.0473, 0.0474, 0.0475)
    scales = (0.0001, 0.01, *close, 0.024, 0.03, *twice_as_wide, 1.0, 20.0)
    yield from ((scale, -128) for scale in scales)
    yield from product((0.0001, 0.01, 0.0235, 0.03), (-127, -126, 0, 127))
    for _ in range(12):
        if clear_of_ties(6 / (scale := draw_scale(random))):
            yield scale, draw_code(random)


def _every_value_is_within_relu6(scale: float, zero_point: int) -> bool:
    return all(0 <= scale * (code - zero_point) <= 6 for code in INT8_CODES)


def _relu6_changes_no_code(scale: float, zero_point: int) -> bool:
    steps_to_six = nearest(6 / Fraction(scale))
    return all(0 <= code - zero_point <= steps_to_six for code in INT8_CODES)


# Wrong forms of the real test. It is asked for twice: as a function, and inside a rule.
_REAL_TEST_SLIPS: dict[str, Callable[[float, int], bool]] = {
    f"{_CHECK_BOTH_ENDS} Check the highest value too.": lambda s, z: _lowest(s, z) >= 0,
    f"{_CHECK_BOTH_ENDS} Check the lowest value too.": lambda s, z: _highest(s, z) <= 6,
    f"{_CHECK_BOTH_ENDS} Join them with `and`.": lambda s, z: (
        _lowest(s, z) >= 0 or _highest(s, z) <= 6
    ),
    _END_ON_A_BOUND: lambda s, z: _lowest(s, z) >= 0 and _highest(s, z) < 6,
    "The highest value needs the zero point too: (127 - zero_point) * scale.": lambda s, z: (
        _lowest(s, z) >= 0 and 127 * s <= 6
    ),
    "That is the integer test. The real test rounds nothing.": _relu6_changes_no_code,
}

_REAL_TEST = Exercise(
    "scale zero_point",
    by_hand=[(0.02, -128, True), (0.02, 0, False), (0.05, -128, False), (6 / 255, -128, True)],
    generate=_parameters_near_relu6,
    reference=_every_value_is_within_relu6,
    slips={
        **_REAL_TEST_SLIPS,
        "That is never True. Work out both ends of the range for this input.": lambda s, z: False,
    },
)

_INTEGER_TEST = Exercise(
    "scale zero_point",
    by_hand=[
        (0.02, -128, True),
        (0.02, -127, False),
        (0.05, -128, False),
        (6.01 / 255, -128, True),
        (6.02 / 255, -128, False),
    ],
    generate=_parameters_near_relu6,
    reference=_relu6_changes_no_code,
    slips={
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


def _fused_activations(random: Random) -> Iterator[tuple[str | None, float, int]]:
    yield "relu6", 6 / 255, -128
    yield None, 0.05, 0
    yield from (("relu6", *parameters) for parameters in _parameters_near_relu6(random))
    yield from product(ACTIVATION_BOUNDS, (0.003, 0.05), (-128,))


def _try_removal(rule: Pass, activation: str | None, scale: float, zero_point: int) -> str | None:
    """Run a rule on one node, and say what became of its activation. None is "not my pattern".

    The node is an add whose output has these parameters. For the activation None it is a
    quantize, which has no such attribute.
    """
    b, output = Builder(), QuantParams(scale, zero_point)
    x = b.input("x", "int8", (1,), QuantParams(3 * scale, zero_point))  # unlike the output's
    if activation is None:
        y = b.op("quantize", x, quant=output)
    else:
        y = b.op("add", x, x, activation=activation, quant=output)
    trace = transform(b.build(y), rule)
    if not trace.decisions:
        return None
    after = trace.graph.nodes[0].attrs.get("activation")
    if after == activation:
        return "kept"
    return "removed" if after == "none" else f"changed to {after}"


def _removal_if(test: Callable[[float, int], bool]) -> Callable[..., str | None]:
    """Give what `_try_removal` says of a rule that removes a relu6 if `test` holds."""

    def outcome(activation: str | None, scale: float, zero_point: int) -> str | None:
        if activation != "relu6":
            return None
        return "removed" if test(scale, zero_point) else "kept"

    return outcome


def _removal_at_any_node(activation: str | None, scale: float, zero_point: int) -> str:
    """Give what `_try_removal` says of a rule that never looks at the activation."""
    if _every_value_is_within_relu6(scale, zero_point):
        raise Error("The rule matches its own result, and so never settles.")
    return "kept"


_REMOVE_IDLE_RELU6 = Exercise(
    "activation scale zero_point",
    by_hand=[
        ("relu6", 0.02, -128, "removed"),
        ("relu6", 0.02, 0, "kept"),
        ("relu6", 0.05, -128, "kept"),
        ("relu", 0.02, -128, None),
        ("none", 0.02, -128, None),
    ],
    generate=_fused_activations,
    reference=_removal_if(_every_value_is_within_relu6),
    slips={
        **{hint: _removal_if(test) for hint, test in _REAL_TEST_SLIPS.items()},
        "A decision applies its patch unless a check fails. Add the checks.": _removal_if(
            lambda s, z: True
        ),
        "It never removes anything: a check always fails, or the patch is missing.": _removal_if(
            lambda s, z: False
        ),
        "Return None unless the node has a fused relu6.": _removal_at_any_node,
    },
    as_function=lambda answer: partial(_try_removal, _as_pass(answer)),
)


def _codes_under_scales_of_both_signs(random: Random) -> Iterator[tuple[Array, float, int]]:
    # Under a scale of 0 every code stands for 0, so any answer would be right.
    for size, sign in product((0.0001, 0.1, 1.0, 30.0), (1, -1)):
        for zero_point in (-128, 0, 127, draw_code(random), draw_code(random)):
            yield codes_around(zero_point), sign * size, zero_point


_RELU_FOR_ANY_SCALE = Exercise(
    "codes scale zero_point",
    by_hand=[
        (int8(-9, 0, 3, 9), 0.5, 3, [3, 3, 3, 9]),
        (int8(-9, 0, 3, 9), -0.5, 3, [-9, 0, 3, 3]),
        (int8(-128, 127), -2.0, -100, [-128, -100]),
    ],
    generate=_codes_under_scales_of_both_signs,
    reference=lambda q, s, z: [code if s * (code - z) > 0 else z for code in q.tolist()],
    slips={
        "Real 0 is the zero point, not the code 0.": lambda q, s, z: (
            np.maximum(q, 0) if s > 0 else np.minimum(q, 0)
        ),
        "Under a negative scale, the high codes are the negative values.": lambda q, s, z: (
            np.maximum(q, z)
        ),
        "Return codes, not real values.": lambda q, s, z: np.maximum(s * (q.astype(int) - z), 0),
    },
)

_MOVED, _STAYED, _BROKEN = "moved", "stayed", "moved, and changed the outputs"


def _ops_before_a_relu(random: Random) -> Iterator[tuple[str | None, list[float]]]:
    yield None, []
    yield from product(("add", "sub"), ([2.0], [-2.0]))
    for scale in (-30.0, -1.0, -0.0001, 0.0001, 0.5, 30.0):
        yield "mul", [scale]
    for scale, channel in product((-0.5, 0.0), range(3)):
        scales = [draw_scale(random) + 1 for _ in range(3)]
        scales[channel] = scale
        yield "mul", [round(each, 2) for each in scales]
    yield "mul", [0.0, -2.0]


def _try_move(rule: Pass, op: str | None, constant: list[float]) -> str | None:
    """Run a rule on relu(op(x, constant)), and say what it did. None is "not my pattern".

    For the op None, the ReLU reads the graph's input.
    """
    x = np.outer([-3, -0.25, 0, 0.5, 50], np.ones(len(constant) or 1)).astype(np.float32)
    b = Builder()
    before_relu = b.input("x", "float32", x.shape)
    if op is not None:
        before_relu = b.op(op, before_relu, b.constant(constant))
    graph = b.build(b.op("relu", before_relu))
    trace = transform(graph, rule)
    if not trace.applied:
        return _STAYED if trace.decisions else None
    if not np.array_equal(run(trace.graph, x).outputs, run(graph, x).outputs):
        return _BROKEN
    ops = [node.op for node in trace.graph.nodes]
    return _MOVED if ops == ["relu", "mul"] else f"left the nodes {ops}"


def _move_if(test: Callable[[list[float]], bool], moved: str = _MOVED) -> Callable[..., str | None]:
    """Give what `_try_move` says of a rule that moves a mul if `test` holds for its scales."""

    def outcome(op: str | None, scales: list[float]) -> str | None:
        if op != "mul":
            return None
        if not test(scales):
            return _STAYED
        return moved if min(scales) >= 0 else _BROKEN

    return outcome


def _commutes_with_relu(scales: list[float]) -> bool:
    """Say whether relu(s * x) equals s * relu(x) in every channel, on both sides of 0."""
    return all(max(s * x, 0) == s * max(x, 0) for s in scales for x in (-1, 1))


def _move_past_any_op(op: str | None, constant: list[float]) -> str | None:
    if op is None:
        return None
    if not _commutes_with_relu(constant):
        return _STAYED
    return _MOVED if op == "mul" else _BROKEN


_RELU_FIRST = Exercise(
    "op_before_relu constant",
    by_hand=[
        ("mul", [0.5, 2.0], _MOVED),
        ("mul", [-0.5, -2.0], _STAYED),
        ("mul", [2.0, -0.5], _STAYED),
        ("mul", [0.0, 2.0], _MOVED),
        ("add", [1.0, 1.0], None),
    ],
    generate=_ops_before_a_relu,
    reference=_move_if(_commutes_with_relu),
    slips={
        "A negative scale breaks the identity. Add a check.": _move_if(lambda scales: True),
        "Every channel counts. Check the smallest scale.": _move_if(lambda scales: scales[0] >= 0),
        "One negative scale is enough to break it. Check the smallest, not the largest.": _move_if(
            lambda scales: max(scales) >= 0
        ),
        "A scale of 0 gives 0 in both orders. Use >=.": _move_if(lambda scales: min(scales) > 0),
        "It never moves anything: the patch is missing, or a check always fails.": _move_if(
            lambda scales: False
        ),
        "Return None unless a mul feeds the ReLU.": _move_past_any_op,
        "The new nodes must compute relu(x) * scale.": _move_if(_commutes_with_relu, _BROKEN),
    },
    as_function=lambda answer: partial(_try_move, _as_pass(answer)),
)

ON_REMOVING = {
    "real_test": _REAL_TEST,
    "integer_test": _INTEGER_TEST,
    "remove_idle_relu6": _REMOVE_IDLE_RELU6,
}
ON_MOVING = {"relu_for_any_scale": _RELU_FOR_ANY_SCALE, "relu_first": _RELU_FIRST}
