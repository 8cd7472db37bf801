import numpy as np

import qlab
from support.student import ops


def test_folding(lesson):
    lesson.says("What becomes of the ReLU?", "the two `dequantize` nodes outlive the first step")
    trace = qlab.transform(lesson["graph"], "fold-qdq")
    assert ops(trace.after(0)) == ["dequantize", "dequantize", "fully_connected"]
    assert [node.attrs["activation"] for node in trace.graph.nodes] == ["relu"]


def test_pushing(lesson):
    lesson.says("At the step below, the layer begins to multiply integers", "stops at the int32")
    step = lesson.run("stepper(trace, step=2)").settings["step"]
    assert "fully_connected" in ops(lesson["trace"].before(step))
    after = lesson["trace"].after(step)
    nodes = {node.op: node for node in after.nodes}
    assert after.tensors[nodes["matmul_integer"].outputs[0]].type_name == "int32"

    lesson.says("Where did the two scales go?")
    assert after.tensors[nodes["mul"].inputs[1]].data.item() == 0.5 * 0.25


def test_the_share_of_integers(lesson):
    lesson.says("each big jump in the green line is a convolution", "Most *nodes* stay in float")
    work, nodes = lesson.run("integer_share").axes[0].lines
    assert nodes.get_ydata()[-1] < 0.5
    steps = work.get_xdata()[1:][np.diff(work.get_ydata()) > 0.02]
    decisions = qlab.transform(lesson["graph"], "low-precision").decisions
    assert [decisions[step - 1].node.op[-6:] for step in steps] == ["conv2d"] * 6


def test_the_folded_model(lesson):
    lesson.says("`qlab.explain` too", "The ReLUs are missing because the quantizer saw that they")
    folded = qlab.transform(qlab.examples.load("digits-qdq"), "fold-qdq").graph
    story = qlab.explain(folded, qlab.examples.samples()[0][0], node="conv2d_17")
    assert story.accumulator == -2538  # the corner is black, so that is the bias
    for name in ("conv2d_17", "depthwise_conv2d_20", "add_26", "conv2d_33", "conv2d_34"):
        node = folded.node(name)
        assert node.attrs["activation"] == "none"
        assert folded.tensors[node.outputs[0]].quant.zero_point == -128
