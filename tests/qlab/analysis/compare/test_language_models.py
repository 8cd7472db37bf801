"""The expected figures are worked out here from whole runs, in float64."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import qlab
from support.gguf_files import with_format, with_values
from support.llamas import TOKENS, write_folder

FORMATS = {
    "token_embd.weight": "q8_0",
    "blk.0.attn_v.weight": "q4_0",
    "blk.0.ffn_up.weight": "q5_0",
    "blk.1.ffn_down.weight": "int2_block32",
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return qlab.load(write_folder(tmp_path_factory.mktemp("llama")))


def quantized(graph, formats=FORMATS):
    for name, number_format in formats.items():
        graph = with_format(graph, name, number_format)
    return graph


@pytest.fixture(scope="module")
def found(graph):
    return qlab.compare(graph, quantized(graph), TOKENS)


def probabilities(graph):
    powers = np.exp(qlab.run(graph, TOKENS).outputs[0][:, :-1].astype(np.float64))
    return (powers / powers.sum(-1, keepdims=True)).reshape(46, 96)


def divergences(first, second):
    p, q = probabilities(first), probabilities(second)
    return (p * np.log(p / q)).sum(-1)


def with_error(values):
    return values.mean(), values.std(ddof=1) / math.sqrt(len(values))


def test_the_figures_and_their_standard_errors(graph, found):
    p, q = probabilities(graph), probabilities(quantized(graph))
    before, after = (-np.log(each[range(46), TOKENS[:, 1:].ravel()]) for each in (p, q))
    assert found.kl == pytest.approx(with_error(divergences(graph, quantized(graph))))
    assert found.agreement == pytest.approx(with_error(p.argmax(-1) == q.argmax(-1)))
    for figure, losses in [
        (found.float_perplexity, before),
        (found.perplexity, after),
        (found.perplexity_ratio, after - before),
    ]:
        mean, error = with_error(losses)
        assert figure == pytest.approx((math.exp(mean), math.exp(mean) * error))
    assert (found.tokens, found.samples) == (46, 2)
    assert found.windows[1].choice.tolist() == q[23:].argmax(-1).tolist()


def test_a_tensors_harm_is_the_divergence_of_a_model_with_only_that_tensor_quantized(graph, found):
    expected = {n: divergences(graph, with_format(graph, n, f)) for n, f in FORMATS.items()}
    assert [harm.twin_tensor for harm in found.worst_first] == sorted(
        expected, key=lambda name: -expected[name].mean()
    )
    for harm in found.layers:
        assert harm.kl == pytest.approx(with_error(expected[harm.twin_tensor]), rel=1e-3)
        assert harm.format_name == FORMATS[harm.twin_tensor]
    assert found["output"] is found["token_embd"] is found["codes of token_embd.weight"]
    assert found.ranking[0].name == "blk.1.ffn_down"
    assert found["blk.0.attn_v"].stored_bytes == 16 * 18
    with pytest.raises(qlab.Error, match="reads no tensor that was ranked"):
        found["blk.0.attn_q"]


def test_a_layers_own_and_accumulated_error(graph, found):
    alone = with_format(graph, "blk.0.ffn_up.weight", "q5_0")
    exact, own, accumulated = (
        qlab.run(each, TOKENS, outputs=["blk.0.ffn_up"]).outputs[0]
        for each in (graph, alone, quantized(graph))
    )
    sqnr = [
        20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(x - exact)) for x in (own, accumulated)
    ]
    harm = found["blk.0.ffn_up"]
    assert [harm.own_sqnr, harm.accumulated_sqnr] == pytest.approx(sqnr, abs=1e-3)


def test_two_quantized_models_rank_only_what_differs(graph):
    first, second = quantized(graph), quantized(graph, FORMATS | {"blk.0.ffn_up.weight": "q4_0"})
    with ThreadPoolExecutor(2) as executor:
        found = qlab.compare(first, second, TOKENS, executor)
    (harm,) = found.layers
    assert found.kl.value == pytest.approx(divergences(first, second).mean())
    assert harm.kl.value == pytest.approx(found.kl.value, rel=1e-3)


def test_a_model_beside_itself(graph):
    found = qlab.compare(graph, graph, TOKENS)
    assert (found.kl.value, found.agreement.value, found.verdict) == (0, 1, "No tensor differs.")


def test_channels_that_were_rescaled_are_not_taken_for_harm(graph):
    inner, outer = (np.geomspace(0.3, 3, size, dtype="f") for size in (64, 32))
    rescaled = with_values(
        graph,
        {
            "blk.0.ffn_norm.weight": lambda gains: gains / outer,
            "blk.0.ffn_gate.weight": lambda weights: weights * outer,
            "blk.0.ffn_up.weight": lambda weights: weights * outer / inner[:, None],
            "blk.0.ffn_down.weight": lambda weights: weights * inner,
        },
    )
    found = qlab.compare(graph, quantized(rescaled), TOKENS)
    assert "rescaled" in found.verdict
    assert found.ranking[0].name == "blk.1.ffn_down"
    alone = divergences(rescaled, with_format(rescaled, "blk.0.ffn_up.weight", "q5_0"))
    assert found["blk.0.ffn_up"].kl.value == pytest.approx(alone.mean(), rel=0.25)


@pytest.mark.parametrize("name", ["blk.0.attn_output.weight", "blk.1.ffn_norm.weight"])
@pytest.mark.parametrize("factor", [3, np.nan])
def test_a_factor_that_nothing_makes_up_for_is_the_worst_harm(graph, name, factor):
    damaged = quantized(with_values(graph, {name: lambda values: factor * values}))
    found = qlab.compare(graph, damaged, TOKENS)
    assert (found.worst_first[0].tensor, found.notes) == (name, ())
    assert name in repr(found)
    json.dumps(found.to_dict(), allow_nan=False)


def test_a_slight_factor_is_no_rescaling_either(graph):
    shrunk = with_values(graph, {"blk.0.attn_q.weight": lambda values: 0.98 * values})
    assert qlab.compare(graph, quantized(shrunk), TOKENS).notes == ()


def test_fewer_tokens_for_the_ranking(graph):
    few, none = (qlab.compare(graph, quantized(graph), TOKENS, harm_tokens=n) for n in (10, 0))
    assert (few.harm_tokens, len(few.layers), few.tokens) == (9, 4, 46)
    assert (none.layers, none.kl) == ((), few.kl)


def test_models_of_other_sizes_get_figures_but_no_ranking(graph, tmp_path):
    other = qlab.load(write_folder(tmp_path, intermediate_size=32))
    found = qlab.compare(graph, other, TOKENS)
    assert found.kl.value == pytest.approx(divergences(graph, other).mean())
    assert "do not pair up" in found.verdict


def test_what_cannot_be_compared(graph, tmp_path):
    def spelt(prefix):
        vocabulary = tuple(f"{prefix}{index}" for index in range(96))
        return replace(graph, language=replace(graph.language, vocabulary=vocabulary))

    larger = qlab.load(write_folder(tmp_path, vocab_size=128))
    for first, second, data, message in [
        (graph, larger, TOKENS, "has 128 tokens, and not 96"),
        (spelt("a"), spelt("b"), np.array([5, 6]), "has 'b5' as token 5, not 'a5'"),
        (graph, qlab.examples.load("digits-int8"), TOKENS, "digits-int8 is no language model"),
        (graph, graph, np.array([1, 96]), "token id 96, but the ids are 0 to 95"),
        (graph, graph, np.array([1]), "at least 2 tokens"),
    ]:
        with pytest.raises(qlab.Error, match=message):
            qlab.compare(first, second, data)
    with pytest.raises(qlab.Error, match="too many to keep"):
        qlab.compare(graph, graph, TOKENS, metric=np.mean)


@pytest.mark.large
def test_the_ranking_is_drawn_by_divergence(found):
    (axes,) = qlab.plot.ranking(found).axes
    harms = np.array([harm.kl.value for harm in found.worst_first])
    assert axes.get_yticklabels()[0].get_text() == "blk.1.ffn_down.weight"
    assert [bar.get_width() for bar in axes.patches[:4]] == pytest.approx(harms / harms.sum())
    with pytest.raises(qlab.Error, match="no ranking to draw"):
        qlab.plot.ranking(replace(found, layers=()))
