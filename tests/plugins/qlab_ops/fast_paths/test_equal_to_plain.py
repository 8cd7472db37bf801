"""Each fast path gives the codes of its plain kernel. Other tests hold both to the runtimes."""

import numpy as np
import pytest

import qlab
from support import corpus
from support.agreement import assert_identical

MODELS = [
    "digits-int8",
    "mlperf_resnet8_int8",
    "mlperf_kws_int8",
    "arm_ds_cnn_int16x8",
    "mobilenet_v1_025_128_uint8",
    "shufflenet_v2_qoperator.onnx",
]


def kernels_used(result):
    registry = qlab.current_registry()
    by_name = {kernel.name: kernel for kernels in registry.kernels.values() for kernel in kernels}
    return [by_name[name] for name in result.kernels.values()]


@pytest.mark.parametrize("name", MODELS)
def test_every_tensor_of_a_real_model(name):
    graph = corpus.load(name)
    (x,) = corpus.varied_inputs(graph, 1)[0]
    plain, fast = (qlab.run(graph, x, backend=each, keep="all") for each in ("plain", "numpy"))
    assert not any(kernel.fast_path for kernel in kernels_used(plain))
    assert any(kernel.fast_path for kernel in kernels_used(fast))
    for tensor in plain:
        assert_identical(fast[tensor], plain[tensor], tensor)


@pytest.mark.parametrize("op", ["add", "sub", "squared_difference", "relu6", "quantize"])
def test_a_table_on_every_pair_of_codes(op):
    b, codes = qlab.Builder(), np.indices((256, 256)).astype(np.int8)
    names = ["a", "b"][: len(qlab.current_registry().ops[op].inputs)]
    inputs = [b.input(n, "int8", (256, 256), qlab.QuantParams(0.03 * ord(n) % 1, 7)) for n in names]
    graph, x = (
        b.build(b.op(op, *inputs, quant=qlab.QuantParams(0.7, -3))),
        dict(zip(names, codes, strict=False)),
    )
    plain, fast = (qlab.run(graph, x, backend=each) for each in ("plain", "numpy"))
    assert kernels_used(fast)[0].fast_path
    assert_identical(fast.outputs[0], plain.outputs[0])


def test_explain_follows_the_plain_kernel():
    b, x = qlab.Builder(), np.int8([-3])
    graph = b.build(b.op("relu", b.input("x", "int8", (1,), qlab.QuantParams(0.5))))
    with qlab.register(qlab.Kernel("relu", lambda site, x: qlab.Plan(np.abs), fast_path=True)):
        assert qlab.run(graph, x).outputs[0].tolist() == [3]
        assert qlab.run(graph, x, backend="plain").outputs[0].tolist() == [0]
        assert "accumulator" in str(qlab.explain(graph, x))
