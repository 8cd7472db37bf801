"""A plugin's kernels that share one call."""

import numpy as np
import pytest

import qlab


@pytest.fixture
def joined():
    """Register `double`, whose stretches take no negative input. Give the calls that they get."""
    calls = []

    def join(parts, inputs, outputs):
        def run(*stacks):
            values = dict(zip(inputs, stacks, strict=True))
            if any(stack.min() < 0 for stack in stacks):
                return None
            for source, target in parts:
                values[target] = 2 * values[source]
            calls.append((len(parts), len(outputs)))
            return [values[name] for name in outputs]

        return run

    @qlab.op("double")
    def double(site, x):
        run = qlab.Joinable(lambda x: 2 * x, join, (x.name,), (x.name, site.output.name))
        return qlab.Plan(run, batch_inputs=(0,))

    with qlab.register(double):
        yield calls


def chain(*ops):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 2))
    for op in ops:
        x = b.op(op, x)
    return b.build(x)


@pytest.mark.parametrize("samples", [1, 3])
def test_a_stretch_ends_at_another_kernel_and_gives_only_what_is_needed(samples, joined):
    graph, x = chain("double", "double", "double", "relu", "double"), np.ones((samples, 2), "f")
    assert qlab.run(graph, x).outputs[0].tolist() == [[16, 16]] * samples
    assert joined == [(3, 1), (1, 1)]
    assert qlab.run(graph, x, keep="double_1")["double_1"].tolist() == [[4, 4]] * samples
    assert joined[2] == (3, 2)


def test_the_nodes_run_alone_if_their_stretch_gives_nothing(joined):
    assert qlab.run(chain("double", "double"), np.float32([[-1, 1]])).outputs[0].tolist() == [
        [-4, 4]
    ]
    assert joined == []


def test_an_input_that_is_kept_is_a_copy(joined):
    x = np.ones((1, 2), np.float32)
    result = qlab.run(chain("double"), x, keep="all")
    x[...] = 5
    assert [result[name].tolist() for name in result] == [[[1, 1]], [[2, 2]]]


def test_a_profile_still_sees_every_tensor(joined):
    graph = chain("double", "double")
    profile = qlab.profile(graph, np.float32([[1, 3]]))
    assert [profile[node.outputs[0]].highest for node in graph.nodes] == [6, 12]
