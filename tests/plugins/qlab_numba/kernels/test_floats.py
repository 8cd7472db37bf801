"""The compiled ops on floats must give NumPy's bits, since integers may follow from them."""

import numpy as np
import pytest

import qlab
from support.agreement import TRIALS
from support.draws import Draw

EDGES = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3.4e38, -1e-38, 11, -11.001, 1 / 2048])


def reals(rng, shape):
    values = np.float32(rng.normal(size=shape) * 10.0 ** rng.integers(-3, 2, shape))
    return np.where(rng.random(shape) < 0.05, rng.choice(EDGES, shape), values)


def assert_same_bits(graph, feed):
    found, expected = (qlab.run(graph, feed, backend=name) for name in ("numba", "numpy"))
    assert all("/numba/" in name for name in found.kernels.values()), found.declined
    alone = qlab.runtime.Planner(graph, None, "numba").choose_as_declared(graph.nodes[0]).plan.run
    results = [found.outputs[0]]
    if all(x.shape == graph.tensors[name].shape for name, x in feed.items()):
        results += [alone(*(feed.get(n, graph.tensors[n].data) for n in graph.nodes[0].inputs))]
    for result in results:
        np.testing.assert_array_equal(result, expected.outputs[0], strict=True)
        zeros = result == 0
        assert np.array_equal(np.signbit(result)[zeros], np.signbit(expected.outputs[0])[zeros])


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div"])
def test_every_way_of_broadcasting(op):
    for seed in range(TRIALS):
        draw, rng, b = Draw(seed), np.random.default_rng(seed), qlab.Builder()
        whole = (1, *(draw.pick(1, 2, 3, 16, 17, 40) for _ in range(draw.integer(0, 3))))
        shapes = [tuple(draw.pick(1, size, size) for size in whole) for _ in range(2)]
        shapes[seed % 2] = shapes[seed % 2][draw.integer(0, len(whole)) :]
        constant, samples, inputs, feed = draw.pick(0, 1, None), draw.pick(1, 3), [], {}
        for at, shape in enumerate(shapes):
            if at == constant:
                inputs.append(b.constant(reals(rng, shape)))
                continue
            inputs.append(b.input(f"x{at}", "float32", shape))
            many = (samples, *shape[1:]) if len(shape) == len(whole) else shape
            feed[f"x{at}"] = reals(rng, many)
        assert_same_bits(b.build(b.op(op, *inputs)), feed)


@pytest.mark.parametrize("size", [3, 300_001])
@pytest.mark.parametrize("op", ["sqrt", "erf", "gelu", "pow"])
def test_functions_of_one_value(op, size):
    b = qlab.Builder()
    inputs = [b.input("x", "float32", (size,)), *([b.constant(np.float32(2))] * (op == "pow"))]
    assert_same_bits(b.build(b.op(op, *inputs)), {"x": reals(np.random.default_rng(0), size)})


def test_a_cast_rounds_large_sums_to_even():
    b, x = qlab.Builder(), np.int32([2**24 + 1, 2**24 + 3, -(2**31), 2**31 - 1] * 9)
    graph = b.build(b.op("cast", b.input("x", "int32", x.shape), to="float32"))
    assert_same_bits(graph, {"x": x})
    found = qlab.run(graph, x, backend="numba").outputs[0]
    assert found[:4].tolist() == [2**24, 2**24 + 4, -(2**31), 2**31]


@pytest.mark.parametrize(
    ("op", "other", "attrs", "reason"),
    [
        ("add", np.float32(1), {"activation": "relu"}, "has an activation"),
        ("add", np.ones((2, 1, 2, 1), np.float32), {}, "too many separate axes"),
        ("pow", np.float32(3), {}, "only compiled power"),
        ("gelu", None, {"approximate": True}, "by tanh"),
    ],
)
def test_it_says_why_it_declines(op, other, attrs, reason, declined):
    b = qlab.Builder()
    inputs = [b.input("x", "float32", (2, 2, 2, 2))] + (
        [] if other is None else [b.constant(other)]
    )
    assert reason in declined(b.build(b.op(op, *inputs, **attrs)))
