import numpy as np

import qlab
from support import oracle


def test_the_integers_are_those_of_litert(lesson):
    lesson.says("computes the same integers as LiteRT's reference kernels")
    graph, images = lesson["graph"], qlab.examples.samples()[0][:5]
    result = qlab.run(graph, images, keep=graph.inputs)
    calls = [[codes[np.newaxis]] for codes in result[graph.inputs[0]]]
    theirs = oracle.outputs(qlab.examples.path("digits-int8").read_bytes(), calls)
    assert np.array_equal(result.outputs[0], np.concatenate([each[0] for each in theirs]))


def test_three_activations_go_from_a_copy(lesson):
    lesson.says("three of these activations never change a value", "`graph` itself is untouched")
    trace = lesson.run("trace = qlab.transform")
    assert len(trace.applied) == 3
    assert lesson["graph"] == qlab.examples.load("digits-int8") != trace.graph


def test_blocks_keep_an_outlier_from_the_other_weights(lesson):
    lesson.says("see which of them keep it from harming the other weights")
    weights = qlab.examples.load("digits-float")
    matrix = weights.tensors[weights.node("fully_connected_11").inputs[1]].data.copy()
    matrix[0, 0] = 20
    lost = {
        name: np.mean(qlab.encode(matrix, name).decode() == 0)
        for name in ("int4_tensor", "q4_0", "mxfp4")
    }
    assert lost["int4_tensor"] > 0.9
    assert max(lost["q4_0"], lost["mxfp4"]) < 0.25
