"""The quantization math, against hand calculation and exact fractions."""

import math
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import qlab
from qlab import QuantParams, quant
from qlab.quant import RESCALES, Multiplier


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("half-away", [-3, -2, -1, 1, 2, 3, -1, 0]),
        ("half-even", [-2, -2, 0, 0, 2, 2, -1, 0]),
        ("half-up", [-2, -1, 0, 1, 2, 3, -1, 0]),
        ("floor", [-3, -2, -1, 0, 1, 2, -1, 0]),
        ("toward-zero", [-2, -1, 0, 0, 1, 2, 0, 0]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_modes(mode, expected, dtype):
    just_below_half = np.nextafter(dtype(0.5), dtype(0))
    values = dtype([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, -0.7, just_below_half])
    assert quant.round_to_whole(values, mode).tolist() == expected
    odd = dtype(2 ** np.finfo(dtype).nmant + 1)  # adding a half to this would round
    assert quant.round_to_whole(odd, mode) == odd


@pytest.mark.parametrize(
    ("real", "mantissa", "exponent"),
    [
        (0.25, 2**30, -1),
        (0.75, 3 * 2**29, 0),
        (3.0, 3 * 2**29, 2),
        (1 - 2.0**-33, 2**30, 1),  # rounds up to 2^31
        (2.0**-32, 2**30, -31),
        (2.0**-33, 0, 0),
        (0.0, 0, 0),
    ],
)
def test_fixed_point_form(real, mantissa, exponent):
    multiplier = Multiplier.from_real(real)
    assert (multiplier.mantissa, multiplier.exponent) == (mantissa, exponent)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("double", [-2, -1, 1, 2]),
        ("up", [-1, 0, 1, 2]),
        ("single", [-1, 0, 0, 1]),
        ("real", [-2, -1, 0, 1]),
        ("float32", [-2, 0, 0, 1]),
    ],
)
def test_rescaling_by_a_quarter(rule, expected):
    assert RESCALES[rule]([-6, -2, 1, 5], Multiplier.from_real(0.25)).tolist() == expected


@pytest.mark.parametrize(
    ("accumulator", "mantissa", "shift", "twice", "once"),
    [(5, 2**30, 1, 2, 1), (33408, 1242405367, 8, 76, 75), (4215, 1442659867, 5, 89, 88)],
)
def test_rounding_twice_can_be_one_off(accumulator, mantissa, shift, twice, once):
    multiplier = Multiplier.from_fixed_point(mantissa, -shift)
    found = [RESCALES[rule](accumulator, multiplier) for rule in ("double", "single", "real")]
    assert found == [twice, once, once]


def test_rescaling_equals_exact_fractions_over_all_of_int32():
    def up(x):
        return math.floor(x + Fraction(1, 2))

    def away(x):
        return up(x) if x >= 0 else -up(-x)

    rng = np.random.default_rng(0)
    for _ in range(500):
        value = int(rng.choice([-(2**31), 2**31 - 1, rng.integers(-(2**31), 2**31), -6]))
        mantissa = int(rng.choice([2**30, 2**31 - 1, rng.integers(2**30, 2**31)]))
        shift = int(rng.integers(0, 32))
        product, multiplier = (
            Fraction(value * mantissa, 2**31),
            Multiplier.from_fixed_point(mantissa, -shift),
        )
        assert RESCALES["double"](value, multiplier) == away(Fraction(up(product), 2**shift))
        assert RESCALES["up"](value, multiplier) == up(Fraction(up(product), 2**shift))
        assert RESCALES["single"](value, multiplier) == up(product / 2**shift)


def test_per_channel_round_trip():
    params = QuantParams([0.5, 2.0], [0, 10], axis=0)
    codes = quant.quantize([[1, -100], [3, 1000]], params, "int8")
    assert codes.tolist() == [[2, -128], [12, 127]]
    assert quant.dequantize(codes, params).tolist() == [[1, -64], [4, 234]]


@pytest.mark.parametrize(
    ("activation", "params", "dtype", "bounds", "wasted"),
    [
        ("none", QuantParams(0.1, 5), "int8", (-128, 127), 0),
        ("relu", QuantParams(0.1, 5), "int8", (5, 127), 133),
        ("relu6", QuantParams(0.5, 10), "uint8", (10, 22), 243),
        ("relu6", QuantParams(4.0, 0), "uint8", (0, 2), 253),  # 1.5 rounds away
        ("relu_n1_to_1", QuantParams(0.25), "int4", (-4, 4), 7),
        ("relu6", QuantParams(1e-30), "int16", (0, 32767), 32768),
    ],
)
def test_clamp_bounds(activation, params, dtype, bounds, wasted):
    clamp = quant.activation_clamp(activation, params, dtype)
    assert ((clamp.low, clamp.high), clamp.wasted) == (bounds, wasted)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "how", "expected"),
    [
        (0, 6, "uint8", {}, QuantParams(6 / 255, 0)),
        (-1, 1, "uint8", {}, QuantParams(2 / 255, 128)),
        (-1, 3, "int8", {}, QuantParams(4 / 255, -64)),
        (-1, 0, "int8", {"narrow": True}, QuantParams(1 / 254, 127)),
        (-1, 3, "int8", {"symmetric": True}, QuantParams(3 / 127, 0)),
    ],
)
def test_choosing_parameters(low, high, dtype, how, expected):
    assert quant.choose_params(low, high, dtype, **how) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: quant.choose_params(1, 5, "int8"), "hold 0"),
        (lambda: quant.choose_params(-np.inf, 5, "int8"), "finite"),
        (lambda: QuantParams([1, 2]), "which axis"),
        (lambda: QuantParams(1, 0.5), "whole number"),
        (lambda: QuantParams("big"), "must be numbers"),
        (lambda: quant.quantize([1], QuantParams(0), "int8"), "scale 0 is not a positive"),
        (lambda: quant.quantize([1], QuantParams(1, 128), "int8"), "outside the codes"),
        (lambda: quant.quantize([1], QuantParams(1), "int8", "nearest"), "no rounding mode"),
        (lambda: quant.code_range("float32"), "no integer type"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(qlab.Error, match=message):
        make()


def test_parameters_stay_frozen():
    scales = np.array([1.0, 2.0])
    params = QuantParams(scales, axis=0)
    scales[0] = 9
    for each in (params, pickle.loads(pickle.dumps(params))):
        assert each.scale.tolist() == [1, 2]
        assert not each.scale.flags.writeable


def test_fake_quant_equals_tensorflow():
    """The table has min, max, and what TensorFlow 2.22.0 makes of a value near a tie."""
    rows = np.loadtxt(
        Path(__file__).parents[2] / "data" / "fake_quant.csv", np.float32, delimiter=",", skiprows=1
    )
    assert [quant.fake_quant(x, low, high) for low, high, x, _ in rows] == rows[:, 3].tolist()
