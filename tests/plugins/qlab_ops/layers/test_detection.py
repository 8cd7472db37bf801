"""The SSD's last op against LiteRT."""

from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers
from PIL import Image

import qlab
from support import corpus, oracle
from support.agreement import TRIALS
from support.tflite_files import OneOp, fed, load_bytes, pack, result, saved, stored, unpack

OP = "TFLite_Detection_PostProcess"


def random_case(seed, dtype, regular, **changed):
    """Give a file of the one op, its inputs and its options. Boxes overlap, and codes tie."""
    rng = np.random.default_rng(seed)
    count, classes, per_box = (int(rng.integers(1, most)) for most in (60, 7, 4))
    columns = classes + rng.integers(2)
    options = {
        "num_classes": classes,
        "max_detections": int(rng.integers(1, 15)),
        "max_classes_per_detection": per_box,
        "detections_per_class": int(rng.integers(1, 8)),
        "use_regular_nms": regular,
        "nms_score_threshold": float(rng.choice([0, 0.25, 0.5, 0.9])),
        "nms_iou_threshold": float(rng.choice([0.05, 0.3, 0.6, 1])),
        **{f"{axis}_scale": float(rng.uniform(4, 12)) for axis in "yxhw"},
    } | changed
    if dtype == "uint8":
        scores = rng.integers(0, 16, (1, count, columns)) * 16
        if per_box > 1 and not regular:  # LiteRT's order of a box's equal scores is not defined
            scores = np.argsort(rng.random(scores.shape)) * 32 + scores[..., :1] // 16
        inputs = [
            fed(rng.integers(0, 256, (1, count, 4), np.uint8), 0.031, 140),
            fed(scores.astype(np.uint8), 1 / 256, 0),
            stored(rng.integers(0, 100, (count, 4), np.uint8), 0.0065, 0),
        ]
    else:
        inputs = [
            fed(rng.normal(0, 2, (1, count, rng.choice([4, 6]))).astype(np.float32)),
            fed(rng.random((1, count, columns), np.float32)),
            stored(rng.random((count, 4), np.float32)),
        ]
    case = OneOp(OP, inputs, [result("float32") for _ in range(4)])
    model = case.model()
    model.subgraphs[0].operators[0].customOptions = list(flexbuffers.Dumps(options))
    return pack(model), case.feed, options


def assert_same_detections(found, expected, options):
    """LiteRT does not write the slots that no detection fills, and qlab has 0 there."""
    assert [each.shape for each in found] == [each.shape for each in expected]
    np.testing.assert_array_equal(found[3], expected[3])
    per_box = 1 if options["use_regular_nms"] else options["max_classes_per_detection"]
    box, rank = np.divmod(np.arange(found[1].shape[1]), per_box)
    is_filled = (box < expected[3]) & (rank < options["num_classes"])
    for ours, theirs in zip(found[:3], expected, strict=False):
        np.testing.assert_array_equal(ours[0, is_filled], theirs[0, is_filled])
        assert not ours[0, ~is_filled].any()


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_random_cases(dtype, regular):
    for seed in range(TRIALS):
        file, feed, options = random_case(seed, dtype, regular)
        graph = load_bytes(file)
        (expected,) = oracle.outputs(file, [feed])
        assert_same_detections(qlab.run(graph, corpus.feed(graph, feed)).outputs, expected, options)


def test_changed_options_are_saved():
    file, feed, options = random_case(1, "float32", regular=False)
    graph, changes = load_bytes(file), {"use_regular_nms": True, "nms_score_threshold": 0.1}
    graph = replace(graph, nodes=[graph.nodes[0].with_attrs(**changes)])
    (expected,) = oracle.outputs(random_case(1, "float32", False, **changes)[0], [feed])
    found = qlab.run(load_bytes(saved(graph)), corpus.feed(graph, feed))
    assert_same_detections(found.outputs, expected, options | changes)


def test_a_built_detector_is_quantized_and_litert_runs_it():
    rng, b = np.random.default_rng(0), qlab.Builder()
    x = b.input("x", "float32", (1, 20, 8))
    heads = [
        b.op("fully_connected", x, b.constant(rng.normal(size=(n, 8)), dtype="f"), keep_dims=True)
        for n in (4, 3)
    ]
    options = random_case(0, "float32", False, num_classes=3, max_classes_per_detection=1)[2]
    twin = b.build(b.op(OP, *heads, b.constant(rng.random((20, 4), np.float32)), **options))
    data = rng.normal(size=(8, 20, 8)).astype(np.float32)
    graph = qlab.transform(twin, "to-integer", data=data).graph
    found = qlab.run(graph, data[:1], keep="all")
    (expected,) = oracle.outputs(saved(graph), [[found[graph.inputs[0]]]])
    assert_same_detections(found.outputs, expected, options)


def test_options_that_litert_refuses_leave_the_node_opaque():
    file, feed, _ = random_case(0, "float32", regular=False, nms_iou_threshold=0.0)
    with pytest.raises(oracle.RefusedError):
        oracle.outputs(file, [feed])
    graph = load_bytes(file)
    with pytest.raises(qlab.Error, match="nms_iou_threshold"):
        qlab.run(graph, corpus.feed(graph, feed))


def test_a_plugins_own_op_for_it_still_wins():
    own = qlab.OpDef(
        "my_boxes",
        inputs=(qlab.Input("x", repeats=True),),
        outputs=4,
        shapes=None,
        spellings={"tflite": qlab.Spelling(OP)},
    )
    with qlab.Registry().activate():
        qlab.register(own)
        assert load_bytes(random_case(0, "float32", False)[0]).nodes[0].op == "my_boxes"


def test_the_ssd_finds_what_litert_finds_and_saves_as_it_came():
    name = "ssd_mobilenet_v1_uint8"
    graph, file = corpus.load(name), corpus.path(name).read_bytes()
    x = np.asarray(Image.fromarray(corpus.sample("grace_hopper.bmp")).resize((300, 300)))[None]
    (expected,) = oracle.outputs(file, [[x]])
    found = qlab.run(graph, x)
    assert_same_detections(found.outputs, expected, graph.nodes[-1].attrs)
    assert (found.outputs[1][0, 0], found.caveats) == (0, {})  # class 0 is "person"
    old, new = (unpack(each).subgraphs[0] for each in (file, saved(graph)))
    assert bytes(new.operators[-1].customOptions) == bytes(old.operators[-1].customOptions)
