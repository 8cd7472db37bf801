"""`qlab.finetune`, with LiteRT and ONNX Runtime as the judges of the saved file."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab.training.loop import Settings
from qlab.training.run import Job
from support import corpus
from support.agreement import decibels, outputs_in_litert

pytestmark = pytest.mark.filterwarnings("ignore::qlab.QualityWarning")

X, Y = qlab.examples.samples()
DIGITS = qlab.examples.load("digits-float")
ROUGH = {"weight_bits": 2, "weight_rounding": "nearest", "bias_correction": False}
ROWS = np.random.default_rng(0).normal(size=(600, 8)).astype(np.float32)
SOME = ROWS[:200]


def small(between="relu", shape=(1, 8)):
    """Two dense layers with an op between them. It takes a millisecond to train for a step."""
    rng, b = np.random.default_rng(1), qlab.Builder()
    x = b.input("x", "float32", shape)
    for name, size in (("hidden", (16, 8)), ("y", (4, 16))):
        weights, bias = (b.constant(np.float32(rng.normal(size=s) / 3)) for s in (size, size[0]))
        x = b.op("fully_connected", x, weights, bias, name=name)
        x = b.op(between, x, name="between") if name == "hidden" else x
    return b.build(x)


def reals(graph, x):
    return qlab.run(graph, x).real(graph.outputs[0])


def gain(model, x, others, **options):
    """Give the dB that a short training adds to `quantize`'s, on other samples."""
    own = {
        name: options.pop(name)
        for name in ("steps", "learning_rate", "held_back")
        if name in options
    }
    graphs = qlab.quantize(model, x, **options), qlab.finetune(model, x, **own, **options)
    before, after = (decibels(reals(graph, others), reals(model, others)) for graph in graphs)
    return after - before


def last_state(model, x, steps=3, **options):
    """Give the model at the start and after some bold steps, whether or not they helped."""
    seen = []
    job = Job.of(model, x, None, Settings(steps, learning_rate=2), options)
    assert not job.train(lambda step, state, graph: seen.append(graph)).breakdown
    return seen[0], seen[-1]


def changed(first, last, field):
    return [
        name
        for name, tensor in first.tensors.items()
        if not np.array_equal(getattr(tensor, field), getattr(last.tensors[name], field))
    ]


@pytest.mark.large
def test_two_bit_digits_learn_and_litert_gives_the_same_integers(tmp_path):
    start = qlab.quantize(DIGITS, X[:60], **ROUGH)
    graph = qlab.finetune(DIGITS, X[:60], steps=40, learning_rate=0.04, **ROUGH)
    exact, found = reals(DIGITS, X[200:]), outputs_in_litert(graph, X[200:], tmp_path)
    assert decibels(found, exact) > decibels(reals(start, X[200:]), exact) + 2
    assert (graph.nodes, graph.name) == (start.nodes, start.name)
    for tensor in graph.tensors.values():
        assert tensor.type_name == start.tensors[tensor.name].type_name
        assert tensor.type_name != "int4" or np.abs(tensor.data).max() == 1
    assert not qlab.audit(graph).at_least("error")
    assert {graph.node(n).outputs[0] for n in ("conv2d_0", "add_3")} < {
        *changed(start, graph, "quant")
    }


@pytest.mark.parametrize(
    "options",
    [
        {"activations": "int16", "weight_bits": 4},
        {"per_channel": False, "weight_bits": 3, "float_edges": True},
        {"skip": ["conv2d_2"], "overrides": {"conv2d_5": {"activations": "int16"}}},
    ],
    ids=str,
)
def test_each_state_is_a_file_that_litert_runs(options, tmp_path):
    first, last = last_state(DIGITS, X[:12], weight_rounding="nearest", **options)
    assert changed(first, last, "data")
    outputs_in_litert(last, X[:4], tmp_path)


def test_scales_that_must_stay_or_be_shared():
    overrides = {"conv2d_0": {"output_range": (0, 3)}}
    first, last = last_state(DIGITS, X[:12], overrides=overrides)
    kept = {*first.inputs, *first.outputs, first.node("conv2d_0").outputs[0]}
    assert kept.isdisjoint(changed(first, last, "quant"))
    for name in ("max_pool2d_4", "concat_8", "average_pool2d_9"):
        node = last.node(name)
        assert len({last.tensors[each].quant for each in (*node.inputs, *node.outputs)}) == 1
        assert node.outputs[0] in changed(first, last, "quant")


@pytest.mark.parametrize(
    "options",
    [
        {"weight_bits": 2, "per_channel": False},
        {"weight_bits": 2, "activations": "dynamic"},
        {"weights": "int2_block4", "activations": "float"},
        {"weights": "nf4", "activations": "float8_e4m3fn"},
        {"weights": "mxfp4", "activations": "float"},
        {"weights": "q4_1", "activations": "int8"},
    ],
    ids=str,
)
def test_each_kind_of_model_gains(options):
    model, quick = small(), {"steps": 40, "learning_rate": 0.04, "weight_rounding": "nearest"}
    assert gain(model, ROWS[:400], ROWS[400:], held_back=0.5, **quick, **options) > 0.2


@pytest.mark.parametrize("name", ["q4_k", "nvfp4", "iq4_nl", "bfloat16"])
def test_a_number_format_keeps_its_scales_and_its_grid(name):
    first, last = last_state(small(), ROWS[:20], weights=name, activations="float")
    assert not changed(first, last, "quant")
    codes = [last.tensors[n] for n in changed(first, last, "data") if last.tensors[n].quant]
    assert len(codes) == 2
    for tensor in codes:
        grid = tensor.quant.format.grid
        assert np.isin(grid.decode(tensor.data), grid.levels).all()


@pytest.mark.large
def test_the_transformer_gains():
    model, (x, others, _) = qlab.examples.load("planted-transformer"), qlab.examples.token_samples()
    assert gain(model, x, others, steps=20, learning_rate=0.04, **ROUGH) > 0.5


def test_labels_teach_what_the_float_model_does_not_know():
    labels = (ROWS[:, 0] > 0).astype(int)
    options = {"weight_bits": 4, "steps": 60, "learning_rate": 0.5}
    graph = qlab.finetune(small(), ROWS[:100], labels=np.eye(4)[labels[:100]], **options)
    before, after = (
        np.mean(reals(g, ROWS[100:]).argmax(1) == labels[100:]) for g in (small(), graph)
    )
    assert before < 0.6 < 0.85 < after


def test_a_layer_that_does_not_learn_keeps_a_bias_that_fits():
    model = small()
    aside = replace(model.node("y"), name="aside", outputs=("aside",))
    tensors = {**model.tensors, "aside": replace(model.tensors["y"], name="aside")}
    model = replace(model, nodes=(*model.nodes, aside), tensors=tensors, outputs=("y", "aside"))
    job, seen = Job.of(model, ROWS[:20], [0] * 20, Settings(3, learning_rate=2), ROUGH), []
    job.train(lambda step, state, graph: seen.append(graph))
    assert changed(seen[0], seen[-1], "data")
    x, weights, bias = (seen[-1].tensors[name].quant for name in seen[-1].node("aside").inputs)
    assert bias.scale == pytest.approx(x.scale * weights.scale)


def test_the_seed_decides_and_the_form_of_the_data_does_not():
    def trained(data, seed):
        return qlab.finetune(small(), data, steps=10, learning_rate=0.2, seed=seed, **ROUGH)

    rows = ROWS[:24]
    assert trained(rows, 0) == trained((row[None] for row in rows), 0) != trained(rows, 1)


@pytest.mark.parametrize(
    ("shape", "data"),
    [
        (("batch", 8), ROWS[:40]),
        ((4, 8), ROWS[:40].reshape(10, 4, 8)),
        ((1, "tokens", 8), [ROWS[None, start : start + 2 + start % 3] for start in range(20)]),
    ],
    ids=["open batch", "fixed batch", "several lengths"],
)
def test_other_shapes_of_input(shape, data):
    assert changed(*last_state(small(shape=shape), data, **ROUGH), "data")


def test_no_steps_give_the_model_of_quantize():
    assert qlab.finetune(small(), SOME, steps=0, **ROUGH) == qlab.quantize(small(), SOME, **ROUGH)


def test_held_back_samples_only_judge_and_the_best_state_is_kept():
    job, graphs = Job.of(small(), SOME, None, Settings(20, learning_rate=0.2), ROUGH), {}
    outcome = job.train(lambda step, state, graph: graphs.update({step: graph}))
    held = np.concatenate([sample.inputs[0] for sample in job.held_back])
    assert (len(job.samples), len(held)) == (170, 30)
    errors = {n: np.sum((reals(g, held) - reals(small(), held)) ** 2) for n, g in graphs.items()}
    assert 0 < outcome.best_step == min(errors, key=errors.get) < 20
    assert outcome.graph == graphs[outcome.best_step]

    others = replace(job, held_back=job.samples[:3])
    others.train(lambda step, state, graph: graphs.update({-step: graph}))
    assert graphs[-20] == graphs[20]


def tanh_that(acts, at_call):
    """Give a gradient for tanh that does something else at one call."""
    calls = iter(range(1, 10_000))
    return qlab.Gradient(
        "tanh", lambda dy, x: acts(dy) if next(calls) == at_call else dy / np.cosh(x) ** 2
    )


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("acts", "words"),
    [(interrupt, "interrupted after 30 of"), (lambda dy: dy * np.nan, "diverged after 30 of")],
)
def test_an_early_end_is_reported_and_loses_nothing(acts, words):
    model, options = small("tanh"), {"steps": 2000, "learning_rate": 0.003, **ROUGH}
    with qlab.register(tanh_that(acts, 31)), pytest.warns(qlab.QualityWarning, match=words):
        graph = qlab.finetune(model, SOME, held_back=0.5, **options)
    graphs = qlab.quantize(model, SOME, **ROUGH), graph
    before, after = (decibels(reals(each, SOME), reals(model, SOME)) for each in graphs)
    assert after > before


def test_training_starts_from_a_model_which_has_not_seen_the_held_back_samples():
    job = Job.of(small(), ROWS[:24], None, Settings(0, held_back=0.5), {"weight_bits": 2})
    seen, held = (np.concatenate([x.inputs[0] for x in xs]) for xs in (job.samples, job.held_back))
    start, graphs = qlab.quantize(small(), seen, weight_bits=2), []
    outcome = job.train(lambda step, state, graph: graphs.append(graph))
    assert graphs == [start]
    error = reals(start, held) - reals(small(), held)
    loss = np.mean(error**2) / np.mean(reals(small(), seen) ** 2)
    assert outcome.losses == {0: pytest.approx(loss)}
    # With no step that beats the start, nothing is gained by leaving samples out.
    assert outcome.graph == qlab.quantize(small(), ROWS[:24], weight_bits=2) != start


def test_a_loss_that_grows_is_reported():
    with pytest.warns(qlab.QualityWarning, match="loss diverged.*learning_rate below 1e\\+06"):
        graph = qlab.finetune(small(), SOME, steps=5, learning_rate=1e6)
    assert graph == qlab.quantize(small(), SOME)


def test_the_verdict_is_on_the_trained_model():
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        options = {"weights": "int2_channel", "activations": "float", "weight_rounding": "nearest"}
        qlab.finetune(small(), SOME, steps=1, learning_rate=1e-12, **options)
    assert [str(each.message).split(":")[0] for each in told] == [
        "Training did not help",
        "The trained model is still poor",
    ]


def test_a_plugin_brings_its_gradient_and_an_op_with_none_is_named():
    @qlab.op("cube")
    def cube(site, x):
        return qlab.plan_over_reals(site, lambda x: x**3, x)

    with qlab.register(cube):
        with pytest.raises(qlab.Error, match="no gradient for the op 'cube'.*qlab.gradient"):
            qlab.finetune(small("cube"), SOME, steps=1)
        with qlab.register(qlab.Gradient("cube", lambda dy, x: 3 * x * x * dy), "its gradient"):
            assert (
                gain(small("cube"), SOME, ROWS[200:], steps=80, learning_rate=0.04, **ROUGH) > 0.5
            )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": ROWS[:1]}, "has 1 sample"),
        ({"data": None, "activations": "float"}, "needs data"),
        ({"steps": -1}, "steps must be 0 or more"),
        ({"steps": 2.5}, "steps must be one whole number"),
        ({"batch_size": 0}, "batch_size must be 1 or more"),
        ({"learning_rate": float("nan")}, "learning_rate must be finite"),
        ({"held_back": 1}, "a share between 0 and 1"),
        ({"shift_images": "no"}, "must be True or False"),
        ({"data": np.r_[ROWS[:7], ROWS[:1] * np.nan], "activations": "float"}, "Sample 7 has NaN"),
        ({"seed": -1}, "seed must be 0 or more"),
        ({"weight_bit": 2}, "Did you mean 'weight_bits'"),
        ({"labels": [0, 1]}, "2 labels for 20 samples"),
        ({"labels": [4] * 20}, "The label 4 is no class"),
        ({"skip": "op:fully_connected"}, "nothing to learn"),
    ],
    ids=str,
)
def test_bad_arguments(arguments, words):
    with pytest.raises(qlab.Error, match=words):
        qlab.finetune(small(), **{"data": ROWS[:20], **arguments})


def test_a_node_that_cannot_run_is_named_though_the_labels_do_not_need_it():
    model, odd = small(), qlab.Node("odd", "mystery", ("between",), ("z",))
    tensors = {**model.tensors, "z": replace(model.tensors["between"], name="z")}
    model = replace(model, nodes=(*model.nodes, odd), tensors=tensors, outputs=("y", "z"))
    with pytest.raises(qlab.Error, match="Node odd"):
        qlab.finetune(model, ROWS[:20], labels=[0] * 20)


def test_a_model_with_state_is_refused():
    with pytest.raises(qlab.Error, match="keeps state"):
        qlab.finetune(corpus.load("mnist_lstm_int8"), SOME)


@pytest.mark.large
def test_a_byte_budget_still_holds(tmp_path):
    options = {"max_bytes": 8400, "target": "tflite-micro", "weight_rounding": "nearest"}
    qlab.save(qlab.finetune(DIGITS, X[:60], steps=40, **options), path := tmp_path / "m.tflite")
    assert path.stat().st_size <= 8400
    assert not qlab.audit(qlab.load(path), target="tflite-micro").at_least("error")


@pytest.mark.large
def test_two_bit_resnet_gains_a_decibel_in_litert(tmp_path):
    images, model = corpus.sample("cifar10.npz"), corpus.load("mlperf_resnet8_f32")
    x, y = np.float32(images["x"]), images["y"][250:]
    start = reals(qlab.quantize(model, x[:250], weight_bits=2), x[250:])
    graph = qlab.finetune(model, x[:250], weight_bits=2)
    found, exact = outputs_in_litert(graph, x[250:], tmp_path), reals(model, x[250:])
    assert np.mean(found.argmax(1) == y) >= np.mean(start.argmax(1) == y)
    assert decibels(found, exact) >= decibels(start, exact) + 1
