"""`skip` and `overrides` by name, by op and by pattern."""

import pytest

import qlab

X = qlab.examples.samples()[0][:20]
DIGITS = qlab.examples.load("digits-float")
DEPTHWISE = {node.name for node in DIGITS.nodes if node.op == "depthwise_conv2d"}


def layers_where(graph, holds):
    layers = (n for n in graph.nodes if n.op in ("conv2d", "depthwise_conv2d", "fully_connected"))
    return {node.name for node in layers if holds(graph.tensors[node.inputs[1]])}


@pytest.mark.parametrize("selector", ["op:depthwise_conv2d", "depthwise*", "*wise_conv2d_*"])
def test_a_selector_reaches_all_its_nodes_and_no_other(selector):
    assert DEPTHWISE
    skipped = qlab.quantize(DIGITS, X, skip=[selector])
    assert layers_where(skipped, lambda weights: not weights.is_quantized) == DEPTHWISE
    narrow = qlab.quantize(DIGITS, X, overrides={selector: {"weight_bits": 4}})
    assert layers_where(narrow, lambda weights: weights.bits == 4) == DEPTHWISE


def test_a_later_override_wins():
    overrides = {"*": {"weight_bits": 4}, "conv2d_0": {"weight_bits": 8}}
    graph = qlab.quantize(DIGITS, X, overrides=overrides)
    assert layers_where(graph, lambda weights: weights.bits != 4) == {"conv2d_0"}


@pytest.mark.parametrize("selector", ["op:tanh", "op:conv", "head/*", "conv2d_99"])
def test_a_selector_that_matches_nothing_is_an_error(selector):
    for options in ({"skip": [selector]}, {"overrides": {selector: {"weight_bits": 4}}}):
        with pytest.raises(qlab.Error, match=selector.removeprefix("op:").replace("*", r"\*")):
            qlab.quantize(DIGITS, X, **options)


def test_an_override_that_is_idle_on_all_its_nodes_is_an_error():
    with pytest.raises(qlab.Error, match="would have no effect: that node has no weights"):
        qlab.quantize(DIGITS, X, overrides={"op:softmax": {"weight_bits": 4}})
