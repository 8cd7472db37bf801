import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab.quant import Blocks, ScaleType, TableGrid, dequantize, quantize

FORMATS = qlab.Registry().number_formats
SCALED = [name for name, each in FORMATS.items() if each.scale_rule and "int" not in name]
NAMES = [*SCALED, "bfloat16", "float4_e2m1fn", "int2", "uint16", "int12_block7", "uint3_channel"]
BELL = np.random.default_rng(0).normal(size=(4, 256)).astype(np.float32)


@pytest.mark.parametrize("name", NAMES)
def test_a_format_passes_the_check_for_authors(name):
    qlab.testing.check_number_format(name, trials=6)


def reversed_codes(records):
    return records["codes"][:, ::-1]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"scale_rule": lambda blocks, grid: np.zeros(len(blocks))}, "no nearer"),
        ({"scale_rule": lambda blocks, grid: 1 / np.abs(blocks).max(axis=1)}, "on zero values"),
        ({"scale_rule": lambda blocks, grid: np.abs(blocks).max()}, "one scale for each row"),
        ({"rounding": np.floor}, "nearest level"),
        ({"layout": replace(FORMATS["q8_0"].layout, unpack=reversed_codes)}, "other values"),
    ],
)
def test_the_check_finds_a_wrong_format(changes, fault):
    with pytest.raises(AssertionError, match=fault):
        qlab.testing.check_number_format(replace(FORMATS["q8_0"], **changes))


def test_a_format_from_a_cell():
    def rule(blocks, grid):
        return np.abs(blocks).mean(axis=1)

    signs = qlab.NumberFormat("Signs", TableGrid([-1, 1]), (1, 4), rule, ScaleType.of("float16"))
    with qlab.register(signs):
        qlab.testing.check_number_format("signs")
        encoded = qlab.encode([1, -2, 3, 6], "Signs")
        assert "def rule" in qlab.source("Signs").code
    assert encoded.decode().tolist() == [3, -3, 3, 3]
    assert encoded.to_bytes() == bytes([0b1101]) + np.float16(3).tobytes()


@pytest.mark.parametrize("name", [*SCALED, "int3_channel", "uint4_block32"])
def test_a_search_never_loses_to_the_rule(name):
    plain, importance = replace(qlab.number_format(name), searches=False), np.arange(256) % 5 + 0.1
    by_rule, searched = (
        (importance * (qlab.encode(BELL, plain, importance=each).decode() - BELL) ** 2).sum()
        for each in (None, importance)
    )
    assert searched <= by_rule if name == "mxfp4" else searched < 0.97 * by_rule


def test_tiles_and_other_axes():
    x = np.arange(24.0).reshape(2, 3, 4)
    tiles = Blocks((2, 2), along=(1,))  # a matrix of 8 rows and 3 columns
    assert tiles.split(x)[[0, 1, 7]].tolist() == [[0, 4, 1, 5], [8, 0, 9, 0], [22, 0, 23, 0]]
    assert np.array_equal(tiles.join(tiles.split(x), x.shape), x)
    encoded = qlab.encode(x, "float8_e4m3fn_block2", along=(1,))
    assert encoded.scales.shape == (2, 4, 2)
    assert encoded.scales[1, 3] * 448 == pytest.approx([19, 23])


def test_the_clamp_of_q4_0_is_lopsided():
    encoded = qlab.encode([8, -7.6, -7.4, *[0] * 29], "q4_0")
    assert (encoded.scales.tolist(), np.ravel(encoded.clamps).tolist()) == ([-1], [-7, 8])
    assert np.flatnonzero(encoded.clipped).tolist() == [1]
    assert repr(encoded) == "<q4_0: 32 values in 1 block, 4.5 bits per value, 1 clipped>"
    assert json.loads(json.dumps(encoded.to_dict()))["clipped"] == 1
    assert '<td style="text-align:left">-7 to 8</td>' in encoded._repr_html_()


@pytest.mark.parametrize("name", NAMES)
def test_parameters_give_the_codes_back_and_survive_pickling(name):
    encoded = qlab.encode(BELL, name)
    params = pickle.loads(pickle.dumps(encoded.params))
    assert params == encoded.params
    codes = quantize(encoded.decode(), params, encoded.format.grid.type_name)
    assert np.array_equal(dequantize(codes, params), encoded.decode())


@pytest.mark.parametrize("name", [*SCALED, "int4", "float8_e5m2_channel"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_leaves_no_scale(name, bad):
    x = BELL.copy()
    x[2, 5] = bad
    with pytest.raises(qlab.Error, match=r"The value at \(2, 5\)"):
        qlab.encode(x, name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qlab.encode([], "nf4"), "needs some real values"),
        (lambda: qlab.encode([1j], "nf4"), "needs some real values"),
        (lambda: qlab.encode(np.ones(33), "q4_0"), "blocks of 32 .* a row of 33"),
        (lambda: qlab.encode(np.ones(32), "q6_k"), "blocks of 256"),
        (lambda: qlab.encode(np.full(32, 1e9), "q4_0"), "cannot store the scales"),
        (lambda: qlab.encode(np.full(256, 1e30), "q4_k"), "cannot store the scales"),
        (lambda: qlab.encode([np.nan], "float4_e2m1fn"), "no code for NaN"),
        (lambda: qlab.encode([1], "q4_2"), "Did you mean"),
        (lambda: qlab.encode([1], None), "no number format None"),
        (lambda: qlab.encode([1], "nf4_block8"), "blocks of its own"),
        (lambda: qlab.encode([1], "int4_block0"), "each 1 or more"),
        (lambda: qlab.encode([1], "int4", along=(1,)), "cannot run along"),
        (lambda: qlab.encode([1], "int4", importance=-1), "0 or more"),
        (lambda: qlab.encode([1], "int4", importance=[1, 2]), "importance has the shape"),
        (lambda: qlab.unpack(bytes(17), "q4_0", (32,)), "17 bytes are not q4_0"),
        (lambda: qlab.unpack(bytes(18), "q4_0", (2**40, 32)), "18 bytes are not q4_0"),
        (lambda: TableGrid((1, 0)), "rising order"),
        (lambda: qlab.NumberFormat("x", (0, 1)), "grid must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(qlab.Error, match=message):
        call()


def test_a_short_block_is_as_if_filled_with_zeros():
    for name in ("mxfp4", "nvfp4", "nf4", "int4_block32", "q4_k"):
        short = qlab.encode(BELL[:, :70], name, pad=True).decode()
        filled = qlab.encode(np.pad(BELL[:, :70], ((0, 0), (0, 186))), name, importance=None)
        if name == "q4_k":  # its search does not count the padding
            assert np.abs(short - BELL[:, :70]).max() < 0.3
        else:
            assert np.array_equal(short, filled.decode()[:, :70])


def test_a_kernel_for_integers_is_not_offered_blocks():
    encoded, b = qlab.encode(BELL, "q8_0"), qlab.Builder()
    w = b.constant(encoded.codes, quant=encoded.params)
    graph = b.build(b.op("neg", w))
    with pytest.raises(qlab.Error, match="is q8_0, and needs a dequantize first"):
        qlab.run(graph)


def test_source_shows_the_layout():
    assert "18 bytes, 4.5 bits a value" in qlab.source("q4_0").code
    assert qlab.source("int4_block32").path == "qlab_formats/integers.py"
