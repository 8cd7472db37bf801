"""Attention, rotary embedding and RMS norm, as qlab runs them and as ONNX Runtime runs the file."""

import numpy as np
import pytest

import qlab
from support.agreement import assert_identical, assert_same
from support.draws import Draw
from support.onnx_files import check_written, graph_of_one_node


def attention_case(draw):
    """Give the inputs by name and the attributes. The batch is 2, and the depth 4."""
    kv_heads, group, queries, past = (
        draw.pick(*each) for each in [(1, 2), (1, 3), (1, 5), (0, 0, 3)]
    )
    heads, is_joined = kv_heads * group, draw.pick(False, True)

    def values(heads, tokens, depth=4, is_joined=is_joined):
        shape = (2, tokens, heads * depth) if is_joined else (2, heads, tokens, depth)
        return draw.values("float32", shape, -2, 2)

    keys = past + queries
    shape = draw.pick((2, 1, 1, keys), (queries, keys), (1, heads, queries, keys), (keys,))
    allowed = (draw.rng.random(shape) < 0.7) | (np.arange(keys) == 0)
    inputs = {
        "q": values(heads, queries),
        "k": values(kv_heads, queries),
        "v": values(kv_heads, queries, 6),
        "mask": draw.pick(None, allowed, draw.values("float32", shape, -3, 0)),
        "past_k": values(kv_heads, past, 4, is_joined=False) if past else None,
        "past_v": values(kv_heads, past, 6, is_joined=False) if past else None,
    }
    attrs = {
        "heads": heads,
        "kv_heads": kv_heads,
        "causal": draw.pick(False, True),
        "scale": draw.pick(None, 0.3),
        "softcap": draw.pick(0, 0, 1.5),
        "gives_cache": bool(past) and draw.pick(False, True),
        "gives_scores": draw.pick("none", "none", "weights"),
    }
    return inputs, attrs


def test_attention():
    for seed in range(40):
        inputs, attrs = attention_case(Draw(seed))
        check_written(graph_of_one_node("attention", inputs, **attrs), inputs, f"seed {seed}")


def test_a_query_that_sees_no_key_gives_zeros():
    x = np.float32([[[[1, 2], [3, 4]]]])
    inputs = {"q": x, "k": x, "v": x, "mask": np.array([[False, False], [False, True]])}
    (y,) = qlab.run(graph_of_one_node("attention", inputs), inputs).outputs
    assert y.tolist() == [[[[0, 0], [3, 4]]]]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (2, 5, 24)])
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("angles", [2, 4])
def test_rotary_embedding(interleaved, shape, batch, angles):
    draw = Draw(0)
    x, table = draw.values("float32", shape), draw.values("float32", (9, angles))
    places = draw.values("int32", (batch, 5), 0, 8)
    attrs = {"heads": 3, "interleaved": interleaved, "rotary_depth": 2 * angles % 8}
    for turns, positions in ((table, places), (table[places], None)):
        inputs = {"x": x, "cos": np.cos(turns), "sin": np.sin(turns), "positions": positions}
        check_written(graph_of_one_node("rotary_embedding", inputs, **attrs), inputs)


@pytest.mark.parametrize("axis", [-1, 1])
def test_rms_norm(axis):
    draw, shape = Draw(0), (2, 3, 8)
    inputs = {"x": draw.values("float32", shape), "scale": draw.values("float32", shape[axis:])}
    check_written(graph_of_one_node("rms_norm", inputs, axis=axis, epsilon=0.1), inputs)


X, TABLE = np.zeros((1, 2, 3, 4), "float32"), np.zeros((5, 2), "float32")


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("attention", (X[0], X[0], X[0]), "do not divide among 0 heads"),
        ("attention", (X, X[..., :2], X), "do not go together"),
        ("attention", (X, X, X, np.ones((2, 3), bool)), r"mask \(2, 3\) does not fit"),
        ("attention", (X, X, X, None, X), "both past keys"),
        ("rotary_embedding", (X, TABLE, TABLE), r"both be \(batch, tokens, angles\)"),
        ("rotary_embedding", (X, TABLE, TABLE, np.array([[0, 1, 5]])), "only the positions 0 to 4"),
        ("rotary_embedding", (X[..., :2], TABLE, TABLE, np.array([[0]])), "cannot turn 2"),
    ],
)
def test_inputs_that_do_not_fit(op, inputs, message):
    inputs = {f"in{i}": array for i, array in enumerate(inputs)}
    with pytest.raises(qlab.Error, match=message):
        qlab.run(graph_of_one_node(op, inputs), {n: x for n, x in inputs.items() if x is not None})


@pytest.mark.parametrize("op", ["fully_connected", "attention"])
def test_a_sample_gives_the_same_bits_in_any_batch(op):
    draw = Draw(0)
    x, weights = draw.values("float32", (5, 7, 96)), draw.values("float32", (33, 96))
    b = qlab.Builder()
    fed = b.input("x", "float32", (None, 7, 96))
    if op == "attention":
        y = b.op("attention", fed, fed, fed, heads=2, causal=True)
    else:
        y = b.op("fully_connected", fed, b.constant(weights), keep_dims=True)
    runner = qlab.prepare(b.build(y))
    assert_identical(runner(x[3:4]).outputs[0], runner(x).outputs[0][3:4])
    if op == "fully_connected":
        assert_same(runner(x).outputs[0], x @ weights.T)
