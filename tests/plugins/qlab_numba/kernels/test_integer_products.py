import gc

import numpy as np
import pytest

import qlab
from qlab_numba.kernels import integer_products
from support.agreement import TRIALS, assert_identical
from support.draws import Draw


def test_products_with_every_kind_of_zero_point():
    for seed in range(2 * TRIALS):
        draw, b = Draw(seed), qlab.Builder()
        a_type, w_type = draw.pick("int8", "uint8"), draw.pick("int8", "uint8")
        depth, columns = draw.pick(1, 3, 16, 70, 700), draw.pick(1, 5, 16, 33, 100)
        shape, samples = (1, *draw.shape(0, 2, 9), depth), draw.pick(1, 4)
        a, z_a = draw.values(a_type, (samples, *shape[1:])), draw.values(a_type, (samples,))
        weights, z_w = draw.values(w_type, (depth, columns)), draw.values(w_type, (columns,))
        z_w = draw.pick(z_w, z_w[:1], np.full(1, 128 * (w_type == "uint8"), w_type), None)
        feed, kind = {"a": a}, draw.pick("none", "constant", "computed")
        if kind == "computed":
            zero, feed["z"] = b.input("z", a_type, (1,)), z_a
        else:
            z_a = np.full(samples, z_a[0] * (kind == "constant"))
            zero = b.constant(z_a[0]) if kind == "constant" else None
        inputs = b.input("a", a_type, shape), b.constant(weights), zero
        graph = b.build(b.op("matmul_integer", *inputs, None if z_w is None else b.constant(z_w)))

        centered = a.astype(np.int64) - z_a.reshape(-1, *[1] * (a.ndim - 1))
        expected = np.int32(centered @ (weights.astype(np.int64) - (0 if z_w is None else z_w)))
        for backend in ("numba", "numpy"):
            run = qlab.run(graph, feed, backend=backend)
            assert f"/{backend}/" in run.kernels["matmul_integer_0"]
            assert_identical(run.outputs[0], expected, f"seed {seed} on {backend}")


@pytest.mark.parametrize("backend", ["numba", "numpy"])
@pytest.mark.parametrize("depth", [257, 259, 40_001])
def test_odd_sums_past_what_a_float32_or_an_int32_holds(depth, backend):
    b, a = qlab.Builder(), np.full((1, depth), 255, np.uint8)
    graph = b.build(b.op("matmul_integer", b.input("a", "uint8", a.shape), b.constant(a.T)))
    exact = depth * 255 * 255
    assert qlab.run(graph, a, backend=backend).outputs[0].item() == exact - 2**32 * (exact >= 2**31)


def dynamic_layer():
    b = qlab.Builder()
    codes, scale, zero = b.op("dynamic_quantize", b.input("x", "float32", (1, None, 5)))
    sums = b.op("matmul_integer", codes, b.constant(Draw(0).values("int8", (5, 20))), zero)
    return b.build([b.op("mul", b.op("cast", sums, to="float32"), scale), codes, scale, zero])


def test_a_dynamic_layer_on_any_range_and_length():
    runners = [qlab.prepare(dynamic_layer(), backend=name) for name in ("numba", "plain")]
    rng = np.random.default_rng(0)
    for length in (1, 13, 40):
        x = np.float32(rng.normal(size=(3, length, 5)))
        ties = np.float32(np.clip(np.rint(x * 400), -201, 309) / 2)  # a scale of 1, if long enough
        spoilt = np.where(x == x.max(), np.nan, x)
        for each in (x, x, abs(x), -abs(x), ties, 0 * x, x * 1e-44, np.sign(x) * 3e38, spoilt):
            found, expected = (runner(each) for runner in runners)
            assert all("/numba/" in name for name in found.kernels.values())
            for name in expected:
                np.testing.assert_array_equal(found[name], expected[name], name, strict=True)


def test_weights_are_packed_once_for_all_lengths_and_freed_with_their_runner(monkeypatch):
    packed, tile_layer = [], integer_products.tile_layer
    monkeypatch.setattr(integer_products, "_matrices", type(integer_products._matrices)())
    monkeypatch.setattr(
        integer_products, "tile_layer", lambda *x: packed.append(1) or tile_layer(*x)
    )
    runner = qlab.prepare(dynamic_layer(), backend="numba")
    for length in (1, 2, 3):
        runner(np.ones((1, length, 5), np.float32))
    assert len(packed) == 1
    del runner
    gc.collect()
    assert not integer_products._matrices
