import re

import gguf
import numpy as np
import pytest

from support.plain_formats import integers, output_sqnr, rows_of_layers, sqnr
from support.views import curve, marks

Q4_0 = gguf.GGMLQuantizationType.Q4_0


def q4_0(rows):
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 32))).astype(np.float32)
    return gguf.dequantize(gguf.quantize(padded, Q4_0), Q4_0)[:, : rows.shape[1]]


def printed_decibels(capsys):
    found = re.findall(r"^(\w+) .* ([\d.]+) dB$", capsys.readouterr().out, re.MULTILINE)
    return {name: float(decibels) for name, decibels in found}


def test_the_puzzle(lesson):
    lesson.says("a scale to every few dozen weights")
    assert gguf.GGML_QUANT_SIZES[Q4_0][0] == 32

    lesson.says("Only the outlier is left. It made the step 2, and every other weight is less than")
    row = lesson["row"]
    assert np.sort(np.abs(row))[-2] < 1
    assert lesson["codes"].decode().tolist() == integers(row, 4).tolist() == [0] * 5 + [14, 0, 0]

    lesson.says(
        "The first block never learns of the outlier. The second is hurt as badly as before"
    )
    lesson.run("int4_block4")
    np.testing.assert_allclose(lesson["codes"].decode(), [*row[:4], 0, 14, 0, 0], atol=0.001)


def test_the_outlier_in_the_view(lesson):
    view = lesson.run("widgets.format_grids")
    weights = lesson["weights"]
    lesson.says("which format has the narrowest clamp? Does it clip any weight?")
    tops = [curve(view, "clamp", lane)[0][3] for lane in range(3)]
    largest = [np.abs(part).max() for part in (weights, weights[0], weights[0, 32:64])]
    np.testing.assert_allclose(tops, largest, 1e-3)
    assert tops[2] < tops[1] < tops[0]
    assert not any(curve(view, "clipped", lane).size for lane in range(3))

    lesson.says("these formats never use the lowest, -8")
    for lane in range(3):
        lowest, highest = curve(view, "clamp", lane)[0][::3]
        assert lowest == pytest.approx(-8 / 7 * highest)
        assert np.nanmin(curve(view, "rounded to", lane)[0]) > -1.001 * highest

    lesson.says("Drag the **outlier** up to 20. Which columns get larger errors")
    view.set(outlier=20)
    for lane, blocks in enumerate([{0, 1, 2, 3}, {0, 1, 2, 3}, {1}]):
        now, before = (
            marks(view, n)[lane].get_xy()[1:-2:2, 1] for n in ("errors", "errors before")
        )
        assert set(np.flatnonzero(now > before) // 32) == blocks

    lesson.says("Drag on to 50. How many of its block's 31 other weights are left?")
    assert largest[2] < 50 / 14
    assert len(curve(view.set(outlier=50), "zeroed", 2)[0]) == 31


def test_what_blocks_gain_and_cost(lesson, capsys):
    lesson.run("widgets.format_grids")
    weights = lesson["weights"]
    lesson.says("the largest of 32 weights is usually well below the largest of 8,192")
    assert weights.size == 8192
    assert np.median(np.abs(weights).reshape(-1, 32).max(axis=1)) < 0.65 * np.abs(weights).max()

    lesson.says("those 16 bits add half a bit to each: the **true bits per value** are 4.5")
    lesson.run("def report")
    assert "int4_block32   4.50 bits" in (text := capsys.readouterr().out)
    by_block = {size: sqnr(weights, integers(weights, 4, size)) for size in (256, 32, 16, 8)}
    fifth_bit = sqnr(weights, integers(weights, 5, 256))
    assert f"int4_block16   5.00 bits  {by_block[16]:.1f} dB" in text
    assert f"int5_channel   5.12 bits  {fifth_bit:.1f} dB" in text

    lesson.says(
        "Halving the block gains a decibel or so", "A fifth bit in the codes gains over 6 dB"
    )
    assert [round(by_block[size // 2] - by_block[size]) for size in (32, 16)] == [1, 1]
    assert fifth_bit - by_block[256] > 6
    assert fifth_bit > by_block[16]


def test_heavy_tails_turn_it_around(lesson):
    view = lesson.run("widgets.error_vs_bits")
    heavy = lesson["heavy"]
    lesson.says("a few are many times as large as the usual ones", "How far apart are they now?")
    assert np.abs(heavy).max() > 30 * np.median(np.abs(heavy))
    expected = {
        "int4_block16": sqnr(heavy, integers(heavy, 4, 16)),
        "int5_channel": sqnr(heavy, integers(heavy, 5, 256)),
        "int4_block32": sqnr(heavy, integers(heavy, 4, 32)),
        "q4_0": sqnr(heavy, q4_0(heavy)),
    }
    for name, decibels in expected.items():
        assert -20 * np.log10(curve(view, name)[1]) == pytest.approx(decibels, abs=0.01)
    assert expected["int4_block16"] > expected["int5_channel"] + 2

    lesson.says("It has the same 4.5 bits as `int4_block32`, and less error")
    assert curve(view, "q4_0")[0] == curve(view, "int4_block32")[0] == 18 * 8 / 32
    assert expected["q4_0"] > expected["int4_block32"]

    lesson.says("What has become of most of its weights?", "in its error and its clamp?")
    blocks = heavy.reshape(-1, 32)
    worst = blocks[np.abs(integers(blocks, 4, 32) - blocks).max(axis=1).argmax()]
    assert len(curve(view, "zeroed")[0]) == np.sum(integers(worst, 4) == 0) > 16
    for name, reach in (("int4_block32", 8 / 7), ("q4_0", 1)):
        ends = curve(view.set(chosen=name), "clamp")[0][::3]
        values = np.hstack([curve(view, kind)[0] for kind in ("rounded", "zeroed", "clipped")])
        assert np.abs(ends).max() == pytest.approx(reach * np.abs(values).max(), rel=1e-3)


def test_q4_0s_clamp_and_its_whole_blocks(lesson):
    lesson.says("If that weight is positive, the scale is negative", "so it is clipped to -7")
    lesson.run("[8, -7.8")
    packed = gguf.quantize(np.pad(np.float32([8, -7.8, 3.2, 0.9]), (0, 28)), Q4_0)
    assert packed[:2].view(np.float16) == -8 / 8
    assert lesson["codes"].to_bytes() == packed.tobytes()
    assert gguf.dequantize(packed, Q4_0)[:2].tolist() == [8, -7]

    lesson.says("takes 18 bytes. Plain float16 would be no larger")
    assert packed.size == 18 == np.ones(9, np.float16).nbytes


def test_an_outlier_in_every_block(lesson, capsys):
    lesson.run("widgets.format_grids")
    lesson.run("striped =")
    lesson.says("Along the rows, every block has a weight from a large column")
    striped, ordinary = lesson["striped"], lesson["ordinary"]
    assert (~ordinary).reshape(-1, 32).any(axis=1).all()
    lost = [
        np.mean(b[:, ordinary] == 0)
        for b in (integers(striped, 4, 32), integers(striped.T, 4, 32).T)
    ]
    assert re.findall(r"(\d+%) of", capsys.readouterr().out) == [f"{share:.0%}" for share in lost]
    assert lost[0] > 4 * lost[1]


@pytest.mark.large
def test_the_real_model(lesson, capsys):
    lesson.run("qlab.quantize(")
    printed, graph = printed_decibels(capsys), lesson["graph"]
    roundings = {
        "int4_tensor": lambda rows: integers(rows, 4),
        "int4_channel": lambda rows: integers(rows, 4, rows.shape[1]),
        "int4_block32": lambda rows: integers(rows, 4, 32),
        "q4_0": q4_0,
    }
    expected = {name: output_sqnr(graph, lesson["others"], f) for name, f in roundings.items()}
    assert printed == pytest.approx(expected, abs=0.6)  # they are printed as whole numbers

    lesson.says("the scale per channel brings most of the gain")
    tensor, channel, *blocks = expected.values()
    assert channel - tensor > 2 * (max(blocks) - channel) > 0

    lesson.says("has rows of just 9 weights", "No row of this model is longer than 108 weights")
    lengths = [rows.shape[1] for rows in rows_of_layers(graph).values()]
    assert (lengths[0], max(lengths)) == (9, 108)

    lesson.says("The longer the rows, the more there is for blocks to do")
    long = np.random.default_rng(1).normal(size=(8, 4096))
    gains = [
        sqnr(long, integers(long, 4, 32)) - sqnr(long, integers(long, 4, n))
        for n in (128, 512, 4096)
    ]
    assert 0 < gains[0] < gains[1] < gains[2]
