"""Holding qlab to a real runtime."""

import os
import re
from importlib.util import find_spec

import numpy as np

import qlab
from support import oracle
from support.draws import Draw

# More trials find rarer ties: QLAB_TRIALS=2000 make test
TRIALS = int(os.environ.get("QLAB_TRIALS", "25"))
ARITHMETICS = {"reference": "litert-reference", "micro": "tflite-micro", "xnnpack": "xnnpack"}


def assert_same(found, expected, what=""):
    """Integers must be equal. Floats may differ by the error of summing in another order."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.kind in "fc":
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5 * size, err_msg=what)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=what)


def doubts(run):
    """Give a run's caveats, but for those on a runtime's float error and on what it fuses."""
    return [text for text in run.caveats.values() if not re.search("near tie|session fuses", text)]


def assert_identical(found, expected, what=""):
    np.testing.assert_array_equal(found, expected, err_msg=what, strict=True)


# On 8-bit codes, a compiled kernel must take every node with one of these ops.
COMPILED_OPS = (
    "conv2d depthwise_conv2d fully_connected add sub mul average_pool2d max_pool2d "
    "quantize dequantize relu relu6 relu_n1_to_1 relu_0_to_1"
)


def must_be_compiled(graph, node):
    if node.op not in COMPILED_OPS.split():
        return False
    x, *others = (graph.tensors[name] for name in node.present_inputs)
    if node.op in ("conv2d", "depthwise_conv2d", "fully_connected") and any(
        tensor.data is None for tensor in others
    ):
        return False
    ends = [x, graph.tensors[node.outputs[0]]]
    codes = [t for t in ends if t.type_name != "float32"] if "quantize" in node.op else ends
    return all(
        t.type_name in ("int8", "uint8") and t.quant and not t.quant.per_channel for t in codes
    )


def backends_for(graph):
    """Give "numpy", and "plain" and "numba" too if they could run any node in another way."""
    kernels = qlab.current_registry().kernels
    offered = [kernel for node in graph.nodes for kernel in kernels.get(node.op, ())]
    types = {tensor.type_name for tensor in graph.tensors.values()}
    differs = {
        "numpy": True,
        "plain": any(k.fast_path for k in offered) and types & {"int8", "uint8", "int16"},
        "numba": any(k.backend == "numba" for k in offered)
        and types & {"int8", "uint8"}
        and find_spec("numba"),
    }
    return [backend for backend, has_a_part in differs.items() if has_a_part]


def check_kernels(run, backend):
    """A back end that fell back to the other would pass every comparison."""
    for name, kernel in run.kernels.items():
        if backend == "plain":
            op = run.graph.node(name).op
            assert kernel in {
                k.name for k in qlab.current_registry().kernels[op] if not k.fast_path
            }
        elif backend == "numpy" or must_be_compiled(run.graph, run.graph.node(name)):
            assert kernel.split("/")[1] == backend, name


def run_on_both(graph, x):
    """Give NumPy's run, once the other back end has given the same outputs."""
    plain, *others = (qlab.run(graph, x, backend=name) for name in backends_for(graph))
    for other in others:
        for found, expected in zip(other.outputs, plain.outputs, strict=True):
            assert_identical(found, expected, "the back ends differ")
    return plain


def on_each_backend(graph, x, **options):
    """Give the run of each back end that has a part in the graph."""
    runs = {name: qlab.run(graph, x, backend=name, **options) for name in backends_for(graph)}
    for backend, run in runs.items():
        check_kernels(run, backend)
    return runs


def check_one_op(case, *, compare=assert_same, what=""):
    """Compare a one-op model with LiteRT's reference, and a batch with single runs."""
    (expected,) = oracle.outputs(case.file(), [case.feed])
    graph = case.graph()
    feed = dict(zip(graph.inputs, case.feed, strict=True))
    for backend in backends_for(graph):
        runner = qlab.prepare(graph, backend=backend)
        check_kernels(run := runner(feed), backend)
        assert not any("is not known" in caveat for caveat in run.caveats.values()), what
        for found, wanted in zip(run.outputs, expected, strict=True):
            compare(found, wanted, f"{what} on {backend}")
        _check_batch(runner, feed, run, f"{what} on {backend}")


def _check_batch(runner, feed, first_run, what):
    batched = {name for name, array in feed.items() if array.shape[:1] == (1,)}
    if not batched:
        return
    other = {name: np.flip(array) if name in batched else array for name, array in feed.items()}
    both = {n: np.concatenate([feed[n], other[n]]) if n in batched else feed[n] for n in feed}
    singles = [first_run.outputs, runner(other).outputs]
    runner.reset()
    for found, *parts in zip(runner(both).outputs, *singles, strict=True):
        assert_identical(found, np.concatenate([np.atleast_1d(p) for p in parts]), what)


def check_random_cases(make_case, *, trials=TRIALS, **how):
    """Run `make_case(draw)` with many seeds."""
    for seed in range(trials):
        check_one_op(make_case(Draw(seed)), what=f"seed {seed}", **how)


def outputs_in_litert(graph, x, folder):
    """Save the model, check qlab's run of the file against LiteRT's, and give the real outputs."""
    qlab.save(graph, path := folder / "model.tflite")
    saved = qlab.load(path)
    assert not any(tensor.quant_fault for tensor in saved.tensors.values())
    run = qlab.run(saved, x, keep=saved.inputs)
    calls = [[sample[np.newaxis]] for sample in run[saved.inputs[0]]]
    theirs = np.concatenate([each[0] for each in oracle.outputs(path.read_bytes(), calls)])
    assert_identical(run.outputs[0], theirs)
    return run.real(saved.outputs[0])


def decibels(found, exact):
    return 10 * np.log10(np.sum(exact**2) / np.sum((found - exact) ** 2))
