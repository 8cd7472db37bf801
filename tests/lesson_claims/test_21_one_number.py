import runpy
from pathlib import Path

import numpy as np
import pytest

import qlab
from support import corpus
from support.plain_formats import integers
from support.plain_llama import divergences, log_probabilities, weights_in
from support.student import Lesson
from support.views import curve

TOOL = Path(__file__).parents[2] / "tools" / "measure_outlier.py"


def test_one_scale_leaves_two_values(lesson, capsys):
    found, rows = lesson["found"], lesson["rows"]
    lesson.says("56,000 times too large", "on 512 tokens", "1,536 channels", "two of 786,432")
    channels, tokens = (
        np.abs(each).max(axis=1)
        for each in (found.spread.channel_ranges, found.spread.token_ranges)
    )
    assert (len(tokens), len(channels), len(tokens) * len(channels)) == (512, 1536, 786_432)
    assert round(tokens.max() / found.median, -3) == 56_000

    lesson.says("Two of the first token's, and none of the second's", "just one has any value")
    lesson.run('"int8_tensor")')
    assert "values left: [2 0]" in capsys.readouterr().out
    assert np.count_nonzero(integers(rows, 8), axis=1).tolist() == [2, 0]
    assert np.sum(tokens[1:] > tokens.max() / 254) == 1

    lesson.says(
        "channel 1,229, with a smaller one in channel 1,487, and only at the very first token",
        "The next largest token, number 381, reaches 14",
        "No layer before this one reaches a thirtieth of the outlier",
    )
    assert np.argsort(-channels)[:2].tolist() == [1229, 1487]
    assert np.flatnonzero(np.abs(rows[0]) > tokens[1:].max()).tolist() == [1229, 1487]
    assert (np.argsort(-tokens)[:2].tolist(), round(tokens[381])) == ([0, 381], 14)
    assert found.layer_peaks[:11].max() < found.layer_peaks[11] / 30

    lesson.says("each of the first 64 tokens", "All of them")
    assert len(found.as_first) == 64
    assert found.as_first.min() > 2800 > 0.1 > np.abs(found.in_place[1:]).max()


def test_the_fences(lesson):
    view, rows = lesson.run("widgets.format_grids"), lesson["rows"]
    lesson.says("keeps the errors to the fewest columns", "first token still loses its small")
    assert np.count_nonzero(integers(rows, 8, 1536)[0]) == 2
    assert np.count_nonzero(integers(rows, 8, 32)[0]) > 1536 / 2

    lesson.says("Which format still lets the outlier set its clamp?")
    view.set(row=1)
    assert [curve(view, "clamp", lane)[0][3] > 2 for lane in range(3)] == [True, False, False]

    lesson.says("can wait until its sum is done")
    lesson.solve("dynamic_layer")
    weights = np.random.default_rng(0).normal(size=(3, 1536))
    expected = integers(rows, 8, 1536) @ weights.T
    np.testing.assert_allclose(lesson["dynamic_layer"](rows, weights), expected, 1e-4, 1e-4)

    lesson.says("over ten times the harm", "a five-hundredth of the harm of one scale")
    one_scale, clipped, per_token = lesson["found"].divergences.values()
    assert clipped > 10 * one_scale
    assert round(one_scale / per_token, -2) == 500


@pytest.mark.large
def test_an_outlier_in_nearly_every_token(lesson, capsys):
    lesson.run("def multiplied")
    weights, seen = weights_in(qlab.examples.path("shakespeare")), []
    planted = weights | {n: lesson["planted"].tensors[n].data.astype(float) for n in weights}
    tokens = lesson["model"].language.encode(lesson["text"][-500:])[:128]

    def watch(_, values):
        seen.append(np.abs(values))
        return values

    right, found = (log_probabilities(each, tokens, watch) for each in (weights, planted))
    lesson.says("has none so large", "in nearly every token", "In float, nothing has changed")
    assert max(each.max() / np.median(each) for each in seen[:3]) < 1000
    assert np.mean(seen[4].argmax(axis=1) == 7) > 0.85
    np.testing.assert_allclose(found, right, atol=1e-9)

    def per_token(_, values):
        return integers(values, 8, 256)

    lesson.says("over twenty times the divergence of the other", "takes most of that away")
    plain, hurt = (
        divergences(right, log_probabilities(each, tokens, per_token)).mean()
        for each in (weights, planted)
    )
    assert hurt > 20 * plain
    lesson.run("def per_token")
    lesson.run("def per_token", edit=('alpha="off"', "alpha=0.5"))
    kl = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-6:]]
    assert kl[0] == 0
    assert kl[2] > 20 * kl[1] > 0
    assert kl[5] < kl[2] / 10


@pytest.mark.large
def test_the_figures_are_smollm2s(lesson):
    text = (corpus.folder() / "samples" / "wikitext2-test-head.txt").read_text("utf-8")
    names = {"qlab": qlab, "np": np}
    try:
        exec(lesson.unrun_lines(), names)
    except qlab.Error as problem:
        if "cannot be fetched" not in str(problem):
            raise
        pytest.skip(str(problem))
    model, tokens, values = names["model"], names["tokens"], names["values"][0]
    assert values[0, 1229] > 2500 > 20 > np.abs(values[1:]).max()

    lesson.says("later tokens look back at the first")
    tool = runpy.run_path(str(TOOL))
    right, clipped = (
        tool["log_probabilities"](model, tokens, each) for each in (values, values.clip(-20, 20))
    )
    assert divergences(right, clipped)[1:].mean() > 0.1

    with np.load(qlab.examples.path("shakespeare").with_name("smollm2-outlier.npz")) as stored:
        for name, measured in tool["measure"](model, text).items():
            if name != "treatments":
                room = 1e-5 if name == "divergences" else 1e-3
                np.testing.assert_allclose(stored[name], measured, 0.02, room)

    Lesson(20).says("most of SmolLM2's rows have 576 weights")
    shapes = [t.data.shape for t in model.tensors.values() if np.ndim(t.data) == 2]
    assert sum(rows for rows, n in shapes if n == 576) > 0.8 * sum(rows for rows, _ in shapes)
