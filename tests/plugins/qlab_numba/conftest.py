import numpy as np
import pytest

import qlab
from qlab.runtime import Planner
from support.agreement import assert_identical


@pytest.fixture(autouse=True)
def _needs_numba():
    pytest.importorskip("numba")


def _choice(graph, arithmetic=None):
    return Planner(graph, arithmetic, "numba").choose_as_declared(graph.nodes[-1])


def _check(graph, feed, arithmetic=None):
    node, choice = graph.nodes[0], _choice(graph, arithmetic)
    assert choice.kernel.backend == "numba", choice.declined
    plain = qlab.plan(graph, 0, arithmetic=arithmetic)
    arrays = [feed.get(name, graph.tensors[name].data) if name else None for name in node.inputs]
    expected = plain.run(*arrays)
    assert_identical(choice.plan.run(*arrays), expected)
    assert (choice.plan.clamp, choice.caveat) == (plain.clamp, plain.caveat)
    if plain.unclamped is None:
        return
    values = np.asarray(plain.unclamped(qlab.Watch(), *arrays), np.int64)
    for first, size in ((plain.clamp.type_low - 1024, 2304), (3, 5)):
        counts = np.ones(size, np.int64)
        assert_identical(choice.plan.tallied(counts, first, *arrays), expected)
        places = np.clip(values, first, first + size - 1).ravel() - first
        assert_identical(counts, 1 + np.bincount(places, minlength=size))


@pytest.fixture
def check():
    """Hold the compiled plan of a one-node graph to the NumPy plan: its output and its tally."""
    return _check


@pytest.fixture
def declined():
    """Give the reasons why no compiled kernel takes the last node of a graph."""

    def reasons(graph, arithmetic=None):
        choice = _choice(graph, arithmetic)
        assert choice.kernel.backend == "numpy"
        return "; ".join(why for kernel, why in choice.declined.items() if "/numba/" in kernel)

    return reasons
