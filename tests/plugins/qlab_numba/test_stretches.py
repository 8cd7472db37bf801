"""Nodes that run in one call, against the same nodes in NumPy, one at a time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab_numba import stretches
from support import corpus
from support.agreement import TRIALS, assert_identical
from support.draws import Draw


@pytest.fixture
def calls(monkeypatch):
    """The number of nodes in each call of compiled code."""
    counts, run = [], stretches._run

    def counted(script, stacks):
        counts.append(len(script.routines))
        return run(script, stacks)

    monkeypatch.setattr(stretches, "_run", counted)
    return counts


def with_samples(name, count):
    graph = corpus.load(name)
    return graph, np.concatenate([call[0] for call in corpus.varied_inputs(graph, count)])


@pytest.mark.parametrize(
    ("name", "lengths"),
    [("mlperf_kws_int8", [13]), ("digits-int8", [8, 4])],  # the concat of the digits is in NumPy
)
def test_compiled_neighbours_share_a_call(name, lengths, calls):
    graph, x = with_samples(name, 3)
    runner, plain = qlab.prepare(graph, backend="numba"), qlab.run(graph, x, backend="numpy")
    results = [runner(sample[np.newaxis]) for sample in x]  # none may overwrite an earlier one
    assert calls == lengths * 3
    assert_identical(np.concatenate([each.outputs[0] for each in results]), plain.outputs[0])
    assert not results[0].outputs[0].flags.writeable
    assert list(results[0].kernels) == [node.name for node in graph.nodes]


def random_network(draw):
    """Branches that meet again, in one layout, with some nodes that are not compiled."""
    b, layout, channels = qlab.Builder(), draw.pick("NHWC", "NCHW"), draw.pick(3, 8, 20)
    shape = (1, 5, 6, channels) if layout == "NHWC" else (1, channels, 5, 6)
    x = b.input("x", "int8", shape, QuantParams(0.1, 3))
    tensors = [x, b.constant(draw.values("int8", shape), quant=QuantParams(0.1))]
    for _ in range(draw.integer(2, 12)):
        first, second, quant = draw.pick(*tensors), draw.pick(*tensors), QuantParams(0.15, -4)
        op = draw.pick("conv2d", "conv2d", "add", "sub", "relu", "max_pool2d", "reshape", "maximum")
        if op == "conv2d":
            size = (channels, 3, 3, channels) if layout == "NHWC" else (channels, channels, 3, 3)
            weights = b.constant(draw.values("int8", size), quant=QuantParams(0.002))
            tensors.append(b.op(op, first, weights, quant=quant, padding="same", layout=layout))
        elif op == "max_pool2d":
            window = {"window": (2, 2), "stride": (1, 1), "padding": "same"}
            tensors.append(b.op(op, first, layout=layout, **window))
        elif op == "reshape":
            flat = b.op(op, first, b.constant(np.int32([1, -1])))
            tensors.append(b.op(op, flat, b.constant(np.int32(shape))))
        elif op == "relu":
            tensors.append(b.op(op, first, quant=quant))
        elif op == "maximum":
            tensors.append(b.op(op, first, first))
        else:
            tensors.append(b.op(op, first, second, quant=quant))
    outputs = dict.fromkeys([b.op("add", x, tensors[-1], quant=quant), draw.pick(*tensors[2:])])
    return b.build(list(outputs)), shape


def test_random_networks_with_any_tensors_kept(calls):
    for seed in range(2 * TRIALS):
        draw = Draw(seed)
        graph, shape = random_network(draw)
        keep = [node.outputs[0] for node in graph.nodes if draw.integer(0, 5) == 0]
        runners = [qlab.prepare(graph, backend=name, keep=keep) for name in ("numba", "numpy")]
        for count in (1, 2, draw.pick(1, 7, 500)):
            x = draw.values("int8", (count, *shape[1:]))[..., ::-1]
            found, expected = (runner(x) for runner in runners)
            assert list(found) == list(expected)
            for name in expected:
                assert_identical(found[name], expected[name], f"{name} of seed {seed}")
    assert max(calls) > 5


def test_threads_can_share_a_runner():
    graph, x = with_samples("digits-int8", 200)
    runner = qlab.prepare(graph, backend="numba")
    with ThreadPoolExecutor(4) as pool:
        found = [result.outputs[0] for result in pool.map(runner, np.split(x, len(x)))]
    assert_identical(np.concatenate(found), qlab.run(graph, x, backend="numpy").outputs[0])


def quantize_then_relu(shape):
    b = qlab.Builder()
    codes = b.op("quantize", b.input("x", "float32", shape), quant=QuantParams(0.5), dtype="int8")
    return qlab.prepare(b.build(b.op("relu", codes)), backend="numba")


def test_a_size_that_is_open_may_change_between_calls(calls):
    runner = quantize_then_relu((1, None))
    for size in (3, 3, 40, 40, 3):
        x = np.arange(size, dtype=np.float32)[np.newaxis] - 1
        assert runner(x).outputs[0].tolist() == [[0, *range(0, 2 * size - 2, 2)]]
    assert calls.count(2) == 2


def test_a_nan_is_an_error_that_names_its_node():
    with pytest.raises(qlab.Error, match=r"quantize_0.*NaN"):
        quantize_then_relu((1, 2))(np.float32([[1, np.nan]]))


def test_one_sample_is_checked_as_a_batch_is():
    b = qlab.Builder()
    graph = b.build(b.op("relu", b.input("x", "int8", (1, 2, 3), QuantParams(0.5))))
    runner, x = qlab.prepare(graph, backend="numba"), np.ones((1, 2, 3), np.int8)
    assert_identical(runner(x).outputs[0], x)
    with pytest.raises(qlab.Error, match="could mean two things"):
        runner(x.view(np.uint8))
    with pytest.raises(qlab.Error, match="takes the shape"):
        runner(x.reshape(1, 3, 2))
