"""No small change to a solution fools its checker. `pytest -m large -rP` prints the counts."""

import copy
import warnings

import numpy as np
import pytest

import qlab
from qlab import exercises
from support.lessons import EXERCISES, names_in_lesson
from support.mutants import define, mutants_of
from support.task_inputs import DRAW_INPUT


def effect_of_rule(rule, graph, x):
    trace = qlab.transform(graph, rule)
    nodes = [(node.op, node.attrs.get("activation")) for node in trace.graph.nodes]
    outputs = x is not None and qlab.run(trace.graph, x).outputs[0] + 0.0
    return repr((bool(trace.decisions), nodes, np.asarray(outputs).tolist()))


def behaviour(answer, arguments):
    try:
        if isinstance(answer, qlab.Pass):
            return effect_of_rule(answer, *arguments)
        copies = [
            each if isinstance(each, qlab.Node) else copy.deepcopy(each) for each in arguments
        ]
        return answer(*copies)
    except Exception as problem:
        return f"raises {type(problem).__name__}"


def alike(found, right, error=1e-12):
    try:
        found, right = np.asarray(found), np.asarray(right)
    except ValueError:  # parts of different shapes
        are_tuples = isinstance(found, tuple) and isinstance(right, tuple)
        return (
            are_tuples
            and len(found) == len(right)
            and all(map(alike, found, right, [error] * len(right)))
        )
    if found.shape != right.shape:
        return False
    if found.dtype.kind in "biuf" and right.dtype.kind in "biuf":
        is_near = np.abs(found * 1.0 - right) <= error * np.abs(right * 1.0)
        return bool(np.all(is_near | (np.isnan(found) & np.isnan(right))))
    return found.tolist() == right.tolist()


def hinted_slip(name, result):
    """Give the slip that a hint names. Leave out those of rules, which take other inputs."""
    hint = result.message.partition("likely:   ")[2]
    is_rule = name in ("remove_idle_relu6", "relu_first", "best_types")
    return exercises._EXERCISES[name].slips[hint] if hint and not is_rule else None


@pytest.mark.large
@pytest.mark.parametrize("name", EXERCISES)
def test_a_mutant_passes_only_if_it_behaves_like_the_solution(name):
    source, rng = EXERCISES[name][1], np.random.default_rng(15)
    with qlab.Registry().activate(), warnings.catch_warnings(action="ignore"):
        names = names_in_lesson(name)
        solution = define(source, name, names)
        count = 1000 if isinstance(solution, qlab.Pass) else 5000
        inputs = [DRAW_INPUT[name](rng) for _ in range(count)]
        right = [behaviour(solution, each) for each in inputs]
        assert not any(isinstance(each, str) and each.startswith("raises") for each in right)

        mutants, equivalent, passed, misnamed = mutants_of(source), set(), set(), []
        for text in mutants:
            mutant = define(text, name, names)
            if all(map(alike, (behaviour(mutant, each) for each in inputs), right)):
                equivalent.add(text)
            if result := exercises.check(name, mutant):
                passed.add(text)
            elif slip := hinted_slip(name, result):
                pairs = ((behaviour(mutant, each), behaviour(slip, each)) for each in inputs[:500])
                if not all(alike(*pair, error=1e-7) for pair in pairs):
                    misnamed.append(f"{text}\n{result.message.splitlines()[-1]}")

    survivors = passed - equivalent
    print(f"{len(mutants)} mutants, {len(equivalent)} equivalent, {len(survivors)} survivors")
    assert len(mutants) > len(equivalent)
    assert not survivors, "\n\n".join(survivors)
    assert passed == equivalent, "\n\n".join(equivalent - passed)
    assert not misnamed, "\n\n".join(misnamed)


def test_mutants_swap_operators_drop_operands_and_change_constants():
    bodies = {
        text.split("return ")[-1] for text in mutants_of("def f(s, z): return (127 - z) * s <= 6")
    }
    assert bodies >= {
        "(127 + z) * s <= 6",
        "(127 - z) * s < 6",
        "127 * s <= 6",
        "(127 - z) * s <= 12",
        "(127 - z) * z <= 6",
    }
    assert "(127 - z) * s <= 6" not in bodies
