"""What follows from the inputs' shapes alone is computed once for each new shape."""

import numpy as np
import pytest

import qlab


@pytest.fixture
def runs():
    """Register `noted`, which passes its input on. Give the inputs that it has run on."""
    seen = []

    @qlab.op("noted")
    def noted(site, x):
        return qlab.Plan(lambda x: seen.append(x.tolist()) or x)

    with qlab.register(noted):
        yield seen


def test_it_runs_again_only_when_a_shape_changes(runs):
    b = qlab.Builder()
    x, other = b.input("x", "float32", (1, 2)), b.input("other", "float32", (None,))
    length = b.op("cast", b.op("noted", b.op("shape", other)), to="float32")
    runner = qlab.prepare(b.build([b.op("mul", x, length), length]))
    runs.clear()  # preparing has tried some sizes, to learn the shapes
    for size, samples in ((3, 1), (3, 2), (5, 2), (5, 1), (3, 1)):
        feed = {"x": np.full((samples, 2), 10, np.float32), "other": np.zeros(size, np.float32)}
        assert [y.tolist() for y in runner(feed).outputs] == [[[10 * size] * 2] * samples, [size]]
    assert runs == [[3], [5], [3]]


def test_each_sample_keeps_its_own_copy(runs):
    b = qlab.Builder()
    runner = qlab.prepare(b.build(b.op("noted", b.op("shape", b.input("x", "int8", (1, None))))))
    for samples in (3, 1, 2):
        assert runner(np.zeros((samples, 7), np.int8)).outputs[0].tolist() == [1, 7] * samples


def test_a_shape_that_the_data_sets_is_found_anew():
    b = qlab.Builder()
    reshaped = b.op("reshape", b.input("x", "float32", (6,)), b.input("to", "int32", (2,)))
    runner = qlab.prepare(b.build(b.op("shape", reshaped)))
    for shape in ([2, 3], [3, 2]):
        feed = {"x": np.zeros(6, np.float32), "to": np.int32(shape)}
        assert runner(feed).outputs[0].tolist() == shape


def test_so_is_one_that_shows_only_as_a_node_runs():
    b = qlab.Builder()
    runner = qlab.prepare(b.build(b.op("shape", b.op("nonzero", b.input("x", "int32", (3,))))))
    found = [runner(np.int32(x)).outputs[0].tolist() for x in ([1, 0, 0], [1, 1, 0])]
    assert found == [[1, 1], [1, 2]]
