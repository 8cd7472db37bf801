import numpy as np
import pytest

import qlab
from support import corpus
from support.agreement import assert_identical


def test_neither_the_batch_size_nor_the_threads_change_a_code():
    graph = corpus.load("digits-int8")
    x = np.concatenate([call[0] for call in corpus.varied_inputs(graph, 50)] * 60)
    expected = qlab.run(graph, x[:50], backend="numpy", keep="all")
    for count, threads in ((1, 1), (7, 1), (len(x), 1), (len(x), 3)):
        run = qlab.run(graph, x[:count], backend="numba", threads=threads, keep="all")
        for node in graph.nodes:
            name = node.outputs[0]
            assert_identical(run[name], np.concatenate([expected[name]] * 60)[:count], name)


@pytest.mark.parametrize("name", ["digits-int8", "mlperf_resnet8_int8"])
def test_a_profile_is_the_same_on_both_back_ends(name):
    graph = corpus.load(name)
    x = np.concatenate([call[0] for call in corpus.varied_inputs(graph, 5)])
    plain, compiled = (qlab.profile(graph, x, backend=name) for name in ("numpy", "numba"))
    assert compiled.to_dict() == plain.to_dict()


@pytest.mark.parametrize("name", ["mlperf_resnet8_quant.onnx", "shufflenet_v2_qoperator.onnx"])
def test_onnx_models_give_the_same_tensors_on_both_back_ends(name):
    graph = qlab.transform(corpus.load(name), "fold-qdq").graph
    feed = corpus.feed(graph, corpus.varied_inputs(graph, 1)[0])
    plain, compiled = (qlab.run(graph, feed, backend=b, keep="all") for b in ("numpy", "numba"))
    assert any(kernel.startswith("conv2d/numba") for kernel in compiled.kernels.values())
    for tensor in plain:
        assert_identical(compiled[tensor], plain[tensor], tensor)
