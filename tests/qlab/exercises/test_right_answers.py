"""A right answer passes, however it is written."""

import inspect
import math
from functools import reduce

import numpy as np
import pytest

import qlab
from qlab import Check, Decision, Patch, QuantParams, exercises
from qlab.quant import RESCALES, Multiplier, dequantize, quantize
from support.lessons import EXERCISES, feedback, names_in_lesson

# Ways to round that differ only on ties.
ROUNDINGS = (round, lambda x: math.floor(x + 0.5), lambda x: math.ceil(x - 0.5))
# float32 has too few digits for a mantissa of 31 bits. The others are given no numbers.
NOT_IN_FLOAT32 = ("split_multiplier", "remove_idle_relu6", "relu_first", "best_types")


def away(x):
    return int(math.copysign(math.floor(abs(x) + 0.5), x))


def fixed_point(rule):
    return lambda x, m, shift: RESCALES[rule](x, Multiplier.from_fixed_point(m, -shift))


def remove_by_dequantizing(graph, node):
    if node.attrs.get("activation") == "relu6":
        ends = dequantize(np.int8([-128, 127]), graph.tensors[node.outputs[0]].quant)
        check = Check("within the bounds", bool(ends[0] >= 0 and ends[1] <= 6), "==", True)
        return Decision(node, "remove", [check], Patch(nodes=[node.with_attrs(activation="none")]))
    return None


def move_with_a_check_per_channel(graph, node):
    mul = graph.producer(node.inputs[0]) if node.op == "relu" else None
    if not mul or mul.op != "mul":
        return None
    b, (x, scale) = qlab.PatchBuilder(graph), mul.inputs
    checks = [Check("a scale", each, ">=", 0) for each in graph.tensors[scale].data]
    return Decision(node, "move", checks, b.replace(node, b.op("mul", scale, b.op("relu", x))))


def constants_as_a_set(nodes, constants):
    known = set(constants)
    for output, inputs in nodes:
        known |= {output} if known.issuperset(inputs) else set()
    return known - set(constants)


def with_rounding(whole):
    """Give answers to the tasks that state no rule for ties."""
    return [
        ("choose_parameters", lambda a, b: ((b - a) / 255, whole(-a * 255 / (b - a)) - 128)),
        ("choose_parameters", lambda a, b: [b / 255 - a / 255, 127 - whole(b / (b - a) * 255)]),
        ("relu6_on_codes", lambda q, s, z: [min(max(int(c), z), whole(z + 6 / s)) for c in q]),
        ("integer_test", lambda s, z: z == -128 and whole(6 / s) >= 255),
        ("split_multiplier", lambda m: (whole(math.frexp(m)[0] * 2**31), math.frexp(m)[1])),
        ("bias_code", lambda bias, x, w: whole(bias * (1 / x) * (1 / w))),
        (
            "squared_error",
            lambda values, high, n: sum(
                (min(whole(x / high * (n - 1)), n - 1) * high / (n - 1) - x) ** 2 for x in values
            ),
        ),
        ("channel_codes", lambda w: [[whole(7 * x / max(abs(row))) for x in row] for row in w]),
        ("q4_0_codes", lambda w: [min(whole(-8 * x / max(w, key=abs)), 7) for x in w]),
        (
            "through_blocks",
            lambda w, block: [
                whole(7 * x / max(abs(part))) * max(abs(part)) / 7
                for part in np.split(w, len(w) // block)
                for x in part
            ],
        ),
        (
            "round_to_float",
            lambda x, m: math.ldexp(
                whole(math.frexp(x)[0] * 2 ** (m + 1)), math.frexp(x)[1] - m - 1
            ),
        ),
        (
            "round_with_feedback",
            lambda w: reduce(
                lambda codes, i: [*codes, whole(sum(w[: i + 1]) - sum(codes))], range(len(w)), []
            ),
        ),
    ]


ANSWERS = [
    *(answer for whole in ROUNDINGS for answer in with_rounding(whole)),
    ("to_code", lambda x, s, z: max(-128, min(127, away(x * (1 / s)) + z))),
    ("to_code", lambda x, s, z: quantize(x, QuantParams(s, z), "int8")),
    ("to_real", lambda q, s, z: np.float32(s) * q - np.float32(s) * z),
    ("to_real", lambda q, s, z: dequantize(q, QuantParams(s, z))),
    ("to_real_rows", lambda w, scales: (w.T * scales).T),
    ("multiply_adds", lambda weights, output: math.prod(output) * math.prod(weights[1:])),
    ("bits_per_value", lambda n, block, bits: (n * bits + 16 * len(range(0, n, block))) / n),
    ("q4_0_codes", lambda w: qlab.encode(w, "q4_0", pad=True).codes),
    ("steps_per_channel", lambda x: 255 * np.ptp(x, axis=0) / np.ptp(np.append(x, 0))),
    (
        "smoothing_factors",
        lambda x, w, alpha: qlab.quant.smoothing_factors(abs(x).max(0), abs(w).max(0), alpha, 0),
    ),
    ("fold_factors", lambda g, b, w, s: [g * s**-1, b * s**-1, np.einsum("oc,c->oc", w, s)]),
    ("tensor_bytes", lambda rows, n: rows * n * (5.5 if n % 256 else 4.5) / 8),
    ("read_q4_0", lambda s, packed: [s * ((int(b) >> n & 15) - 8) for n in (0, 4) for b in packed]),
    ("kl_divergence", lambda p, q: p @ (np.log(p) - np.log(q))),
    ("lost_share", lambda x: np.mean(np.abs(x) < np.abs(x).max() / 254)),
    ("dynamic_layer", lambda x, w: qlab.encode(x, "int8_channel").decode() @ w.T),
    ("mxfp4_clamp", lambda w: qlab.encode(w, "mxfp4").clamps[1][0]),
    (
        "float_levels",
        lambda e, m: np.cumsum(
            [0, *(2.0 ** (max(i >> m, 1) - 1 - m) for i in range(2 ** (e + m) - 1))]
        ),
    ),
    ("peak_bytes", lambda sizes: np.convolve(sizes, [1, 1], "valid").max()),
    (
        "layers_to_narrow",
        lambda savings, harms, needed: reduce(
            lambda taken, i: [*taken, i] if sum(savings[j] for j in taken) < needed else taken,
            sorted(range(len(harms)), key=lambda i: -savings[i] / harms[i]),
            [],
        ),
    ),
    ("to_real_rows", lambda w, scales: [row * s for row, s in zip(w, scales, strict=True)]),
    ("runs_once", constants_as_a_set),
    ("relu6_on_codes", lambda q, s, z: np.clip(q, *quantize([0, 6], QuantParams(s, z), "int8"))),
    (
        "minmax_code",
        lambda x, a, b: np.clip(away(x / ((b - a) / 255)) - away(a / ((b - a) / 255)), 0, 255),
    ),
    (
        "minmax_code",
        lambda x, a, b: np.clip(away(255 * x / (b - a)) - away(255 * a / (b - a)), 0, 255),
    ),
    ("real_test", lambda s, z: z == -128 and s <= 6 / 255),
    ("real_test", lambda s, z: z + 0 / s <= -128 and z + 6 / s >= 127),
    ("real_test", lambda s, z: -128 * s - z * s >= 0 and 127 * s - z * s <= 6),
    (
        "integer_test",
        lambda s, z: quantize([0, 6], QuantParams(s, z), "int8").tolist() == [-128, 127],
    ),
    ("remove_idle_relu6", remove_by_dequantizing),
    (
        "output_type",
        lambda op, types: (
            {"dequantize": "float32", "less": "bool", "reshape": types[0]}.get(op, types[-1])
            if all(types)
            else None
        ),
    ),
    ("rounds_needed", lambda order: 1 + np.sum(np.diff(np.argsort(order)) < 0)),
    ("best_types", lambda node, inputs, outputs: [*inputs, np.int32]),
    ("relu_for_any_scale", lambda q, s, z: np.where(s * (q.astype(float) - z) < 0, z, q)),
    ("relu_first", move_with_a_check_per_channel),
    ("accumulate", lambda q, z, w, bias: (q.astype(np.float32) - z) @ w + bias),
    ("split_multiplier", lambda m: (Multiplier.from_real(m).mantissa, np.frexp(m)[1])),
    ("round_twice", lambda x, m, shift: away(math.floor(x * m / 2**31 + 0.5) / 2**shift)),
    ("round_twice", fixed_point("double")),
    ("round_up_twice", lambda x, m, shift: ((((x * m >> 30) + 1) >> shift) + 1) >> 1),
    ("round_up_twice", fixed_point("up")),
    (
        "own_errors",
        lambda ops, theirs: np.flatnonzero(
            np.subtract([op(x) for op, x in zip(ops, theirs, strict=False)], theirs[1:])
        ),
    ),
    (
        "shared_range",
        lambda ranges: np.float32([np.min(ranges, initial=0), np.max(ranges, initial=0)]),
    ),
    ("moved_bounds", lambda a, b, s, z: np.clip((np.float32([a, b]) + s * z) / s, -128, 127)),
    ("dot_on_codes", lambda x, s, z, w, t: (np.dot(x - np.float32(z), w), np.float32(s) * t)),
    (
        "trimmed_range",
        lambda v, n: np.clip([sorted(v)[n], sorted(v)[::-1][n]], [-1e9, 0], [0, 1e9]),
    ),
    (
        "sqnr",
        lambda a, b: 10 * (np.log10(np.mean(a * a)) - np.log10(np.mean((a - b) ** 2) + 1e-12)),
    ),
    ("combined_sqnr", lambda each: 10 * math.log10(1 / sum(1 / 10 ** (x / 10) for x in each))),
    ("abs_on_codes", lambda q, z: np.where(q < z, 2.0 * z - q, q).clip(-128, 127).astype(np.int8)),
    ("shift_toward_zero", lambda x, bits: (x + (x < 0) * (2**bits - 1)).astype(np.int32) >> bits),
    ("bias_change", lambda w, r, x: np.mean(np.float32(x @ w.T) - np.float32(x @ r.T), axis=0)),
    ("weight_slope", lambda w, s, top: float(-top <= np.rint(w / s) <= top)),
    (
        "scale_slope",
        lambda w, s, top: np.clip(away(w / s), -top, top) - w / s * (abs(away(w / s)) <= top),
    ),
    ("flips_back", lambda q: np.count_nonzero(np.diff([d > 0 for d in np.diff(q) if d]))),
]


def test_every_exercise_has_another_right_answer():
    assert {name for name, _ in ANSWERS} == set(exercises.names())


@pytest.mark.parametrize(("name", "answer"), ANSWERS, ids=[name for name, _ in ANSWERS])
def test_another_right_answer_passes(name, answer):
    result = exercises.check(name, answer)
    assert result.passed, f"{result}\n{inspect.getsource(answer)}"


def in_float32(value):
    if isinstance(value, list | tuple):
        return [in_float32(item) for item in value]
    return np.float32(value) if np.asarray(value).dtype == np.float64 else value


@pytest.mark.parametrize("name", [name for name in EXERCISES if name not in NOT_IN_FLOAT32])
def test_the_solution_passes_in_float32(name):
    with qlab.Registry().activate():
        names = names_in_lesson(name)
    exec(EXERCISES[name][1], names)
    assert exercises.check(name, lambda *arguments: names[name](*in_float32(arguments)))


def test_a_rule_passes_without_its_decorator():
    assert feedback("remove_idle_relu6", EXERCISES["remove_idle_relu6"][1].partition("\n")[2])
