"""The bundled transformer does its task, and its outliers are where its script planted them."""

import numpy as np
import onnxruntime

import qlab

NAME = "planted-transformer"


def test_it_names_the_digit_that_comes_twice_as_onnx_runtime_does():
    _, x, y = qlab.examples.token_samples()
    twice = [np.bincount(row[row >= 2] - 2).argmax() for row in x["input_ids"]]
    (expected,) = onnxruntime.InferenceSession(qlab.examples.path(NAME)).run(None, x)
    np.testing.assert_array_equal(y, twice)
    np.testing.assert_array_equal(expected.argmax(axis=1), y)
    (logits,) = qlab.run(qlab.examples.load(NAME), x).outputs
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_the_mask_hides_the_padding():
    graph, x = qlab.examples.load(NAME), qlab.examples.token_samples().x
    padded = {name: rows[x["attention_mask"].sum(axis=1) == 5] for name, rows in x.items()}
    cut = {name: rows[:, :5] for name, rows in padded.items()}
    np.testing.assert_allclose(*(qlab.run(graph, n).outputs[0] for n in (padded, cut)), atol=1e-3)


def test_the_names_are_of_the_models_that_take_the_images_unless_others_are_asked_for():
    assert qlab.examples.names("tokens") == [NAME]
    assert qlab.examples.names("any") == [*qlab.examples.names(), NAME, "shakespeare"]
