"""Each format against a library that defines it, or against a case worked by hand."""

from statistics import NormalDist

import gfloat
import gguf
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats as gfloat_formats

import qlab
from qlab.quant import SMALL_FLOATS, FloatGrid

NAMED_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")


def every_value(name):
    bits = ml_dtypes.finfo(name).bits
    with np.errstate(invalid="ignore"):
        return np.arange(2**bits).astype("u2" if bits > 8 else "u1").view(name).astype(np.float32)


def codes_ties_and_their_neighbours(name):
    levels = np.unique(every_value(name)[np.isfinite(every_value(name))]).astype(np.float64)
    past_the_top = levels[-1] + (levels[-1] - levels[-2]) / 2
    ties = np.append((levels[1:] + levels[:-1]) / 2, [past_the_top, -past_the_top]).astype("f4")
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([levels, ties, *near, [-0.0, 1e-45, 3e38]], dtype=np.float32)


def awkward_rows(width):
    rng = np.random.default_rng(0)
    rows = [rng.standard_t(3, width) * size for size in (1e-9, 1e-6, 1e-3, 0.05, 1, 300)]
    rows += [np.zeros(width), np.ones(width), -rng.random(width), 5 + rng.random(width)]
    for top in (8, 15, 16, 127):  # with the scale 1, every other value is a tie
        rows.append(np.where(np.arange(width) % 32, rng.integers(-top, top, width) / 2, -top))
    rows.append(np.resize([3.0, -3.0], width))
    return np.array(rows, np.float32)


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_a_small_float_rounds_as_ml_dtypes_does(name):
    x = codes_ties_and_their_neighbours(name)
    with np.errstate(over="ignore"):
        expected = x.astype(name).astype(np.float32)
    found = FloatGrid(name).encode(x, saturate=False).astype(np.float32)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("name", NAMED_FLOATS)
def test_saturating_clips_just_what_would_overflow(name):
    x, top = codes_ties_and_their_neighbours(name), float(ml_dtypes.finfo(name).max)
    encoded = qlab.encode(x, name)
    np.testing.assert_array_equal(encoded.decode(), x.clip(-top, top).astype(name).astype("f4"))
    if name == "float4_e2m1fn":  # after 6 would come 8, which takes the tie
        assert (encoded.clipped == (np.abs(x) >= 7)).all()
    else:
        with np.errstate(over="ignore"):
            assert (encoded.clipped == ~np.isfinite(x.astype(name))).all()
        assert encoded.to_bytes() == x.clip(-top, top).astype(name).tobytes()


@pytest.mark.parametrize("name", NAMED_FLOATS)
def test_every_code_comes_back(name):
    values = every_value(name)
    np.testing.assert_array_equal(qlab.encode(values, name).decode(), values)


def test_a_float64_is_rounded_only_once():
    assert qlab.encode([2.5 + 1e-12, 2.5], "float4_e2m1fn").decode().tolist() == [3, 2]


@pytest.mark.parametrize(("name", "theirs"), [("mxfp8", "mxfp8_e4m3"), ("mxfp4", "mxfp4_e2m1")])
def test_mx_equals_gfloat(name, theirs):
    blocks = np.vstack([awkward_rows(32), np.linspace(-8, 7.5, 32), np.full(32, 1e-40)]).astype(
        "f4"
    )
    info = getattr(gfloat_formats, f"format_info_{theirs}")
    expected = [
        gfloat.quantize_block(info, block.astype(np.float64), gfloat.compute_scale_amax)
        for block in blocks
    ]
    np.testing.assert_array_equal(qlab.encode(blocks, name).decode(), expected)


@pytest.mark.parametrize("name", ["q8_0", "q5_0", "q4_0", "q4_1"])
def test_the_bytes_are_those_of_the_gguf_package(name):
    x = np.tile(awkward_rows(256), (40, 1))  # more than one chunk
    expected = gguf.quantize(x, gguf.GGMLQuantizationType[name.upper()])
    assert qlab.encode(x, name).to_bytes() == expected.tobytes()


@pytest.mark.parametrize("importance", [None, 1 + np.arange(512) % 7])
@pytest.mark.parametrize(
    "name", ["q8_0", "q5_0", "q4_0", "q4_1", "iq4_nl", "q4_k", "q6_k", "mxfp4"]
)
def test_the_gguf_package_decodes_our_bytes_to_our_values(name, importance):
    x, kind = awkward_rows(512), gguf.GGMLQuantizationType[name.upper()]
    encoded = qlab.encode(x, name, importance=importance)
    packed = np.frombuffer(encoded.to_bytes(), np.uint8).reshape(len(x), -1)
    np.testing.assert_array_equal(gguf.dequantize(packed, kind), encoded.decode())
    length, size = gguf.GGML_QUANT_SIZES[kind]
    assert encoded.bits_per_value == 8 * size / length
    assert np.linalg.norm(encoded.decode()[4] - x[4]) < 0.2 * np.linalg.norm(x[4])


@pytest.mark.parametrize("name", ["q8_0", "q5_0", "q4_0", "q4_1", "iq4_nl", "q4_k", "q6_k"])
def test_any_bytes_unpack_as_in_the_gguf_package_and_pack_again(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    length, size = gguf.GGML_QUANT_SIZES[kind]
    packed = np.random.default_rng(1).integers(0, 256, (40, size), np.uint8)
    with np.errstate(invalid="ignore"):
        packed = packed[np.isfinite(gguf.dequantize(packed, kind)).all(axis=1)]
    unpacked = qlab.unpack(packed.tobytes(), name, (len(packed), length))
    np.testing.assert_array_equal(unpacked.decode(), gguf.dequantize(packed, kind))
    assert unpacked.to_bytes() == packed.tobytes()


def test_nf4_by_hand():
    # Divided by 2: 1, -1, 0, 0.5, -0.25, 0.04. 0.5 is just below the middle of 0.4407 and 0.5626,
    # and 0.04 just above that of 0 and 0.0796.
    encoded = qlab.encode([2, -2, 0, 1, -0.5, 0.08, *[0] * 58], "nf4")
    assert encoded.codes[:6].tolist() == [15, 0, 7, 12, 4, 8]
    assert encoded.decode()[3:6] == pytest.approx([0.88141966, -0.56888276, 0.1591606])
    assert encoded.to_bytes() == bytes.fromhex("f07c48" + "77" * 29 + "00000040")


def test_the_levels_of_nf4_are_quantiles_of_a_bell_curve():
    end = 0.9677083  # halfway between 1 - 1/30 and 1 - 1/32
    above, below = ([NormalDist().inv_cdf(p) for p in np.linspace(end, 0.5, n)] for n in (9, 8))
    expected = np.array([*(-z for z in below), *above[-2::-1]]) / above[0]
    assert qlab.number_format("nf4").grid.levels == pytest.approx(expected, abs=1e-6)


def test_nvfp4_by_hand():
    # The tensor's scale is 5376 / 2688 = 2. The second block wants 20 / 6 / 2 = 1.67, and E4M3 has
    # 1.625, so its scale is 3.25: 20 is 6.15 steps, -8 is -2.46 and 1 is 0.31.
    x = np.zeros(32)
    x[[0, 1, 16, 17, 18]] = 5376, 1000, 20, -8, 1
    encoded = qlab.encode(x, "nvfp4")
    assert encoded.scales.tolist() == [896, 3.25]
    assert encoded.decode()[[0, 1, 16, 17, 18]].tolist() == [5376, 896, 19.5, -6.5, 1.625]
    assert encoded.to_bytes() == bytes.fromhex("27" + "00" * 7 + "c701" + "00" * 6 + "7e3d00000040")
    assert encoded.bits_per_value == 5.5


def test_integers_by_hand():
    x = [[3, -1.5, 0.5, 0], [0, 0, -6, 1]]
    assert qlab.encode(x, "int3").codes.tolist() == [[2, -1, 0, 0], [0, 0, -3, 0]]
    assert qlab.encode(x, "int3_channel").codes.tolist() == [[3, -2, 0, 0], [0, 0, -3, 0]]
    assert qlab.encode(x, "int3_block2").codes.tolist() == [[3, -2, 3, 0], [0, 0, -3, 0]]
    unsigned = qlab.encode([-1, 0, 0.9, 2], "uint2")  # the scale is 1, and 0 lies on the code 1
    assert unsigned.to_bytes() == bytes([0b11_10_01_00]) + np.float32(1).tobytes() + b"\1"
