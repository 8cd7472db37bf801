import json
from dataclasses import replace

import pytest

import qlab
from qlab import Check, Decision, Patch


def relus(count):
    b = qlab.Builder()
    x = b.input("x", "float32", (1,))
    for _ in range(count):
        x = b.op("relu", x)
    return b.build(x)


@qlab.rule("merge-relus", guarantee="bit-exact", ops=["relu"])
def merge_relus(graph, node):
    above = graph.producer(node.inputs[0])
    if above is None or above.op != "relu":
        return None
    b = qlab.PatchBuilder(graph)
    return Decision(node, "merge", [], b.replace(node, b.op("relu", above.inputs[0])))


def turning(old, new):
    @qlab.rule(f"{old}-to-{new}", guarantee="lossy", ops=[old])
    def turn(graph, node):
        return Decision(node, "turn it", [], Patch(nodes=[replace(node, op=new)]))

    return turn


def ops(graph):
    return [node.op for node in graph.nodes]


def test_a_rule_runs_to_a_fixed_point_and_each_step_can_be_replayed():
    graph = relus(4)
    trace = qlab.transform(graph, merge_relus)
    assert [len(trace.after(step).nodes) for step in range(3)] == [3, 2, 1]
    assert trace.before(0) == graph == relus(4)
    assert trace.after(-1) == trace.graph
    assert set(trace.graph.tensors) == {"x", *graph.outputs}


def test_a_long_chain_needs_no_recursion():
    assert len(qlab.transform(relus(3000), merge_relus).graph.nodes) == 1


def test_passes_side_by_side_run_together_and_stages_one_after_another():
    there, back = turning("relu", "relu6"), turning("relu6", "relu")
    with pytest.raises(qlab.Error, match="relu-to-relu6 and relu6-to-relu did not settle"):
        qlab.transform(relus(1), there, back)
    pipeline = qlab.Pipeline("trip", "", {"out": (there.name,), "home": (back.name,)})
    with qlab.register([there, back, pipeline]):
        trace = qlab.transform(relus(1), "trip")
    assert (ops(trace.after(0)), ops(trace.graph)) == (["relu6"], ["relu"])


def test_a_failed_check_drops_the_patch():
    @qlab.rule("hopeful", guarantee="lossy")
    def hopeful(graph, node):
        checks = [Check("the gap", 0.5, "<", 1), Check("the count", 3, "<=", 2)]
        return Decision(node, "remove it", checks, Patch(remove=[node.name]))

    trace = qlab.transform(relus(1), hopeful)
    assert str(trace) == (
        "hopeful: 0 applied, 1 declined\n"
        "  relu_0: remove it? No, because the count is 3 but must be at most 2."
    )
    assert trace.graph == relus(1)
    checks = json.loads(json.dumps(trace.to_dict()))["decisions"][0]["checks"]
    assert [check["passed"] for check in checks] == [True, False]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda node: Decision(node, "", [], Patch(remove=[node.name])), "faulty made an invalid"),
        (lambda node: True, "faulty must give a Decision or None"),
        (lambda node: 1 / 0, "faulty raised ZeroDivisionError"),
    ],
)
def test_a_faulty_rule_is_named(answer, message):
    faulty = qlab.Pass("faulty", lambda graph, node: answer(node), "lossy")
    with pytest.raises(qlab.Error, match=message):
        qlab.transform(relus(2), faulty)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("remove-trivial-activations", {}, "Did you mean 'remove-trivial-activation'"),
        ("remove-trivial-activation", {"tests": "real"}, "Did you mean 'test'"),
        ("remove-trivial-activation", {"test": "float"}, "Choose from 'integer' or 'real'"),
        ("propagate-data-types", {"test": "real"}, "These passes take none"),
    ],
)
def test_slips(name, options, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.transform(relus(1), name, **options)
