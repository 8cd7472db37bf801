"""LSTM, GRU and RNN with random options, against ONNX Runtime."""

import numpy as np
import pytest

import qlab
from support import oracle
from support.draws import Draw
from support.onnx_files import (
    check_against_runtime,
    from_text,
    graph_of_one_node,
    load_model,
    one_node,
)

TIME, BATCH, WIDTH, UNITS = 4, 3, 5, 2


def recurrent_model(draw, kind):
    direction = draw.pick("forward", "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), UNITS * {"LSTM": 4, "GRU": 3, "RNN": 1}[kind]

    def floats(*shape):
        return draw.values("float32", shape, -1, 1)

    optional = [floats(ways, 2 * rows), np.int32([TIME, 2, 1]), floats(ways, BATCH, UNITS)]
    attrs = {"direction": direction, "hidden_size": UNITS, "clip": draw.pick(None, 0.7)}
    if kind == "LSTM":
        optional += [floats(ways, BATCH, UNITS), floats(ways, 3 * UNITS)]
    elif kind == "GRU":
        attrs["linear_before_reset"] = draw.pick(0, 1)
    else:
        attrs["activations"] = [draw.pick("Relu", "Tanh")] * ways
    x, stored = floats(TIME, BATCH, WIDTH), [floats(ways, rows, WIDTH), floats(ways, rows, UNITS)]
    stored += [draw.pick(None, each) for each in optional]
    model = one_node(kind, [x], stored, ["float32"] * (3 if kind == "LSTM" else 2), **attrs)
    if draw.pick(False, True):  # only the last state is wanted
        model.graph.node[0].output[0] = ""
        del model.graph.output[0]
    return model, x


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_against_the_runtime(kind):
    for seed in range(12):
        model, x = recurrent_model(Draw(seed), kind)
        check_against_runtime(model, [x], f"seed {seed}")


def test_a_length_beyond_the_sequence_is_refused():
    ones = np.ones((1, 1, 1), np.float32)
    model = one_node("RNN", [ones], [ones, ones, None, np.int32([2])], ["float32"], hidden_size=1)
    with pytest.raises(qlab.Error, match=r"from 0 to 1, not \[2\]"):
        qlab.run(load_model(model), ones)


def test_weights_of_the_wrong_shape_are_named():
    inputs = dict.fromkeys(("x", "w", "r"), np.ones((1, 3, 1), np.float32))
    with pytest.raises(qlab.Error, match=r"weights must have the shape \(1, 4, 1\), not"):
        qlab.run(graph_of_one_node("lstm_sequence", inputs), inputs)


@pytest.mark.parametrize("x_shape", ["time, batch, 5", "4, batch, 5"])
def test_samples_are_cut_along_the_batch_axis_wherever_it_is(x_shape):
    draw = Draw(0)
    stored = {"w": draw.values("float32", (1, 2, 5)), "r": draw.values("float32", (1, 2, 2))}
    body = f"""(float[{x_shape}] x, float[1, batch, 2] state) => (float[1, batch, 2] y) {{
        all, y = RNN<hidden_size = 2, activations = ["Relu"]>(x, w, r, "", "", state)
    }}"""
    data = {"x": draw.values("float32", (4, 3, 5)), "state": draw.values("float32", (1, 3, 2))}
    model = from_text(body, stored)
    ((y,),) = oracle.outputs(model.SerializeToString(), [list(data.values())], "onnx")
    samples = list(qlab.samples_of(graph := load_model(model), data, singly=True))
    assert [sample["x"].shape for sample in samples] == [(4, 1, 5)] * 3
    seen = qlab.profile(graph, data).tensors["y"]
    assert (seen.lowest, seen.highest) == pytest.approx((y.min(), y.max()), rel=1e-5)
