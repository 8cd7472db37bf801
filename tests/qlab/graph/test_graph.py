import json
import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

import qlab
from qlab import Graph, Node, Tensor

TENSORS = {name: Tensor(name) for name in "xyz"}


def relu(name, source, target):
    return Node(name, "relu", (source,), (target,))


def test_nodes_keep_their_order_but_run_in_one_that_works():
    graph = Graph([relu("b", "y", "z"), relu("a", "x", "y")], TENSORS, ["x"], ["z"])
    assert [node.name for node in graph.nodes] == ["b", "a"]
    assert [node.name for node in graph.order] == ["a", "b"]
    assert graph.node(1) is graph.node("a") is graph.producer("y")
    assert graph.readers("y") == (graph.node("b"),)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([relu("a", "x", "y"), relu("a", "y", "z")], "2 nodes are named 'a'"),
        ([relu("a", "x", "z"), relu("b", "x", "z")], "gets its value from 2 places"),
        ([relu("a", "y", "z")], "reads 'y', which is no input"),
        ([relu("a", "z", "y"), relu("b", "y", "z")], "cycle"),
        ([relu("a", "x", "w")], "no tensor 'w'"),
    ],
)
def test_bad_wiring(nodes, message):
    with pytest.raises(qlab.Error, match=message):
        Graph(nodes, TENSORS, ["x"], ["z"])


def test_a_wrong_reference_to_a_node():
    graph = qlab.examples.load("digits-int8")
    with pytest.raises(qlab.Error, match="Did you mean 'conv2d_0'"):
        graph.node("conv2D_0")
    with pytest.raises(qlab.Error, match="the last is 12"):
        graph.node(13)


def test_nothing_can_be_changed():
    graph = pickle.loads(pickle.dumps(qlab.examples.load("digits-int8")))
    assert graph == qlab.examples.load("digits-int8")
    with pytest.raises(FrozenInstanceError):
        graph.nodes = ()
    with pytest.raises(TypeError):
        graph.nodes[0].attrs["activation"] = "none"
    with pytest.raises(ValueError, match="read-only"):
        graph.tensors[graph.nodes[0].inputs[1]].data[0] = 0


def test_a_constant_does_not_follow_the_array_it_was_made_from():
    values = np.zeros(2)
    tensor = Tensor("c", data=values)
    values[0] = 1
    assert tensor.data.tolist() == [0, 0]
    assert tensor != replace(tensor, data=values)


def test_text_and_dict_forms():
    graph = qlab.examples.load("digits-float")
    assert repr(graph) == "<Graph digits-float: 13 nodes, float32[1,8,8,1] -> float32[1,10]>"
    assert json.loads(json.dumps(graph.to_dict()))["nodes"][0]["attrs"]["stride"] == [1, 1]
