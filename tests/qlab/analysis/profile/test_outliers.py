"""The ranges per channel and per token, and the finding that names the outliers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qlab

X = np.random.default_rng(0).uniform(-1, 1, (70, 5, 6)).astype(np.float32)


def dense(shape=("batch", "tokens", 6), dtype="float32", quant=None):
    b = qlab.Builder()
    x = b.input("x", dtype, shape, quant)
    real = b.op("dequantize", x, name="real") if quant else x
    return b.build(b.op("matmul", real, b.constant(np.ones((6, 2), np.float32)), name="y"))


def ends(values, axes):
    return np.column_stack([values.min(axes), values.max(axes)])


def test_the_ranges_do_not_depend_on_batches_or_workers():
    with ThreadPoolExecutor(2) as pool:
        found = [qlab.profile(dense(), X), qlab.profile(dense(), [X[:3], X[3:]], pool)]
    for each in found:
        np.testing.assert_array_equal(each["x"].channels, ends(X, (0, 1)))
        np.testing.assert_array_equal(each["x"].tokens, ends(X, (0, 2)))
        assert each.outliers == ()
        assert "Outliers" not in repr(each)


def test_sequences_may_differ_in_length_but_channels_may_not():
    b = qlab.Builder()
    x = b.input("x", "float32", (1, "tokens", 6))
    graph = b.build(b.op("matmul", x, x, transpose_b=True, name="scores"))
    found = qlab.profile(graph, [X[:1, :2], X[1:2], X[2:3, :2]])
    expected = [*ends(X[:3, :2], (0, 2)), *ends(X[1:2, 2:], (0, 2))]
    np.testing.assert_array_equal(found["x"].tokens, expected)
    assert found["scores"].channels is None
    with pytest.raises(qlab.Error, match="has no channels"):
        qlab.plot.outliers(found["scores"])


def test_an_image_has_channels_where_its_layout_says_and_no_tokens():
    graph, images = qlab.examples.load("digits-qdq"), qlab.examples.samples().x[:4]
    name = next(node for node in graph.nodes if node.op == "max_pool2d").outputs[0]
    values = np.concatenate([qlab.run(graph, x[None], outputs=[name]).outputs[0] for x in images])
    found = qlab.profile(graph, images)[name]
    np.testing.assert_allclose(found.channels, ends(values, (0, 2, 3)), rtol=1e-6)
    assert found.tokens is None


def outlying():
    x = np.tile(np.float32([[[1], [-1], [1], [-1], [0.5]]]), (2, 1, 6))
    x[0, 3, 4], x[1, 0, 1], x[1, 0, 2] = 50, -1, 1
    x[1, 3, 0] = -13.75  # so the step is 63.75 / 255 = 0.25
    return x


def test_the_finding_by_hand():
    found = qlab.profile(dense(), outlying())
    (each,) = found.outliers
    assert (each.channels, each.tokens, each.layers) == ([4, 0], [3], ("matmul_0",))
    assert (each.ratio, each.step, each.typical_codes) == (50, 0.25, 9)
    words = "channels 4 and 0 reach up to 50 times as far as the median one, most of all at token 3"
    assert words in repr(found)
    assert words in found._repr_html_()
    assert json.loads(json.dumps(found.to_dict()))["outliers"][0]["channels"] == [4, 0]


def test_codes_give_real_ranges_after_the_clamp():
    found = qlab.profile(dense(dtype="int8", quant=qlab.QuantParams(0.25, 7)), outlying())
    assert found["x"].channels[[0, 1, 4]].tolist() == [[-13.75, 1], [-1, 1], [-1, 30]]
    assert found["x"].spread().clamp == (-33.75, 30)


def test_outliers_are_found_where_they_have_rounded_all_else_to_0():
    found = qlab.profile(dense(dtype="int8", quant=qlab.QuantParams(3.0)), outlying())
    assert (found.outliers[0].channels, found.outliers[0].typical_codes) == ([4, 0], 1)


def test_channels_that_a_relu_keeps_at_0_make_no_outliers_of_the_others():
    assert qlab.profile(dense(), np.abs(X) * [0, 0, 0, 0, 1, 1]).outliers == ()


@pytest.mark.parametrize("factor", [0, np.nan, np.inf])
def test_values_that_tell_nothing(factor):
    found = qlab.profile(dense(), X * np.float32(factor))
    assert found.outliers == ()
    json.dumps(found.to_dict(), allow_nan=False)


def test_the_planted_outliers_and_the_measured_ones():
    graph = qlab.examples.load("planted-transformer")
    found = qlab.profile(graph, qlab.examples.token_samples().calibration).outliers
    assert [each.channels for each in found] == [[7, 20]] * 6
    assert all("planted" in each.message for each in found)
    real = qlab.examples.minilm_outliers()
    assert [(each.channels, each.tokens) for each in real] == [([99], [0]), ([856], [0])]


def test_the_rows_of_a_1d_convolution_have_channels_first_and_tokens_last():
    b = qlab.Builder()
    weights = b.constant(np.eye(5, dtype=np.float32)[..., np.newaxis])
    y = b.op("conv2d", b.input("x", "float32", (1, 5, 6)), weights, layout="NCHW")
    found = qlab.profile(b.build(b.op("neg", y, name="negated")), -X)["negated"]
    np.testing.assert_array_equal(found.channels, ends(X, (0, 2)))
    np.testing.assert_array_equal(found.tokens, ends(X, (0, 1)))
