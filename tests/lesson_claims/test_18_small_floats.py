import re

import gfloat
import gguf
import ml_dtypes
import numpy as np
import pytest
from gfloat.formats import format_info_mxfp4_e2m1

import qlab
from support.plain_formats import (
    float_levels,
    integers,
    output_sqnr,
    rows_of_layers,
    sqnr,
    through_grid,
)
from support.views import curve

FP4, E4M3 = float_levels("float4_e2m1fn", 4), float_levels("float8_e4m3fn", 8)


def peak(values):
    return np.abs(values).max() / np.sqrt(np.mean(np.square(values)))


def with_power(values, power):
    steps = np.arange(-7, 8)
    return through_grid(values, np.sign(steps) * np.abs(steps) ** power, 32, np.float16)


@pytest.fixture
def with_values(lesson):
    """The lesson, once it has its flat, bell-shaped and heavy-tailed values."""
    lesson.run("widgets.format_grids")
    lesson.run("def sqnr")
    return lesson


def test_the_puzzle(lesson):
    lesson.says("| 4-bit float | 0, 3.5, 7, 10.5, 14, 21, 28, 42 |", "0, 6, 12, 18, 24, 30, 36, 42")
    assert (7 * FP4[FP4 >= 0]).tolist() == [0, 3.5, 7, 10.5, 14, 21, 28, 42]

    lesson.says("42, 37, 31, 25. Another is 42, 10, 4, -4", "Each grid wins once. Neither has more")
    assert len(FP4) == len(range(-7, 8))
    lists = np.array([[42, 37, 31, 25], [42, 10, 4, -4]])
    assert [sqnr(x, integers(x, 4)) > sqnr(x, through_grid(x, FP4)) for x in lists] == [True, False]


def test_the_outlier_in_the_view(lesson):
    view = lesson.run("widgets.format_grids")
    bell = lesson["bell"]
    lesson.says("4 bits of exponent and 3 of mantissa", "Which format has the smaller errors?")
    facts = ml_dtypes.finfo("float8_e4m3fn")
    assert (facts.nexp, facts.nmant) == (4, 3)
    expected = sqnr(bell, integers(bell, 8))
    assert view.scene.verdict == f"int8_tensor has the least error: 8 bits and {expected:.1f} dB."

    lesson.says("Drag the **outlier** up to 40. What happens to the error of the other weights")
    integer, small_float = map(
        float, re.findall(r"([\d.]+) times", view.set(outlier=40).scene.verdict)
    )
    assert integer == pytest.approx((bell[0, 44] + 40) / np.abs(bell).max(), rel=0.03)
    assert small_float == pytest.approx(1, abs=0.03)

    lesson.says("**zoom** in to 100. Which format still has many levels near 0?")
    view.set(zoom=100)
    few, many = (len(curve(view, "levels", lane)[0]) // 3 for lane in range(2))
    assert few < 8 < 80 < many


def test_how_a_floats_steps_grow(lesson):
    lesson.says("8 steps from 1 to 2, and 8 more from 2 to 4")
    assert [np.sum((low < E4M3) & (2 * low >= E4M3)) for low in (1, 2)] == [8, 8]
    lesson.run("FloatGrid(")
    assert lesson["levels"].tolist() == E4M3.tolist()

    lesson.says("the error is a few percent of each value, large or small")
    for size in (0.02, 1, 200):
        values = np.linspace(size, 2 * size, 1000)
        assert 0.01 < np.mean(abs(values.astype("float8_e4m3fn").astype(float) / values - 1)) < 0.04


def test_the_peak_decides(with_values):
    lesson = with_values
    lesson.says("E4M3 stays near 32 dB on all three")
    for values in (lesson["flat"], lesson["bell"], lesson["heavy"]):
        small_float, integer = (
            sqnr(values, through_grid(values, E4M3)),
            sqnr(values, integers(values, 8)),
        )
        assert lesson["sqnr"](values, "float8_e4m3fn_tensor") == pytest.approx(
            small_float, abs=0.01
        )
        assert lesson["sqnr"](values, "int8_tensor") == pytest.approx(integer, abs=0.01)
        assert small_float == pytest.approx(32, abs=1)
        # An error that is spread evenly over a step has the root mean square step / sqrt(12).
        assert integer == pytest.approx(20 * np.log10(127 * np.sqrt(12) / peak(values)), abs=0.2)

    lesson.says(
        "int8 loses 6 dB each time the peak doubles, and falls behind at a peak of about 12"
    )
    for largest, int8_wins in ((11, True), (13, False)):
        values = np.append(lesson["bell"], largest)
        is_ahead = sqnr(values, integers(values, 8)) > sqnr(values, through_grid(values, E4M3))
        assert is_ahead == int8_wins


@pytest.mark.large
def test_blocks_tame_a_peak(with_values):
    lesson = with_values
    view, heavy = lesson.run("error_vs_bits(heavy"), lesson["heavy"].astype(np.float32)
    lesson.says("`q8_0`, which is int8 in blocks of 32", "which is the 4-bit float in blocks of 16")
    kinds = {name: gguf.GGMLQuantizationType[name.upper()] for name in ("q8_0", "q4_0")}
    backs = {name: gguf.dequantize(gguf.quantize(heavy, k), k) for name, k in kinds.items()}
    backs["float8_e4m3fn_tensor"] = through_grid(heavy, E4M3)
    backs["nvfp4"] = through_grid(heavy, FP4, 16)  # but for the rounding of its scales
    shown = {name: -20 * np.log10(curve(view, name)[1].item()) for name in backs}
    assert shown == pytest.approx({n: sqnr(heavy, back) for n, back in backs.items()}, abs=0.5)

    lesson.says(
        "With 8 bits, integers in blocks are far ahead", "the float is ahead on these tails"
    )
    assert shown["q8_0"] > shown["float8_e4m3fn_tensor"] + 6
    assert shown["nvfp4"] > shown["q4_0"] + 2
    assert curve(view, "nvfp4")[0] == pytest.approx(curve(view, "q4_0")[0], abs=0.005)


def test_the_clamps_of_floats(lesson, capsys):
    lesson.says("E4M3 ends at 448, and its smallest level above 0 is about 0.002")
    assert (E4M3[-1], round(E4M3[E4M3 > 0][0], 3)) == (448, 0.002)

    lesson.says("The smallest value is lost. The largest is either clipped", "or becomes NaN")
    lesson.run("saturate=False")
    plain = np.float32(lesson["values"]).astype("float8_e4m3fn").astype(float).tolist()
    assert str(plain) == "[0.0, 0.1015625, 448.0, nan]"
    assert f"{[*plain[:3], 448.0]}\nnot:        {plain}" in capsys.readouterr().out

    lesson.says("levels are 0, 0.5, 1, 1.5, 2, 3, 4 and 6", "at 4 or more, but below 8")
    assert FP4[FP4 >= 0].tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    for largest in np.geomspace(0.01, 100, 50):
        assert 4 <= largest / gfloat.compute_scale_amax(2, np.array([largest])) < 8

    lesson.says("7.9 loses almost a quarter of itself, while 8 is exact")
    lesson.run('"mxfp4"')
    blocks = (np.pad([largest, 0.5], (0, 30)) for largest in (6, 7.9, 8))
    backs = [
        gfloat.quantize_block(format_info_mxfp4_e2m1, block, gfloat.compute_scale_amax)[0]
        for block in blocks
    ]
    assert list(map(float, re.findall(r"back as (.*)", capsys.readouterr().out))) == backs
    assert (0.24 < 1 - backs[1] / 7.9 < 0.25, backs[2]) == (True, 8)


def test_a_format_of_your_own(with_values):
    lesson = with_values
    lesson.says(
        "Then try 1, 1.3 and 2", "gains half a decibel for no more bits, and too much loses"
    )
    bell, gains = lesson["bell"], {}
    for power in (1, 2, 1.3):
        lesson.run("qlab.register(", ("power = 1.3", f"power = {power}"))
        codes = qlab.encode(bell, "mine")
        np.testing.assert_allclose(codes.decode(), with_power(bell, power), atol=1e-6)
        assert len(codes.to_bytes()) == bell.size * 4.5 / 8
        gains[power] = sqnr(bell, with_power(bell, power)) - sqnr(bell, integers(bell, 4, 32))
    assert (round(gains[1], 1), round(gains[1.3], 1), gains[2] < 0) == (0, 0.5, True)

    lesson.says("your format is among the others", "as in `nf4` and `iq4_nl`")
    assert curve(lesson.run("error_vs_bits(heavy"), "mine")[0] == 4.5
    for name in ("nf4", "iq4_nl"):
        assert isinstance(qlab.encode(bell, name).format.grid, qlab.quant.TableGrid)


@pytest.mark.large
def test_the_real_model(with_values, capsys):
    lesson = with_values
    lesson.run("qlab.register(")
    lesson.run("def decibels")
    graph, others, text = lesson["graph"], lesson["others"], capsys.readouterr().out

    lesson.says("No layer of this model has weights or inputs with a peak above 7")
    weights = rows_of_layers(graph)
    inputs = [graph.node(name).inputs[0] for name in weights]
    seen = qlab.run(graph, lesson["data"], keep=inputs)
    assert max(map(peak, [*weights.values(), *(seen[name] for name in inputs)])) < 7
    lesson.says("so at 8 bits the even grid wins")
    assert "more than 3 dB: True" in text
    even = output_sqnr(graph, others, lambda rows: integers(rows, 8))
    assert even > output_sqnr(graph, others, lambda rows: through_grid(rows, E4M3)) + 3

    lesson.says("the power 1.3 loses here", "the power 1.1 gives 24 dB, and 1.2 gives 15")
    found = {
        power: round(output_sqnr(graph, others, lambda rows, p=power: with_power(rows, p)))
        for power in (1, 1.1, 1.2, 1.3)
    }
    assert (found[1.1], found[1.2], found[1.3] < found[1]) == (24, 15, True)
    assert text.endswith(f"int4_block32  {found[1]} dB\nmine          {found[1.3]} dB\n")
