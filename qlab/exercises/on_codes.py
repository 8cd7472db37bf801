"""The exercises of lessons 01 to 03, on codes and real values.

Codes are int8 unless an exercise says otherwise. As in the lessons' formulas, x is a real value,
q an array of codes, s the scale and z the zero point.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import product
from random import Random
from typing import Any

import numpy as np

from qlab.exercises.case_numbers import (
    EDGE_CODES,
    INT8_CODES,
    clear_of_ties,
    codes_around,
    draw_code,
    draw_codes,
    draw_real,
    draw_scale,
    int8,
    nearest,
    nearest_in,
)
from qlab.exercises.checker import Exercise
from qlab.quant import round_to_whole
from qlab.support.frozen import Array

_TIES_TO_EVEN = "Python's round and np.round send a tie to the even number. Send it away from 0."


def _clamp(code: Any) -> Any:
    return np.clip(code, -128, 127)


def _values_to_quantize(random: Random) -> Iterator[tuple[float, float, int]]:
    # A tie needs a scale that is a power of two, or the division would not land on it exactly.
    for steps, zero_point in product((0.49, 0.5, 0.51, 1.5, 2.5), (-9, 0, 4)):
        yield from ((sign * steps / 2, 0.5, zero_point) for sign in (1, -1))
    for code, zero_point in product((-129, -128, -127, 126, 127, 128), (-128, 0, 127)):
        yield (code - zero_point) * 2.0, 2.0, zero_point
    for _ in range(40):
        scale = draw_scale(random)
        x = draw_real(random, -150 * scale, 150 * scale)
        if clear_of_ties(x / scale):
            yield x, scale, draw_code(random)


_TO_CODE = Exercise(
    "x scale zero_point",
    by_hand=[
        (3.0, 0.5, 10, 16),
        (0.9, 0.25, -20, -16),
        (-0.9, 0.25, 0, -4),
        (1.25, 0.5, 0, 3),
        (-1.25, 0.5, 1, -2),
        (-1.25, 0.5, 10, 7),
        (100.0, 0.5, 10, 127),
        (-100.0, 0.5, 10, -128),
    ],
    generate=_values_to_quantize,
    reference=lambda x, s, z: nearest_in(INT8_CODES, z + nearest(Fraction(x) / Fraction(s))),
    slips={
        "Add the zero point: it is the code of 0.0.": lambda x, s, z: _clamp(round_to_whole(x / s)),
        "The zero point is added here. It is subtracted on the way back.": lambda x, s, z: _clamp(
            round_to_whole(x / s) - z
        ),
        "Divide by the scale: it is the size of one step.": lambda x, s, z: _clamp(
            round_to_whole(x * s) + z
        ),
        "A code is a whole number. Round x / scale.": lambda x, s, z: _clamp(x / s + z),
        "int() cuts off. Round to the nearest.": lambda x, s, z: _clamp(int(x / s) + z),
        "// rounds down. Round to the nearest.": lambda x, s, z: _clamp(x // s + z),
        _TIES_TO_EVEN: lambda x, s, z: _clamp(round(x / s) + z),
        "A negative tie goes down, away from 0.": lambda x, s, z: _clamp(np.floor(x / s + 0.5) + z),
        "Round before you add the zero point, or a tie may go the wrong way.": lambda x, s, z: (
            _clamp(round_to_whole(x / s + z))
        ),
        "int8 ends at -128 and 127. Clamp to those.": lambda x, s, z: round_to_whole(x / s) + z,
    },
)


def _ranges_that_hold_zero(random: Random) -> Iterator[tuple[float, float]]:
    yield from [(0.0, 6.0), (-6.0, 0.0), (-0.01, 10.0), (-10.0, 0.01), (-0.002, 0.005)]
    yield from [(-10.49, 244.51), (-10.51, 244.49), (-200.49, 54.51), (-200.51, 54.49)]
    for _ in range(30):
        low, high = draw_real(random, -9, -0.1), draw_real(random, 0.1, 9)
        if clear_of_ties(255 * low / (high - low)):
            yield low, high


def _parameters_by_search(low: float, high: float) -> tuple[float, int]:
    """Try every zero point, and keep the one under which the code -128 means most nearly `low`."""
    scale = (high - low) / (len(INT8_CODES) - 1)
    return scale, min(INT8_CODES, key=lambda zero_point: abs(scale * (-128 - zero_point) - low))


def _parameters(
    low: float, high: float, steps: int = 255, lowest_code: int = -128, rounding: Any = round
) -> tuple[float, Any]:
    """Give the scale and the zero point. Each slip gets one of the defaults wrong."""
    scale = (high - low) / steps
    return scale, rounding(lowest_code - low / scale)


_CHOOSE_PARAMETERS = Exercise(
    "low high",
    by_hand=[
        (0.0, 51.0, (0.2, -128)),
        (-20.0, 31.0, (0.2, -28)),
        (-1.0, 3.0, (4 / 255, -64)),
        (-1.0, 6.0, (7 / 255, -92)),
    ],
    generate=_ranges_that_hold_zero,
    reference=_parameters_by_search,
    slips={
        "256 codes have 255 steps between them.": partial(_parameters, steps=256),
        "The lowest int8 code is -128, not 0.": partial(_parameters, lowest_code=0),
        "low / scale is negative: subtract it.": lambda low, high: (
            (high - low) / 255,
            round(-128 + low * 255 / (high - low)),
        ),
        "int() cuts off. Round to the nearest.": partial(_parameters, rounding=int),
        "The zero point is a code. Round it.": partial(_parameters, rounding=float),
    },
)


def _codes_to_dequantize(random: Random) -> Iterator[tuple[Array, float, int]]:
    for zero_point in EDGE_CODES:
        yield codes_around(zero_point), 0.5, zero_point
    for _ in range(20):
        yield draw_codes(random, random.randint(1, 4)), draw_scale(random), draw_code(random)


_TO_REAL = Exercise(
    "codes scale zero_point",
    by_hand=[
        (int8(0, 4, 10), 0.5, 4, [-2.0, 0.0, 3.0]),
        (int8(-128, -100, 0), 0.5, -128, [0.0, 14.0, 64.0]),
        (int8(-128, 127), 0.25, 100, [-57.0, 6.75]),
    ],
    generate=_codes_to_dequantize,
    reference=lambda q, s, z: [float(Fraction(s) * code - Fraction(s) * z) for code in q.tolist()],
    slips={
        "The zero point is subtracted here.": lambda q, s, z: s * (q.astype(int) + z),
        "Subtract first, then scale: the zero point is a code.": lambda q, s, z: s * q - z,
        "The difference wrapped around in int8. Widen the codes first.": lambda q, s, z: (
            s * (q - z)
        ),
    },
    absolute_error=1e-4,
)


def _rows_to_dequantize(random: Random) -> Iterator[tuple[Array, Array]]:
    for rows, columns in product((1, 2, 3, 4), repeat=2):
        weights = draw_codes(random, rows * columns).reshape(rows, columns)
        yield weights, np.array([draw_scale(random) for _ in range(rows)])


_TO_REAL_ROWS = Exercise(
    "weights scales",
    by_hand=[
        (int8([1, 2], [3, 4]), np.array([0.5, 10.0]), [[0.5, 1.0], [30.0, 40.0]]),
        (
            int8([127, 0, -127], [4, 8, 12]),
            np.array([1.0, 0.25]),
            [[127.0, 0, -127.0], [1.0, 2.0, 3.0]],
        ),
    ],
    generate=_rows_to_dequantize,
    reference=lambda weights, scales: (np.diag(scales) @ weights).tolist(),
    slips={
        "The scales met the columns. scales[:, None] gives one per row.": np.multiply,
        "Each row has a scale of its own.": lambda weights, scales: weights * scales[0],
    },
)

_Nodes = Sequence[tuple[str, list[str]]]


def _small_graphs(random: Random) -> Iterator[tuple[_Nodes, list[str]]]:
    yield [("a", ["x"])], []
    yield [("a", ["w"]), ("b", ["a"]), ("c", ["b"]), ("d", ["c"]), ("e", ["d", "a"])], ["w"]
    for _ in range(40):
        names, nodes = ["u", "v", "w", "x"], []
        for output in "abcde"[: random.randint(1, 5)]:
            nodes.append((output, random.sample(names, random.randint(1, 3))))
            names.append(output)
        yield nodes, sorted(random.sample("uvwx", random.choice((2, 3, 3))))


def _made_of_constants(nodes: _Nodes, constants: list[str]) -> list[str]:
    """Trace each output back to the tensors that no node makes. Keep it if all are constants."""
    sources: dict[str, set[str]] = {}
    for output, inputs in nodes:
        sources[output] = {source for name in inputs for source in sources.get(name, {name})}
    return [output for output in sources if sources[output] <= set(constants)]


def _reached_by_a_constant(nodes: _Nodes, constants: list[str]) -> list[str]:
    reached: list[str] = []
    for output, inputs in nodes:
        if set(inputs) & {*constants, *reached}:
            reached.append(output)
    return reached


_RUNS_ONCE = Exercise(
    "nodes constants",
    by_hand=[
        ([("a", ["w"]), ("b", ["x"])], ["w"], ["a"]),
        ([("a", ["w"]), ("b", ["x", "w"])], ["w"], ["a"]),
        ([("a", ["w"]), ("b", ["a", "v"]), ("c", ["b", "x"])], ["v", "w"], ["a", "b"]),
    ],
    generate=_small_graphs,
    reference=_made_of_constants,
    slips={
        "One input that varies is enough to make the output vary.": _reached_by_a_constant,
        "What is computed from constants alone is a constant too.": lambda nodes, constants: [
            name for name, inputs in nodes if set(inputs) <= set(constants)
        ],
    },
)


def _codes_at_the_bounds_of_relu6(random: Random) -> Iterator[tuple[Array, float, int]]:
    # With the scale 0.5, these zero points put the code of 6 just below, on and above 127.
    parameters = [(0.5, zero_point) for zero_point in (-128, 114, 115, 116, 127)]
    parameters += [(0.001, -128), (0.572, 3), (0.571, 3), (11.0, 3), (13.0, 3)]
    parameters += [(draw_scale(random), draw_code(random)) for _ in range(30)]
    for scale, zero_point in parameters:
        if clear_of_ties(6 / scale):
            yield codes_around(zero_point, zero_point + round(6 / scale)), scale, zero_point


def _relu6_over_the_reals(codes: Array, scale: float, zero_point: int) -> list[int]:
    """Dequantize exactly, apply ReLU6, and quantize again."""
    reals = [Fraction(scale) * (code - zero_point) for code in codes.tolist()]
    return [zero_point + nearest(min(max(x, 0), 6) / Fraction(scale)) for x in reals]


_RELU6_ON_CODES = Exercise(
    "codes scale zero_point",
    by_hand=[
        (int8(-128, -20, -15, 127), 0.5, -20, [-20, -20, -15, -8]),
        (int8(-5, 8, 9, 10), 0.7, 0, [0, 8, 9, 9]),
        (int8(-128, 0, 127), 0.02, -100, [-100, 0, 127]),
    ],
    generate=_codes_at_the_bounds_of_relu6,
    reference=_relu6_over_the_reals,
    slips={
        "0 and 6 are real values. Turn them into codes first.": lambda q, s, z: np.clip(q, 0, 6),
        "Real 0 is the zero point, not the code 0.": lambda q, s, z: np.clip(
            q, 0, round_to_whole(6 / s)
        ),
        "The code of 6 needs the zero point too.": lambda q, s, z: np.clip(
            q, z, round_to_whole(6 / s)
        ),
        "ReLU6 has an upper bound as well.": lambda q, s, z: np.maximum(q, z),
        "Round 6 / scale to the nearest code.": lambda q, s, z: np.clip(
            q, z, min(z + int(6 / s), 127)
        ),
        "The code of 6 may lie beyond int8. Stop it at 127.": lambda q, s, z: np.minimum(
            np.maximum(q, z), z + round(6 / s)
        ),
        "A bound is a code, so round it.": lambda q, s, z: np.clip(q, z, z + 6 / s),
    },
)


def _values_in_and_around_a_range(random: Random) -> Iterator[tuple[float, float, float]]:
    # A range that is 255 wide has one code per unit, so these ties are exact in any float.
    for low, x in product((-100.0, -100.5, -101.5, 2.5), (-2.5, -0.5, 4.49, 4.5, 4.51, 5.5)):
        yield x, low, low + 255
    yield from ((x, -100.0, 155.0) for x in (-101.0, -100.0, -99.0, 154.0, 155.0, 156.0))
    for _ in range(40):
        low = draw_real(random, -9, 4)
        high = draw_real(random, low + 0.5, low + 12)
        x = draw_real(random, low - 1, high + 1)
        if clear_of_ties(255 * x / (high - low), 255 * low / (high - low)):
            yield x, low, high


def _exact_minmax_code(x: float, low: float, high: float) -> int:
    step = (Fraction(high) - Fraction(low)) / 255
    return nearest_in(range(256), nearest(Fraction(x) / step) - nearest(Fraction(low) / step))


def _unclamped_minmax_code(
    x: float, low: float, high: float, steps: int = 255, rounding: Any = round_to_whole
) -> Any:
    codes_per_unit = steps / (high - low)
    return rounding(x * codes_per_unit) - rounding(low * codes_per_unit)


_MINMAX_CODE = Exercise(
    "x low high",
    by_hand=[
        (100.0, -128.0, 127.0, 228),
        (6.0, 2.0, 10.0, 127),
        (6.0, -10.0, 10.0, 205),
        (0.0, 2.0, 10.0, 0),
        (6.0, 1.0, 5.0, 255),
    ],
    generate=_values_in_and_around_a_range,
    reference=_exact_minmax_code,
    slips={
        "TensorFlow rounds x * k and low * k apart, and then subtracts.": lambda x, low, high: (
            np.clip(round_to_whole((x - low) * 255 / (high - low)), 0, 255)
        ),
        "256 codes have 255 steps between them.": lambda x, low, high: np.clip(
            _unclamped_minmax_code(x, low, high, steps=256), 0, 255
        ),
        _TIES_TO_EVEN: lambda x, low, high: np.clip(
            _unclamped_minmax_code(x, low, high, rounding=round), 0, 255
        ),
        "The range may miss x. Clamp the code to 0 and 255.": _unclamped_minmax_code,
    },
)

EXERCISES = {
    "to_code": _TO_CODE,
    "choose_parameters": _CHOOSE_PARAMETERS,
    "to_real": _TO_REAL,
    "to_real_rows": _TO_REAL_ROWS,
    "runs_once": _RUNS_ONCE,
    "relu6_on_codes": _RELU6_ON_CODES,
    "minmax_code": _MINMAX_CODE,
}
