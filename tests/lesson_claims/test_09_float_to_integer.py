import numpy as np
import pytest

import qlab
from support import oracle
from support.student import ops
from support.tflite_files import saved


def test_the_steps_of_the_puzzle(lesson):
    trace = lesson["trace"]
    passes = [decision.pass_name for decision in trace.decisions]
    lesson.says("One node, and not even a ReLU")
    assert [node.attrs["activation"] for node in trace.graph.nodes] == ["none"]

    lesson.says("Where do the 3 and the 1 go?")
    folded = trace.after(1)
    assert ops(folded) == ["fully_connected", "relu"]
    constants = [folded.tensors[name].data.tolist() for name in folded.nodes[0].inputs[1:]]
    assert constants == [[[6, -3]], [1]]

    lesson.says("At which step do the weights become codes? At which does the layer begin")
    assert passes.index("quantize-weights") + 1 == passes.index("quantize-nodes")

    lesson.says("The ReLU is moved once and removed once. Why can it not be removed at the start?")
    assert passes.count("fuse-activations") == passes.count("remove-trivial-activation") == 1
    fused = trace.after(passes.index("fuse-activations"))
    assert not qlab.transform(fused, "remove-trivial-activation").applied


def test_dim_data_clips_the_input(lesson):
    lesson.says("The input was clipped to 0.25 on its way in")
    lesson.run("dim = ")
    seen = qlab.run(lesson["dim"], [[1.0, 0.0]], keep="all").real(lesson["dim"].inputs[0])
    assert seen.ravel() == pytest.approx([0.25, 0])


def test_quantize_runs_the_pipeline(lesson):
    lesson.says("`qlab.quantize` runs this pipeline", "It leaves fused activations in place")
    digits, data = qlab.examples.load("digits-float"), qlab.examples.samples()[0][:5]
    integer, by_pipeline = (
        qlab.quantize(digits, data),
        qlab.transform(digits, "to-integer", data=data),
    )
    assert [node.attrs for node in integer.nodes] == [node.attrs for node in digits.nodes]
    result = qlab.run(integer, data[:1], keep=integer.inputs)
    assert np.array_equal(result.outputs, qlab.run(by_pipeline.graph, data[:1]).outputs)

    lesson.says("writes a file that LiteRT runs")
    (theirs,) = oracle.outputs(saved(integer), [[result[integer.inputs[0]]]])
    assert np.array_equal(result.outputs, theirs)
