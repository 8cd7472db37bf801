"""What plugins tell each other is typed, and what a plugin for qlab 0.1 passes still works."""

from dataclasses import replace

import numpy as np

import qlab

X = np.int8([-3, 5])


def relu():
    b = qlab.Builder()
    return b.build(b.op("relu", b.input("x", "int8", (2,), qlab.QuantParams(0.5))))


def with_method(method):
    reference = qlab.current_registry().arithmetics["litert-reference"]
    return reference.changed("mine", {"relu": qlab.Rounding(method=method)})


def test_the_text_of_a_method_becomes_the_method():
    assert qlab.Rounding(method="via float").method is qlab.Method.VIA_FLOAT


def test_a_method_that_no_kernel_has_is_not_ignored_in_silence():
    result = qlab.run(relu(), X, arithmetic=with_method("via-float"))
    assert "no kernel for relu has the method 'via-float'" in result.caveats["relu_0"]


def test_a_plugins_kernel_is_offered_only_its_own_method():
    kernel = qlab.Kernel("relu", lambda site, x: qlab.Plan(np.abs), methods=("mirror",))
    with qlab.register(kernel):
        assert qlab.run(relu(), X).outputs[0].tolist() == [0, 5]
        result = qlab.run(relu(), X, arithmetic=with_method("mirror"))
    assert (result.outputs[0].tolist(), dict(result.caveats)) == ([3, 5], {})


def test_a_kernel_may_still_look_at_the_method_itself():
    def prepare(site, x):
        if site.rounding.method != "mirror":
            raise qlab.Declined("not mine")
        return qlab.Plan(np.abs)

    with qlab.register(qlab.Kernel("relu", prepare)):
        result = qlab.run(relu(), X, arithmetic=with_method("mirror"))
    assert (result.outputs[0].tolist(), dict(result.caveats)) == ([3, 5], {})


def test_notes_in_origin_reach_their_fields():
    graph = relu()
    node = replace(graph.nodes[0], origin={"caveat": "it is a guess", "qlinear": True})
    assert node.stored_on_codes
    assert qlab.run(replace(graph, nodes=(node,)), X).caveats["relu_0"] == "it is a guess"
    assert qlab.Tensor("n", origin={"for one sample": np.int32([1])}).known_values.tolist() == [1]
