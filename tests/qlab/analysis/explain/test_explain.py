import json
import shutil
import subprocess

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support import corpus
from support.cases import CASES
from support.draws import Draw

DIGITS = qlab.examples.load("digits-int8")
IMAGES = qlab.examples.samples().x


def tiny_conv():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 1, 2, 1), QuantParams(0.5, -10))
    weights = b.constant(np.int8([3, -2]).reshape(1, 1, 2, 1), quant=QuantParams(0.25))
    y = b.op("conv2d", x, weights, b.constant([1]), activation="relu", quant=QuantParams(0.5, 7))
    return b.build(y)


def test_each_step_of_a_convolution_by_hand():
    story = qlab.explain(tiny_conv(), np.int8([-6, -6]).reshape(1, 1, 2, 1))
    assert [np.ravel(step.value).tolist() for step in story.steps] == [
        [-6, -6],  # the window
        [4, 4],
        [3, -2],  # the weights
        [4],
        [1],  # the bias
        [5],
        [0.25],  # the multiplier: 0.5 * 0.25 / 0.5
        [2**30],
        [-1],
        [5 * 2**30],
        [3],  # 2.5, with the tie up
        [2],  # 1.5, with the tie away from zero
        [9],
        [9],  # within [7, 127]
    ]
    assert (story.accumulator, story.value, story.real) == (5, 9, 1.0)
    assert (story.exact, story.exact_code) == (0.625, 8.25)
    assert "clamped to [7, 127]" in str(story)
    assert "at the code 8.2500" in story._repr_html_()


@pytest.mark.parametrize("name", [name for name in CASES if "large" not in name])
def test_it_ends_at_the_value_that_run_gives(name):
    for seed in range(4):
        draw = Draw(seed)
        case, arithmetic = CASES[name](draw), draw.pick(None, None, "xnnpack", "tflite-micro")
        graph = case.graph()
        feed = corpus.feed(graph, case.feed)
        outputs = qlab.run(graph, feed, arithmetic=arithmetic).outputs
        output = draw.integer(0, len(outputs) - 1)
        index = tuple(draw.integer(0, size - 1) for size in outputs[output].shape)
        story = qlab.explain(graph, feed, 0, index, output=output, arithmetic=arithmetic)
        np.testing.assert_equal([story.value, story.steps[-1].value], [outputs[output][index]] * 2)
        assert json.loads(story.to_json())["index"] == list(index)
        steps = dict(story.steps)
        if "sum of products" in steps:
            window = next(value for label, value in story.steps if label.startswith("window minus"))
            weights = steps.get("weights minus their zero point", steps["weights"])
            assert np.sum(window * weights) == steps["sum of products"]


@pytest.mark.parametrize("name", ["digits-int8", "mlperf_resnet8_int8", "arm_ds_cnn_int16x8"])
def test_every_node_of_a_model_is_near_its_exact_answer(name):
    graph = corpus.load(name)
    (x,) = corpus.varied_inputs(graph, 1)[0]
    for node in graph.nodes:
        story = qlab.explain(graph, x, node.name, (-1,) * len(graph.tensors[node.outputs[0]].shape))
        nearest = np.clip(story.exact_code, story.clamp.low, story.clamp.high)
        # An int16 softmax is itself an approximation, good to a few codes.
        assert abs(story.value - nearest) <= (
            8 if "int16" in name and node.op == "softmax" else 1.5
        )


@pytest.mark.parametrize("name", ["digits-int8", *corpus.STATEFUL_MODELS])
def test_the_first_entry_of_the_index_picks_the_sample(name):
    graph = corpus.load(name)
    x = np.concatenate([call[0] for call in corpus.varied_inputs(graph, 4)])
    run = qlab.run(graph, x, keep="all")
    for node in [node for node in graph.nodes if node.outputs and node.op != "var_handle"][:12]:
        values = run[node.outputs[0]]
        index = (3, *np.unravel_index(values[3].argmax(), values.shape[1:]))
        assert qlab.explain(graph, x, node, index).value == values[index]


def test_a_moved_value_is_traced_to_its_place():
    b = qlab.Builder()
    x = b.input("x", "int8", (2, 3), QuantParams(1.0, 5))
    graph = b.build(
        b.op("pad", b.op("transpose", x, b.constant([1, 0])), b.constant([[1, 0], [0, 0]]))
    )
    codes = np.arange(6, dtype=np.int8).reshape(2, 3)
    assert qlab.explain(graph, codes, 0, (2, 1)).steps[0].value.tolist() == [1, 2]
    assert "it is padding" in str(qlab.explain(graph, codes, 1, (0, 1)))


def test_the_c_header_compiles_and_holds_the_case(tmp_path):
    if (compiler := shutil.which("cc")) is None:
        pytest.skip("there is no C compiler")
    story = qlab.explain(DIGITS, IMAGES[0], "conv2d_5", (0, 1, 1, 3))
    story.export(tmp_path / "case.h")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "case.h"
        int main(void) {
            int sum = qlab_bias;
            for (unsigned i = 0; i < sizeof qlab_weights / sizeof *qlab_weights; i++)
                sum += (qlab_input_window[i] - qlab_input_0_zero_point) * qlab_weights[i];
            printf("%d %d", sum, (int)qlab_expected);
        }
    """)
    subprocess.run([compiler, "-std=c99", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    assert (
        subprocess.check_output([tmp_path / "main"], text=True)
        == f"{story.accumulator} {story.value}"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": (0, 8, 0, 0)}, r"no element of the shape \(2, 8, 8, 12\)"),
        ({"index": (0, 0)}, "no element"),
        ({"index": "0,0,0,0"}, "no element"),
        ({"node": "conv"}, "no node 'conv'"),
        ({"output": 1}, "no output 1"),
    ],
)
def test_slips(arguments, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.explain(DIGITS, IMAGES[:2], **arguments)


@pytest.mark.parametrize(
    ("op", "others", "shown"),
    [
        ("add", ["x"], {"input 0": 1, "input 1": 1}),
        ("layer_norm", [np.float32([5, 6])], {"input 0": 1}),
        ("matmul", ["x"], {}),
        ("attention", ["x", "x"], {}),
        ("transpose", [[0, 1, 3, 2]], {}),
    ],
)
def test_a_float_op_shows_no_input_that_merely_has_the_same_index(op, others, shown):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 1, 2, 2))
    y = b.op(op, x, *(x if isinstance(each, str) else b.constant(each) for each in others))
    story = qlab.explain(b.build(y), np.float32([[[[0, 1], [2, 3]]]]), 0, (0, 0, 0, 1))
    assert dict(story.steps[:-1]) == shown


def test_an_id_is_not_said_to_be_clamped():
    b = qlab.Builder()
    graph = b.build(b.op("gather", b.input("ids", "int64", (2,)), b.constant([1])))
    assert qlab.explain(graph, np.int64([7, 9])).steps[-1] == ("gather", 9)
