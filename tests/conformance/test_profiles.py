"""A profile either equals its runtime, or says that it may differ."""

import pytest

import qlab
from support import oracle
from support.agreement import ARITHMETICS, TRIALS, assert_same, on_each_backend
from support.cases import CASES
from support.draws import Draw

pytestmark = pytest.mark.large


def claims(name, arithmetic):
    graph = CASES[name](Draw(0)).graph()
    node, profile = graph.nodes[0], qlab.current_registry().arithmetics[arithmetic]
    quantized = any(tensor.is_quantized for tensor in graph.tensors.values())
    return quantized and any(key.split("/")[0] == node.op for key in profile.table)


@pytest.mark.parametrize(
    ("name", "kernels"),
    [(name, k) for k in ("micro", "xnnpack") for name in CASES if claims(name, ARITHMETICS[k])],
)
def test_exact_unless_it_says_otherwise(name, kernels):
    refusals = 0
    for seed in range(TRIALS):
        case = CASES[name](Draw(seed))
        graph = case.graph()
        feed = dict(zip(graph.inputs, case.feed, strict=True))
        runs = on_each_backend(graph, feed, arithmetic=ARITHMETICS[kernels])
        run = runs["numpy"]
        assert all(other.caveats == run.caveats for other in runs.values())
        if any("is not known" in caveat for caveat in run.caveats.values()):
            assert "May differ" in str(run)
            return
        try:
            (expected,) = oracle.outputs(case.with_shapes(run.outputs).file(), [case.feed], kernels)
        except oracle.RefusedError:
            assert kernels == "micro"  # which lacks many types and options
            refusals += 1
            if refusals == seed + 1 == 5:
                pytest.skip("TFLite Micro does not run this case")
            continue
        for backend, each in () if run.caveats else runs.items():
            assert_same(each.outputs[0], expected[0], f"seed {seed} on {backend}")
