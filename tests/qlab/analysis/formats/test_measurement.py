"""A sample of a large matrix must tell what the whole would."""

import gguf
import ml_dtypes
import numpy as np
import pytest

import qlab
from qlab.analysis.formats.measurement import measure
from qlab.quant import IntegerGrid
from qlab.registry.number_formats import number_format

Q4_0 = gguf.GGMLQuantizationType.Q4_0


def int4(x, axis):
    scale = np.abs(x).max(axis=axis, keepdims=True) / 7
    return np.round(x / scale) * scale


def fp8(x):
    scale = np.abs(x).max() / 448
    return (x / scale).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * scale


def q4_0(x):
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % 32)))
    return gguf.dequantize(gguf.quantize(padded, Q4_0), Q4_0)[:, : x.shape[1]]


ORACLES = {
    "int4": lambda x: int4(x, None),
    "int4_channel": lambda x: int4(x, 1),
    "float8_e4m3fn_tensor": fp8,
    "q4_0": q4_0,
}


def with_outliers(rng):
    x = rng.normal(size=(500, 1024))
    x[:, 7] *= 50
    x[5] *= 100
    return x


LARGE = {
    "heavy tails, ragged rows": lambda rng: rng.standard_t(3, (500, 1100)),
    "a column and a row of outliers": with_outliers,
    "uneven rows": lambda rng: rng.normal(size=(2000, 288)) * rng.lognormal(size=(2000, 1)),
    "one row": lambda rng: rng.laplace(size=(1, 600_003)),
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_sample_gives_the_error_of_the_whole_and_the_chosen_block_exactly(kind):
    x = LARGE[kind](np.random.default_rng(0)).astype(np.float32)
    row, column = len(x) // 2, x.shape[1] - 2
    for name, oracle in ORACLES.items():
        found, errors = measure(x, number_format(name), (row, column)), oracle(x) - x
        assert found.is_estimate
        assert found.sample.values.size < x.size / 3
        assert found.sqnr == pytest.approx(10 * np.log10(np.sum(x**2) / np.sum(errors**2)), abs=0.5)
        columns, near, _ = found.neighbours()
        assert column in columns
        np.testing.assert_allclose(near, errors[row, columns], atol=1e-4)


@pytest.mark.parametrize("value", [0.0, 500.0])
@pytest.mark.parametrize("name", ["int4", "uint4", "nvfp4", "q4_k", "int4_block48"])
def test_replacing_the_largest_value_moves_the_scales_as_in_the_whole(name, value):
    x = np.random.default_rng(1).normal(size=(100, 1600)).astype(np.float32)
    x[60, 1590], x[7, 3] = 90, -20
    found = measure(x, number_format(name), (60, 1590), value)
    assert found.is_estimate
    assert x[60, 1590] == 90
    x[60, 1590] = value
    whole = qlab.encode(x, name, pad=True)
    columns, errors, _ = found.neighbours()
    assert errors.tolist() == (whole.decode() - x)[60, columns].tolist()
    assert found.bits_per_value == 8 * len(whole.to_bytes()) / x.size
    assert np.isin(found.block((60, 1590)).values, x).all()  # so none of the filling


def test_a_rule_for_one_scale_sees_the_whole_matrix():
    x = np.random.default_rng(2).standard_t(3, (200, 1000)).astype(np.float32)
    rule = lambda blocks, grid: blocks.std(axis=1)  # noqa: E731
    found = measure(x, qlab.NumberFormat("by_spread", IntegerGrid("int4"), scale_rule=rule))
    assert found.block((0, 0)).clamp == pytest.approx((-8 * x.std(), 7 * x.std()))
    outside = (x < -8.5 * x.std()) | (x > 7.5 * x.std())
    assert found.clipped == pytest.approx(outside.sum(), rel=0.15)


def test_blocks_of_several_rows_are_never_cut():
    x = np.random.default_rng(3).normal(size=(256, 640)).astype(np.float32)
    found = measure(x, qlab.NumberFormat("tiles", IntegerGrid("int4"), (128, 128)), (200, 300))
    assert not found.is_estimate
    assert found.block((200, 300)).clamp[1] == pytest.approx(np.abs(x[128:, 256:384]).max())
