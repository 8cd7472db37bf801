import json
import re
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support import corpus, oracle

DIGITS = qlab.examples.load("digits-int8")
IMAGES = qlab.examples.samples().x[:3]
COMPUTED = [node.outputs[0] for node in DIGITS.nodes]
CLEAN = dict(qlab.run(DIGITS, IMAGES, keep=[*DIGITS.inputs, *COMPUTED]).tensors)


def faulty_device():
    """The tensors of a device whose conv2d_2 has one wrong weight."""
    weights = DIGITS.tensors[DIGITS.node("conv2d_2").inputs[1]]
    data = weights.data.copy()
    data[0, 0, 0, 0] ^= 64
    graph = replace(DIGITS, tensors={**DIGITS.tensors, weights.name: replace(weights, data=data)})
    return dict(qlab.run(graph, IMAGES, keep=list(CLEAN)).tensors)


def test_a_tie_that_goes_up_is_named():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 1, 1, 1), QuantParams(0.5))
    weights = b.constant(np.ones((1, 1, 1, 1), np.int8), quant=QuantParams(0.5))
    y = b.op("conv2d", x, weights, quant=QuantParams(1.0))
    found = qlab.diff(b.build(y), np.int8([[[[-6]]]]), against={y: [-1]})
    assert found.first.name == "conv2d_0"
    assert (found.explanation.accumulator, found.explanation.value, found.their_value) == (
        -6,
        -2,
        -1,
    )
    assert 'The rule "up" gives its values' in str(found)
    assert not {"double", "real", "float32"} & set(found.rules)


@pytest.mark.parametrize(("kernels", "rule"), [("optimized", "up"), ("micro", "double")])
def test_the_rule_of_a_real_runtime_is_found_from_its_dump(kernels, rule):
    name = "mlperf_ad_int8" if kernels == "micro" else "mlperf_resnet8_int8"
    graph, names = corpus.load(name), list(corpus.load(name).tensors)
    calls = corpus.varied_inputs(graph, 4)
    indexes = [names.index(node.outputs[0]) for node in graph.nodes]
    answers = oracle.tensors(corpus.path(name).read_bytes(), calls, indexes, kernels)
    dump = {index: np.concatenate([answer[index] for answer in answers]) for index in indexes}
    found = qlab.diff(graph, np.concatenate([call[0] for call in calls]), dump)
    assert next(iter(found.rules)) == rule


def test_own_error_is_told_from_inherited_error():
    found = qlab.diff(DIGITS, IMAGES, faulty_device())
    assert found.first.name == "conv2d_2"
    assert [row.cause for row in found.nodes[:5]] == [
        "same",
        "same",
        "own",
        "inherited",
        "inherited",
    ]
    assert sum(row.cause == "own" for row in found.nodes) == 1
    assert found.explanation.index[3] == 0  # the channel of the wrong weight
    assert "No known rounding rule" in str(found)
    assert json.loads(json.dumps(found.to_dict()))["first"] == "conv2d_2"

    shares = [np.mean(faulty_device()[name] != CLEAN[name]) for name in COMPUTED]
    total, own = qlab.plot.growth(found).axes[0].containers
    np.testing.assert_allclose([bar.get_width() for bar in total], shares)
    assert np.flatnonzero([bar.get_width() for bar in own]).tolist() == [2]


def test_equal_sides():
    for against in ("litert-reference", CLEAN):
        found = qlab.diff(DIGITS, IMAGES, against)
        assert found.first is None
        assert str(found).endswith("no difference in 13 tensors.")


def test_a_profile_differs_only_where_its_rule_does():
    found = qlab.diff(DIGITS, qlab.examples.samples().x, "tflite-micro")
    assert [row.node.op for row in found.nodes if row.cause == "own"] == ["fully_connected"]


def test_a_partial_dump_cannot_pin_the_op_down():
    found = qlab.diff(DIGITS, IMAGES, {name: faulty_device()[name] for name in COMPUTED[::3]})
    assert found.first.name == "add_3"
    assert "the cause may lie in an earlier op" in str(found)


def test_a_differing_input_is_nobodys_own_error():
    found = qlab.diff(DIGITS, IMAGES[::-1], CLEAN)
    assert "itself differs" in str(found)
    assert {row.cause for row in found.nodes} == {"inherited"}


@pytest.mark.parametrize("form", ["npz", "tensor.npy", "node.npy", "index.bin"])
def test_dumps_in_files(form, tmp_path):
    dump, (naming, _, suffix) = faulty_device(), form.partition(".")
    if form == "npz":
        np.savez(tmp_path / "dump.npz", **dump)
    (tmp_path / "notes.txt").write_text("from the device")
    for name, values in dump.items() if suffix else ():
        node, index = DIGITS.producer(name), list(DIGITS.tensors).index(name)
        stem = {"node": node and node.name, "index": f"{index:03}"}.get(naming)
        file = tmp_path / f"{stem or re.sub('[/;:]', '_', name)[:250]}.{suffix}"
        if len(name) <= 250 or stem:
            values.tofile(file) if suffix == "bin" else np.save(file, values)
    found = qlab.diff(DIGITS, against=tmp_path if suffix else tmp_path / "dump.npz")
    assert (found.first.name, found.samples) == ("conv2d_2", 3)


@pytest.mark.parametrize("name", [*corpus.STATEFUL_MODELS, "ssd_mobilenet_v1_uint8"])
def test_models_with_state_or_a_custom_op(name):
    graph = corpus.load(name)
    x = np.concatenate([call[0] for call in corpus.varied_inputs(graph, 1 if "ssd" in name else 3)])
    found = qlab.diff(graph, x, "litert-reference")
    assert {row.cause for row in found.nodes} == {"same"}


def test_an_unknown_rule_never_passes_for_exact():
    b = qlab.Builder()
    graph = b.build(b.op("mean", b.input("x", "int8", (1, 4), QuantParams(1.0)), b.constant([1])))
    assert "xnnpack is not known for mean" in str(qlab.diff(graph, np.zeros((1, 4)), "xnnpack"))


FIRST = COMPUTED[0]


@pytest.mark.parametrize(
    ("against", "message"),
    [
        ("xnpack", "Did you mean 'xnnpack'"),
        ({"nothing": [1]}, "no tensor 'nothing'"),
        ({}, "nothing to compare"),
        ([1, 2], "must be an arithmetic's name"),
        ({FIRST: CLEAN[FIRST][:2]}, "3 samples of the shape"),
        ({FIRST: CLEAN[FIRST][:1]}, "3 samples of the shape"),
        ({FIRST: np.moveaxis(CLEAN[FIRST], 3, 1)}, r"has the shape \(3, 12, 8, 8\)"),
        ({FIRST: CLEAN[FIRST].view(np.uint8)}, r"\.view\('int8'\)"),
        ({FIRST: CLEAN[FIRST] * 0.5}, "codes as integers"),
        ({FIRST: CLEAN[FIRST], "conv2d_0": CLEAN[FIRST]}, "twice"),
    ],
)
def test_slips(against, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.diff(DIGITS, IMAGES, against)
