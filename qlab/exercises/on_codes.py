"""The exercises on codes and real values. Codes are int8 unless an exercise says otherwise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qlab.exercises.checker import Exercise
from qlab.quant import round_to_whole as whole
from qlab.support.frozen import Array


def int8(*codes: Any) -> Array:
    """Make an array of codes."""
    return np.array(codes, np.int8)


def _clip(code: Any) -> Any:
    return np.clip(code, -128, 127)


_TIES_TO_EVEN = "Python's round and np.round send a tie to the even number. Send it away from 0."

_TO_CODE = Exercise(
    "x scale zero_point",
    [
        (3.0, 0.5, 10, 16),
        (0.9, 0.25, -20, -16),
        (-0.9, 0.25, 0, -4),
        (1.25, 0.5, 0, 3),
        (-1.25, 0.5, 1, -2),
        (-1.25, 0.5, 10, 7),
        (100.0, 0.5, 10, 127),
        (-100.0, 0.5, 10, -128),
    ],
    {
        "Add the zero point: it is the code of 0.0.": lambda x, s, z: _clip(whole(x / s)),
        "The zero point is added here. It is subtracted on the way back.": lambda x, s, z: _clip(
            whole(x / s) - z
        ),
        "Divide by the scale: it is the size of one step.": lambda x, s, z: _clip(whole(x * s) + z),
        "A code is a whole number. Round x / scale.": lambda x, s, z: _clip(x / s + z),
        "int() and // cut off. Round to the nearest.": lambda x, s, z: _clip(int(x / s) + z),
        _TIES_TO_EVEN: lambda x, s, z: _clip(round(x / s) + z),
        "A negative tie goes down, away from 0.": lambda x, s, z: _clip(np.floor(x / s + 0.5) + z),
        "Round before you add the zero point, or a tie may go the wrong way.": lambda x, s, z: (
            _clip(whole(x / s + z))
        ),
        "int8 ends at -128 and 127. Clamp to those.": lambda x, s, z: whole(x / s) + z,
    },
)

_CHOOSE_PARAMETERS = Exercise(
    "low high",
    [
        (0.0, 51.0, (0.2, -128)),
        (-20.0, 31.0, (0.2, -28)),
        (-1.0, 3.0, (4 / 255, -64)),
        (-1.0, 6.0, (7 / 255, -92)),
    ],
    {
        "256 codes have 255 steps between them.": lambda a, b: (
            (b - a) / 256,
            whole(-128 - a * 256 / (b - a)),
        ),
        "The lowest int8 code is -128, not 0.": lambda a, b: (
            (b - a) / 255,
            whole(-a * 255 / (b - a)),
        ),
        "low / scale is negative: subtract it.": lambda a, b: (
            (b - a) / 255,
            whole(-128 + a * 255 / (b - a)),
        ),
        "int() cuts off. Round to the nearest.": lambda a, b: (
            (b - a) / 255,
            int(-128 - a * 255 / (b - a)),
        ),
        "The zero point is a code. Round it.": lambda a, b: (
            (b - a) / 255,
            -128 - a * 255 / (b - a),
        ),
    },
)

_TO_REAL = Exercise(
    "codes scale zero_point",
    [
        (int8(0, 4, 10), 0.5, 4, [-2.0, 0.0, 3.0]),
        (int8(-128, -100, 0), 0.5, -128, [0.0, 14.0, 64.0]),
        (int8(-128, 127), 0.25, 100, [-57.0, 6.75]),
    ],
    {
        "The zero point is subtracted here.": lambda q, s, z: s * (q.astype(int) + z),
        "Subtract first, then scale: the zero point is a code.": lambda q, s, z: s * q - z,
        "The difference wrapped around in int8. Widen the codes first.": lambda q, s, z: (
            s * (q - z)
        ),
    },
)

_TO_REAL_ROWS = Exercise(
    "weights scales",
    [
        (int8([1, 2], [3, 4]), np.array([0.5, 10.0]), [[0.5, 1.0], [30.0, 40.0]]),
        (
            int8([127, 0, -127], [4, 8, 12]),
            np.array([1.0, 0.25]),
            [[127.0, 0, -127.0], [1.0, 2.0, 3.0]],
        ),
    ],
    {
        "The scales met the columns. scales[:, None] gives one per row.": np.multiply,
        "Each row has a scale of its own.": lambda weights, scales: weights * scales[0],
    },
)


def _reads_any_constant(nodes: Sequence[tuple[str, list[str]]], constants: list[str]) -> list[str]:
    return [name for name, inputs in nodes if set(inputs) & set(constants)]


_RUNS_ONCE = Exercise(
    "nodes constants",
    [
        ([("a", ["w"]), ("b", ["x"])], ["w"], ["a"]),
        ([("a", ["w"]), ("b", ["x", "w"])], ["w"], ["a"]),
        ([("a", ["w"]), ("b", ["a", "v"]), ("c", ["b", "x"])], ["v", "w"], ["a", "b"]),
    ],
    {
        "One input that varies is enough to make the output vary.": _reads_any_constant,
        "What is computed from constants alone is a constant too.": lambda nodes, constants: [
            name for name, inputs in nodes if set(inputs) <= set(constants)
        ],
    },
)

_RELU6_ON_CODES = Exercise(
    "codes scale zero_point",
    [
        (int8(-128, -20, -15, 127), 0.5, -20, [-20, -20, -15, -8]),
        (int8(-5, 8, 9, 10), 0.7, 0, [0, 8, 9, 9]),
        (int8(-128, 0, 127), 0.02, -100, [-100, 0, 127]),
    ],
    {
        "0 and 6 are real values. Turn them into codes first.": lambda q, s, z: np.clip(q, 0, 6),
        "Real 0 is the zero point, not the code 0.": lambda q, s, z: np.clip(q, 0, whole(6 / s)),
        "The code of 6 needs the zero point too.": lambda q, s, z: np.clip(q, z, whole(6 / s)),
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


def _minmax(x: float, low: float, high: float, steps: int = 255, rounding: Any = whole) -> Any:
    k = steps / (high - low)
    return rounding(x * k) - rounding(low * k)


_MINMAX_CODE = Exercise(
    "x low high",
    [
        (100.0, -128.0, 127.0, 228),
        (6.0, 2.0, 10.0, 127),
        (6.0, -10.0, 10.0, 205),
        (0.0, 2.0, 10.0, 0),
        (6.0, 1.0, 5.0, 255),
    ],
    {
        "TensorFlow rounds x * k and low * k apart, and then subtracts.": lambda x, a, b: np.clip(
            whole((x - a) * 255 / (b - a)), 0, 255
        ),
        "256 codes have 255 steps between them.": lambda x, a, b: np.clip(
            _minmax(x, a, b, 256), 0, 255
        ),
        _TIES_TO_EVEN: lambda x, a, b: np.clip(_minmax(x, a, b, rounding=round), 0, 255),
        "The range may miss x. Clamp the code to 0 and 255.": _minmax,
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
