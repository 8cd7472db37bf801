"""The checker, on right answers and on typical slips."""

import hashlib
import re
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from qlab import exercises
from qlab.exercises.checker import _spell_input, judge
from support.lessons import EXERCISES, LESSONS, exercises_of, feedback


def test_every_exercise_is_in_a_lesson_and_each_lesson_has_two_or_three():
    assert list(EXERCISES) == exercises.names()
    assert {len(list(exercises_of(path))) for path in LESSONS} <= {2, 3}


@pytest.mark.parametrize("name", EXERCISES)
def test_the_solution_passes_and_the_blank_does_not(name):
    blank, solution, _ = EXERCISES[name]
    assert feedback(name, solution).passed
    assert not feedback(name, blank).passed


@pytest.mark.parametrize(
    ("name", "right", "wrong", "hint"),
    [
        ("to_code", "qlab.quant.round_to_whole", "round", "tie to the even"),
        ("to_code", "qlab.quant.round_to_whole", "int", "cuts off"),
        ("to_code", "min(max(code, -128), 127)", "code", "Clamp"),
        ("to_code", "zero_point + ", "-zero_point + ", "added here"),
        ("choose_parameters", "255", "256", "255 steps"),
        ("choose_parameters", "-128 - ", "-", "not 0"),
        ("choose_parameters", "round", "", "Round it"),
        ("to_real", ".astype(np.int32)", "", "wrapped around"),
        ("to_real", "- zero_point", "+ zero_point", "subtracted here"),
        ("to_real_rows", "[:, None]", "", "one per row"),
        ("runs_once", "all(", "any(", "One input that varies"),
        ("runs_once", " or name in fixed", "", "is a constant too"),
        ("relu6_on_codes", "zero_point, min(six, 127)", "0, 6", "real values"),
        ("relu6_on_codes", "six = zero_point + ", "six = ", "needs the zero point too"),
        ("relu6_on_codes", "qlab.quant.round_to_whole", "", "nearest code"),
        ("minmax_code", "qlab.quant.round_to_whole", "round", "tie to the even"),
        ("minmax_code", "min(max(code, 0), 255)", "code", "Clamp"),
        ("real_test", " and ", " or ", "Join them"),
        ("real_test", "<= 6", "< 6", "exactly on a bound"),
        ("integer_test", "qlab.quant.round_to_whole", "", "Round 6 / scale"),
        ("integer_test", "six >= 127", "six == 127", "beyond 127"),
        ("real_test", "(127 - zero_point)", "127", "needs the zero point too"),
        ("remove_idle_relu6", '"<=", 6', '"<=", np.inf', "highest value too"),
        ("remove_idle_relu6", '"<=", 6', '"<", 6', "exactly on a bound"),
        ("remove_idle_relu6", "(127 - params.zero_point)", "127", "needs the zero point too"),
        ("remove_idle_relu6", 'node.attrs.get("activation") != "relu6"', "False", "None unless"),
        ("output_type", "None in input_types", "False", "waits"),
        ("output_type", 'op == "split"', "False", "first input"),
        ("rounds_needed", "return rounds", "return rounds + 1", "last round"),
        ("best_types", "inputs[0]", '"float32"', "type of the scores"),
        ("best_types", '[inputs[0], "int32"]', "inputs[0]", "position is int32"),
        ("relu_for_any_scale", "scale >= 0", "True", "high codes"),
        ("accumulate", ".astype(np.int32)", "", "wrapped around"),
        ("split_multiplier", "round(", "int(", "cuts off"),
        ("round_twice", "(abs(high) + 2 ** (shift - 1))", "abs(high)", "second division cuts off"),
        ("round_up_twice", " + 2**30", "", "once"),
        ("round_up_twice", "2 ** (shift - 1)", "2**shift - 1", "Only a tie"),
        ("own_errors", "[i for", "[i + 1 for", "position 0"),
        ("shared_range", "max(0, ", "max(", "are negative"),
        ("bias_code", "round", "", "whole number"),
        ("moved_bounds", " + zero_point", "", "Add the zero point"),
        ("channel_codes", "np.round", "", "whole number"),
        ("sqnr", "np.sum((found - right) ** 2)", "np.sum(found - right) ** 2", "Square each"),
        ("own_errors", "theirs[i + 1]]", "theirs[i + 1]][:1]", "Several ops"),
        ("choose_parameters", "round", "int", "cuts off"),
        ("shared_range", "0, ", "", "hold 0"),
        ("bias_code", "input_scale * ", "", "product of both"),
        ("moved_bounds", "+ zero_point", "- zero_point", "is added"),
        ("dot_on_codes", ".astype(np.int32)", "", "wrapped around"),
        (
            "shift_toward_zero",
            "np.sign(values) * (np.abs(values) >> bits)",
            "values >> bits",
            "toward minus",
        ),
        ("abs_on_codes", ".astype(np.int32)", "", "wrapped around"),
        (
            "abs_on_codes",
            "np.minimum(zero_point + distance, 127)",
            "zero_point + distance",
            "Clamp",
        ),
        ("relu_first", ".min()", "[0]", "Every channel"),
        ("relu_first", '">="', '">"', "scale of 0"),
        ("relu_first", ' or mul.op != "mul"', "", "unless a mul"),
        ("squared_error", "(codes - 1)", "codes", "three steps"),
        ("squared_error", "step, high)", "step, np.inf)", "clipped"),
        ("squared_error", "np.sum", "np.mean", "not the mean"),
        ("trimmed_range", "np.sort", "", "Sort"),
        ("trimmed_range", "-1 - spare", "-spare", "index -1"),
        ("trimmed_range", "min(ordered[spare], 0)", "ordered[spare]", "hold 0"),
        ("sqnr", "log10", "log", "natural"),
        ("sqnr", "10 * ", "20 * ", "factor is 10"),
        ("sqnr", "right**2", "found**2", "the right values"),
        ("combined_sqnr", "sum(", "max(", "other layers"),
        ("combined_sqnr", "-10 * ", "10 * ", "signal by the noise"),
        ("channel_codes", "axis=1, ", "", "of its own"),
        ("channel_codes", ", keepdims=True", "", "form a column"),
        ("channel_codes", "np.abs", "", "may be negative"),
        ("bias_change", "weights - rounded", "rounded - weights", "must cancel"),
        ("bias_change", ".mean", ".sum", "not the sum"),
        ("round_with_feedback", "weight + lost", "weight - lost", "leaves more"),
        ("round_with_feedback", "weight + lost", "weight", "nearest codes"),
        ("round_with_feedback", "lost = wanted", "lost = weight", "handed to it"),
        ("bits_per_value", "np.ceil", "np.floor", "has a scale too"),
        ("through_blocks", "np.abs", "", "may be negative"),
        ("through_blocks", ".ravel()", "", "flat row"),
        ("q4_0_codes", "), 7)", "), 8)", "no code 8"),
        ("float_levels", " if e else f", "", "no leading 1"),
        ("round_to_float", "np.floor", "int", "cuts toward 0"),
        ("read_q4_0", ".astype(int)", "", "wraps around"),
        ("kl_divergence", "np.sum", "np.mean", "Add the terms up"),
        ("dynamic_layer", "axis=1", "axis=None", "a scale of its own"),
        ("mxfp4_clamp", "6 * ", "", "That is the scale"),
    ],
)
def test_a_typical_slip_fails_and_is_named(name, right, wrong, hint):
    solution = EXERCISES[name][1]
    assert right in solution
    result = feedback(name, solution.replace(right, wrong))
    assert not result.passed
    assert re.search(f"input: .*\n.*expected: .*\n.*yours: .*\n.*likely: .*{hint}", str(result))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda x: 0, "yours:    TypeError"),
        (lambda *_: "seven", "yours:    'seven'"),
        (lambda *_: np.zeros((2, 2)), "yours:    [[0.0, 0.0], [0.0, 0.0]] (float64)"),
        (lambda *_: (loop := [], loop.append(loop)), "yours:    RecursionError"),
        (16, "without calling it"),
    ],
)
def test_the_checker_survives_anything(answer, message):
    assert message in str(exercises.check("to_code", answer))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("real_test", "<= 6", "<= 12"),
        ("real_test", "<= 6", "<= 6.01"),
        ("remove_idle_relu6", '"<=", 6', '"<=", 12'),
        ("remove_idle_relu6", '!= "relu6"', '== "none"'),
        ("remove_idle_relu6", 'activation="none"', 'activation="relu"'),
        ("remove_idle_relu6", "node.outputs", "node.inputs"),
        ("remove_idle_relu6", '.get("activation")', '["activation"]'),
        ("relu_first", "mul is None or ", ""),
        ("split_multiplier", "round(", "np.ceil("),
        ("to_code", "zero_point + qlab.quant.round_to_whole", "-zero_point + round"),
    ],
)
def test_a_wrong_answer_that_matches_no_slip_fails_with_no_hint(name, right, wrong):
    solution = EXERCISES[name][1]
    assert right in solution
    result = feedback(name, solution.replace(right, wrong))
    assert not result.passed
    assert "likely" not in result.message


def test_a_generated_case_is_shown_with_few_digits():
    assert exercises.check("real_test", lambda s, z: z == -128 and 255 * s <= 12).message.endswith(
        "input:    scale=0.03, zero_point=-128\n  expected: False\n  yours:    True"
    )


@pytest.mark.parametrize("kind", [Fraction, Decimal, np.float32, np.array])
def test_any_kind_of_number_will_do(kind):
    assert exercises.check("bias_code", lambda bias, x, w: kind(round(bias / x / w)))


def judged_as_a_function(name, function):
    """A reference or a slip gives a rule's outcome, and so is not run as a rule."""
    return judge(replace(exercises._EXERCISES[name], as_function=lambda same: same), function)


@pytest.mark.parametrize("name", EXERCISES)
def test_the_reference_agrees_with_the_cases_worked_by_hand(name):
    exercise = exercises._EXERCISES[name]
    assert exercise.cases[: len(exercise.by_hand)] == tuple(exercise.by_hand)
    assert len(exercise.by_hand) < len(exercise.cases) < 120
    assert judged_as_a_function(name, exercise.reference)


@pytest.mark.parametrize("name", EXERCISES)
def test_each_slip_is_wrong_and_is_told_from_the_others(name):
    for hint, slip in exercises._EXERCISES[name].slips.items():
        assert judged_as_a_function(name, slip).message.endswith(f"likely:   {hint}")
    assert "likely" not in judged_as_a_function(name, lambda *_: int("no number")).message


def test_every_machine_gets_the_same_inputs():
    """The digest changes with any case. Then run `make notebooks`, since lessons print counts."""
    inputs = [
        _spell_input(exercise, case[:-1])
        for exercise in exercises._EXERCISES.values()
        for case in exercise.cases
    ]
    assert max(map(len, inputs)) < 300
    assert hashlib.sha256("\n".join(inputs).encode()).hexdigest()[:12] == "749bf10c5cd8"
