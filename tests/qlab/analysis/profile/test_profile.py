import tracemalloc

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support import corpus

X, _ = qlab.examples.samples()


def doubling_layer(activation, output):
    """y = 2 x, where the input's code is x itself."""
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 1), QuantParams(1.0))
    weights = b.constant(np.int8([[2]]), quant=QuantParams(1.0))
    return b.build(
        b.op("fully_connected", x, weights, activation=activation, quant=output, name="y")
    )


@pytest.mark.parametrize(
    ("activation", "output", "expected"),
    [
        # The values are -200, -2, 0, 2, 4, 6, 8 and 200: (below, above, clipped, codes in use).
        ("none", QuantParams(1.0), (1, 1, 2, 8)),
        ("relu", QuantParams(1.0), (2, 1, 1, 6)),
        ("relu6", QuantParams(1.0), (2, 2, 0, 4)),
        ("relu6", QuantParams(0.02, -128), (2, 3, 1, 4)),  # it ends at 5.1, and so clips the 6
        ("none", QuantParams(1.0, -128), (2, 0, 2, 6)),
    ],
)
def test_counts_by_hand(activation, output, expected):
    x = np.int8([[-100], [-1], [0], [1], [2], [3], [4], [100]])
    seen = qlab.profile(doubling_layer(activation, output), x)["y"]
    assert (seen.count, (seen.below, seen.above, seen.clipped, seen.codes_used)) == (8, expected)


def test_the_histogram_shows_values_beyond_the_type():
    seen = qlab.profile(doubling_layer("relu", QuantParams(1.0)), np.int8([[-100], [5], [5]]))["y"]
    centres = (seen.edges[1:] + seen.edges[:-1]) / 2
    filled = dict(zip(centres[seen.histogram > 0], seen.histogram[seen.histogram > 0], strict=True))
    assert filled == {-200: 1, 10: 2}


def test_a_range_that_stands_in_for_a_relu_is_no_worry_but_a_clipped_input_is():
    graph = doubling_layer("none", QuantParams(1.0, -128))
    assert "no clipping to worry" in str(qlab.profile(graph, np.float32([[-50], [50]])))
    assert "the input x clips most, 50%" in str(qlab.profile(graph, np.float32([[-500], [50]])))


@pytest.mark.parametrize("name", ["digits-int8", "digits-float", "digits-mixed", "digits-qdq"])
def test_the_counts_do_not_depend_on_the_batches(name):
    graph = corpus.load(name)
    whole = qlab.profile(graph, X[:70])
    assert whole.to_dict() == qlab.profile(graph, iter(np.split(X[:70], [1, 5, 69]))).to_dict()
    assert whole.samples == 70


def test_counts_equal_those_of_kept_tensors():
    for name in ("digits-int8", "digits-float"):
        graph = corpus.load(name)
        run = qlab.run(graph, X, keep="all")
        for tensor, seen in qlab.profile(graph, X).items():
            assert seen.count == run[tensor].size
            if seen.clamp:
                assert seen.codes_used == len(np.unique(run[tensor]))
                assert seen.above <= np.sum(run[tensor] == seen.clamp.high)
            else:
                assert np.array_equal(seen.histogram, np.histogram(run[tensor], seen.edges)[0])
                assert (seen.lowest, seen.highest) == (run[tensor].min(), run[tensor].max())


@pytest.mark.parametrize(
    "name",
    [*corpus.STATEFUL_MODELS, "ssd_mobilenet_v1_uint8", "arm_ds_cnn_int16x8", "yamnet_mixed_int8"],
)
def test_odd_models(name):
    graph = corpus.load(name)
    calls = [corpus.feed(graph, call) for call in corpus.varied_inputs(graph, 2)]
    profile = qlab.profile(graph, calls)
    assert profile.samples == 2
    assert all(seen.count % 2 == 0 for seen in profile.values())
    assert len(profile) > len(graph.nodes) / 2


def test_memory_does_not_grow_with_the_samples():
    graph, peaks = corpus.load("digits-int8"), []
    for count in (3, 30):
        tracemalloc.start()
        qlab.profile(graph, (X[:64] for _ in range(count)), backend="numpy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] <= 1.2 * peaks[0]


def test_a_loader_may_reuse_its_buffer():
    def loader(buffer=np.empty_like(X[:2])):  # noqa: B008
        for start in range(0, 8, 2):
            buffer[:] = X[start : start + 2]
            yield buffer

    graph = corpus.load("digits-float")
    assert qlab.quantize(graph, loader()) == qlab.quantize(graph, X[:8])


def test_the_range_plot_lays_the_values_under_the_bounds():
    graph = doubling_layer("relu", QuantParams(1.0))
    profile = qlab.profile(graph, np.int8([[-10], [5], [100]]))
    shapes = {p.get_gid(): p for p in qlab.plot.ranges(graph, profile).axes[0].patches}
    for name, value in (("cut", -20), ("kept", 10), ("clipped", 200)):
        x, y = shapes[name].get_xy().T
        assert x[y == y.min()].mean() == pytest.approx(value, abs=3)
    assert "33.3% clipped" in repr(qlab.widgets.explorer(graph, profile))
    with pytest.raises(qlab.Error, match="another graph"):
        qlab.plot.ranges(corpus.load("digits-int8"), profile)


def test_a_progress_bar_shows_for_long_work_only(monkeypatch, capsys):
    graph = corpus.load("digits-int8")
    monkeypatch.setenv("QLAB_PROGRESS", "1")
    for seconds, shown in ((1e9, False), (0, True)):
        monkeypatch.setattr("qlab.support.progress._QUIET_SECONDS", seconds)
        qlab.profile(graph, X)
        assert ("64/360" in capsys.readouterr().err) == shown
