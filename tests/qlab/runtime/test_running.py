import json

import numpy as np
import pytest

import qlab
from qlab import QuantParams

DIGITS = qlab.examples.load("digits-int8")
IMAGES = qlab.examples.samples().x


def identity(dtype, shape, params=None):
    b = qlab.Builder()
    return b.build(b.input("x", dtype, shape, params))


def test_kept_tensors_survive_later_runs():
    b = qlab.Builder()
    names, one = [b.input("x", "float32", (1,))], b.constant([1.0])
    for _ in range(3):
        names.append(b.op("add", names[-1], one))
    runner, x = qlab.prepare(b.build(names[-1]), keep="all"), np.float32([1])
    first = runner(x)
    x[0] = 10
    assert runner(x).outputs[0].tolist() == [13]
    assert [first[name].tolist() for name in names] == [[1], [2], [3], [4]]
    assert not any(first[name].flags.writeable for name in first)


def test_floats_are_quantized_and_pixels_are_never_cast():
    graph = identity("int8", (3,), QuantParams(1 / 255, -128))
    assert qlab.run(graph, [0, 0.6, 1]).outputs[0].tolist() == [-128, 25, 127]
    assert qlab.run(graph, np.int8([-1, 0, 1])).outputs[0].tolist() == [-1, 0, 1]
    with pytest.raises(qlab.Error, match=r"astype\('float32'\).*astype\('int16'\) - 128"):
        qlab.run(graph, np.uint8([0, 153, 255]))


@pytest.mark.parametrize("name", qlab.examples.names())
@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_equals_single_runs(name, threads):
    runner = qlab.prepare(qlab.examples.load(name), keep="all", threads=threads)
    batch = runner(IMAGES[:200])
    for index in (0, 84, 85, 199):
        single = runner(IMAGES[index])  # a missing batch axis is fine
        for tensor in (runner.graph.nodes[-2].outputs[0], runner.graph.outputs[0]):
            np.testing.assert_array_equal(batch[tensor][index : index + 1], single[tensor])


def test_only_inputs_made_for_one_sample_take_batches():
    b = qlab.Builder()
    row, table = b.input("row", "float32", (1, 2)), b.input("table", "float32", (2, 2))
    graph = b.build([b.op("add", row, table), b.op("relu", table)])
    sums, shared = qlab.run(graph, {"row": [[1, 1], [2, 2]], "table": [[0, -1], [2, 3]]}).outputs
    assert sums.tolist() == [[1, 0], [3, 4], [2, 1], [4, 5]]
    assert shared.tolist() == [[0, 0], [2, 3]]


def test_samples_never_mix_even_along_axis_0():
    b = qlab.Builder()
    y = b.op("concat", b.input("x", "float32", (1,)), b.constant([9.0]), axis=0)
    assert qlab.run(b.build(y), [1, 2])[y].tolist() == [1, 9, 2, 9]


def test_state_lasts_until_reset():
    def prepare_total(site, x):
        def run(x):
            site.state["total"] = site.state.get("total", 0) + x
            return site.state["total"]

        return qlab.Plan(run)

    with qlab.register([qlab.OpDef("total", stateful=True), qlab.Kernel("total", prepare_total)]):
        b = qlab.Builder()
        graph = b.build(b.op("total", b.input("x", "int32", (1,))))
        runner, other = qlab.prepare(graph, threads=2), qlab.prepare(graph)
    assert runner([1, 2, 3]).outputs[0].tolist() == [1, 3, 6]
    assert runner([1]).outputs[0].tolist() == [7]
    assert other([1]).outputs[0].tolist() == [1]
    runner.reset()
    assert runner([1]).outputs[0].tolist() == [1]


def test_running_up_to_an_opaque_node():
    b = qlab.Builder()
    before = b.op("relu", b.input("x", "float32", (2,)))
    graph = b.build(b.op("magic", before, output_types=["float32"]))
    assert qlab.run(graph, [-1, 1], outputs=[before]).outputs[0].tolist() == [0, 1]
    with pytest.raises(qlab.Error, match=r"magic_1.*outputs=\["):
        qlab.run(graph, [-1, 1])


def test_a_profile_is_data():
    reference = qlab.current_registry().arithmetics["litert-reference"]
    even = reference.changed("even", {"quantize": qlab.Rounding(mode="half-even")})
    b = qlab.Builder()
    graph = b.build(b.op("quantize", b.input("x", "float32", (4,)), quant=QuantParams(1.0)))
    assert qlab.run(graph, [0.5, 1.5, 2.5, -0.5], arithmetic=even).outputs[0].tolist() == [
        0,
        2,
        2,
        0,
    ]
    unsure = qlab.run(graph, [0.0] * 4, arithmetic=reference.changed("new", {"quantize": None}))
    assert "May differ: the rounding of new is not known for quantize" in str(unsure)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (IMAGES[:2, :4], {}, r"takes the shape \(1, 8, 8, 1\).*got \(2, 4, 8, 1\). Reshape"),
        (np.zeros((1, 1, 8, 8)), {}, r"np.moveaxis\(x, 1, -1\)"),
        (IMAGES[:0], {}, "holds no sample"),
        (np.full((2, 8, 8, 1), np.nan), {}, "Sample 0 .* is NaN"),
        (None, {}, "No value was given for the input"),
        ({"picture": IMAGES}, {}, "no input 'picture'"),
        ("digit.png", {}, "qlab.load_data"),
        (IMAGES, {"thread": 2}, "no option 'thread'. Did you mean 'threads'"),
        (IMAGES, {"threads": 0}, "at least 1"),
        (IMAGES, {"keep": "everything"}, "Choose from 'outputs' or 'all'"),
        (IMAGES, {"backend": "numpi"}, "Did you mean 'numpy'"),
        (IMAGES, {"arithmetic": "litert"}, "no arithmetic 'litert'.*'litert-reference'"),
        (IMAGES, {"outputs": ["conv2d_99"]}, r"no tensor 'conv2d_99'.*\.outputs"),
    ],
)
def test_slips(x, options, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.run(DIGITS, x, **options)


@pytest.mark.parametrize(
    ("dtype", "x", "message"),
    [("int32", [0.5], r"takes int32, but got float64.*astype"), ("uint8", [-1], "from 0 to 255")],
)
def test_no_value_is_silently_changed(dtype, x, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.run(identity(dtype, (1,)), x)


def test_a_path_is_no_graph():
    with pytest.raises(qlab.Error, match=r"got a str. qlab.load\(path\)"):
        qlab.run("model.tflite", IMAGES)


def test_forms_of_a_result():
    run = qlab.run(identity("int8", (2,), QuantParams(0.5)), [1.0, -2.0])
    assert str(run).splitlines() == [
        "Result (litert-reference)",
        "  x: int8[2] [2, -4]",
        "    real values [1, -2] with s=0.5 z=0",
    ]
    assert "[1, -2] with s=0.5 z=0" in run._repr_html_()
    assert json.loads(json.dumps(run.to_dict()))["outputs"][0]["values"] == [2, -4]
    assert "[2, -4]" in run._repr_html_()
    with pytest.raises(qlab.Error, match="keep='all'"):
        qlab.run(DIGITS, IMAGES[0])[DIGITS.nodes[0].outputs[0]]
