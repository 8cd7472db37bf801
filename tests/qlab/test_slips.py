"""Whatever a newcomer passes by mistake either works, or gets a `qlab.Error` that helps."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import qlab
from qlab import exercises, plot, quant, testing, widgets

PARAMS = qlab.QuantParams(0.5, -128)


def transform(graph, each, **options):
    return qlab.transform(graph, each, **options)


def drawn_relu(draw):
    return draw.build(draw.op("relu", draw.tensor("float32", (1, 2))))


def things():
    """Give a tiny model and all that can be made of it, by the names that the calls below use."""
    b = qlab.Builder()
    weights = b.constant(np.float32([[1, 2], [3, -4]]))
    twin = b.build(b.op("fully_connected", b.input("x", "float32", (1, 2)), weights))
    x = np.float32([[0.5, 1], [-1, 0.25]])
    graph = qlab.quantize(twin, x)
    return {
        "graph": graph,
        "twin": twin,
        "x": x,
        "result": qlab.run(graph, x),
        "profile": qlab.profile(graph, x),
        "trace": qlab.transform(twin, "remove-unused-nodes"),
        "comparison": qlab.compare(twin, graph, x),
        "diff": qlab.diff(graph, x),
    }


THINGS = things()


def right_calls():
    """Give each public function with arguments that are right."""
    graph, twin, x, result, profile, trace, comparison, diff = THINGS.values()
    codes = {"params": PARAMS, "dtype": "int8"}
    span = {"low": -1.0, "high": 1.0}
    return {
        qlab.load: {"path": qlab.examples.path("digits-int8")},
        qlab.save: {"graph": graph, "path": "model.tflite"},
        qlab.infer: {"graph": graph},
        qlab.computable_tensors: {"graph": graph},
        qlab.run: {"graph": graph, "x": x, "arithmetic": None, "backend": "numpy", "threads": 1}
        | {"keep": "all", "outputs": None},
        qlab.plan: {"graph": graph, "node": 0, "arithmetic": None},
        qlab.audit: {"graph": graph, "rules": None},
        qlab.info: {"graph": graph, "shapes": None},
        plot.memory: {"model": graph},
        qlab.profile: {"graph": graph, "data": x, "executor": None},
        qlab.compare: {"float_graph": twin, "graph": graph, "data": x}
        | {"executor": None, "metric": None},
        qlab.explain: {"graph": graph, "x": x, "node": 0, "index": None, "output": 0},
        qlab.diff: {"graph": graph, "x": x, "against": "xnnpack"},
        qlab.verify: {"trace": trace, "data": x},
        transform: {"graph": graph, "each": "remove-unused-nodes", "overrides": None, "skip": ()},
        qlab.QuantParams: {"scale": 0.5, "zero_point": 0, "axis": None},
        graph.node: {"ref": 0},
        result.real: {"name": graph.outputs[0]},
        result.__getitem__: {"name": graph.outputs[0]},
        profile.__getitem__: {"name": graph.outputs[0]},
        trace.after: {"step": 0},
        quant.quantize: {"values": x, **codes, "rounding": "floor"},
        quant.dequantize: {"codes": [1, 2], "params": PARAMS, "dtype": "float32"},
        quant.unclamped_codes: {"values": x, "params": PARAMS},
        quant.representable_range: codes,
        quant.activation_clamp: {"activation": "relu", **codes},
        quant.choose_params: {**span, "dtype": "int8"},
        quant.code_range: {"spec": "int8"},
        quant.is_integer: {"dtype": np.dtype("int8")},
        quant.fake_quant: {"values": x, **span, "bits": 8},
        quant.minmax_code: {"value": 0.5, **span, "dtype": "uint8"},
        quant.round_to_whole: {"values": x, "mode": "floor"},
        quant.shift_half_up: {"values": [5], "bits": 1},
        quant.shift_half_away: {"values": [5], "bits": 1},
        quant.high_multiply: {"first": [5], "second": 1},
        quant.wrap_int32: {"values": [5]},
        quant.Multiplier.from_real: {"real": 0.25},
        quant.Multiplier.from_fixed_point: {"mantissa": 1 << 30, "exponent": -1},
        quant.RESCALES["double"]: {"values": [5], "multiplier": quant.Multiplier.from_real(0.25)},
        plot.graph_svg: {"graph": graph},
        plot.growth: {"diff": diff},
        plot.ranking: {"comparison": comparison},
        plot.integer_share: {"trace": trace},
        plot.ranges: {"graph": graph, "profile": profile, "nodes": None},
        qlab.examples.load: {"name": "digits-int8"},
        exercises.broken_model: {"number": 1},
        exercises.check: {"name": "to_code", "answer": round},
        testing.check_format: {"suffix": ".tflite", "graphs": drawn_relu, "trials": 1},
        testing.check_pass: {"each": "remove-unused-nodes", "graphs": drawn_relu, "trials": 1},
        partial(testing.check_kernel, "neg"): {"reference": np.negative, "types": ["float32"]}
        | {"tolerance": 0.5, "trials": 1},
        qlab.report: {"graph": graph, "path": "report.html", "data": None, "twin": None},
        widgets.stepper: {"trace": trace, "step": 0},
        widgets.explorer: {"model": graph, "profile": None, "node": 0},
        widgets.explainer: {"graph": graph, "x": x[0], "node": 0, "index": None},
        widgets.what_if: {"graph": graph, "data": x, "labels": None, "twin": None}
        | {"layer": None, "changes": None},
        widgets.quantizer: {"data": None, "bits": 3, "low": None},
        widgets.format_grids: {"values": x, "formats": "q4_0", "layer": None, "row": 0, "zoom": 1},
        widgets.error_vs_bits: {"values": graph, "formats": "q4_0", "layer": None, "chosen": None},
        widgets.range_vs_clamp: {"scale": 0.1, "zero_point": 0, "dtype": "int8", **span},
        widgets.dequantization_past_relu: {"scales": [0.02], "subtract": "keep"},
        widgets.fixed_point: {"accumulator": 5, "multiplier": 0.25, "rule": "double"},
    }


SLIPS = [*THINGS.values(), None, 3, 0.1, "model.tflite", (0.1, 0), ["k"], {"k": 1}]
CALLS = right_calls()
SLOW = (widgets.format_grids, widgets.error_vs_bits)  # most slips are values that they can draw
FUNCTIONS = [pytest.param(f, marks=[pytest.mark.large] * (f in SLOW)) for f in CALLS]


@pytest.mark.filterwarnings("ignore::qlab.DataWarning")
@pytest.mark.parametrize(
    "function", FUNCTIONS, ids=lambda f: getattr(f, "__name__", type(f).__name__)
)
def test_anything_in_any_place_works_or_gets_an_error_of_one_line(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    messages = []
    for name in CALLS[function]:
        for slip in SLIPS:
            try:
                with suppress(AssertionError):  # which is how qlab.testing gives a verdict
                    function(**CALLS[function] | {name: slip})
            except qlab.Error as problem:
                messages.append(str(problem))
    assert messages
    assert [message for message in messages if "\n" in message] == []


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("qlab.audit(graph, x)", "takes no data, but qlab.profile(graph, data)"),
        ("qlab.infer(trace)", "trace.graph"),
        ("qlab.run(x, graph)", "Expected a qlab.Graph"),
        ("qlab.compare(twin, graph, x, metric=[0, 1])", "must be a function, such as lambda"),
        ("qlab.examples.load('mine.tflite')", "qlab.load(path)"),
        ("plot.ranking(profile)", "qlab.compare(float_graph, graph, data) gives, not <Profile>"),
        ("plot.growth(profile)", "qlab.diff(graph, x)"),
        ("widgets.explorer(trace)", "trace.graph"),
        ("quant.quantize(x, 0.1, 'int8')", "qlab.QuantParams(scale, zero_point) gives, not 0.1"),
        ("quant.dequantize([1], (0.1, 0))", "qlab.QuantParams(scale, zero_point)"),
        ("quant.dequantize([1], PARAMS, 'int8')", "cannot be int8. Leave it out"),
        ("quant.dequantize([1, 2, 3], qlab.QuantParams([1, 2], axis=0))", "do not fit"),
        ("quant.choose_params(x, 1, 'int8')", "low must be one number"),
        ("quant.shift_half_up(2.5, 1)", "whole numbers"),
        ("np.argmax(qlab.run(twin, x, outputs=['x', *twin.outputs]))", "result.outputs[0]"),
    ],
)
def test_the_error_says_what_to_write(call, advice):
    with pytest.raises(qlab.Error, match=re.escape(advice)):
        eval(call, globals(), THINGS)


def test_numpy_takes_a_result_as_its_only_output():
    result = qlab.run(THINGS["twin"], [[1.0, 2.0], [1.0, -1.0]])
    assert np.asarray(result).tolist() == [[5, -5], [-1, 7]]
    assert np.argmax(result, axis=1).tolist() == [0, 1]


def test_one_name_stands_for_a_list_and_a_node_for_its_output():
    graph, x = qlab.examples.load("digits-int8"), qlab.examples.samples().x[:1]
    node = graph.nodes[2]
    (tensor,) = node.outputs
    for ref in (2, node.name, tensor, node):
        (label,) = plot.ranges(graph, nodes=ref).axes[0].get_yticklabels()
        assert label.get_text() == node.name
    result = qlab.run(graph, x, keep=node.name)
    assert result[node.name] is result[tensor]
    assert qlab.profile(graph, x)[node.name].tensor.name == tensor
    assert qlab.diff(graph, x, {node.name: result[tensor]}).nodes[0].tensor == tensor
    for view in (widgets.explorer(graph), widgets.explainer(graph, x)):
        assert view.set(node=tensor).settings["node"] == node.name
    assert widgets.what_if(graph, x).set(layer=tensor).settings["layer"] == node.name


def accuracy(labels):
    """The model's outputs are (2.5, -2.5) and (-0.5, -4), so it says class 0 both times."""
    return widgets.what_if(THINGS["graph"], THINGS["x"], labels).score.accuracy


@pytest.mark.parametrize(
    "labels",
    [[0, 1], ["0", " 1"], np.array(["0", "1"], object), [[0.0], [1.0]], np.eye(2), range(2)],
    ids=repr,
)
def test_labels_come_in_many_forms(labels):
    assert accuracy(labels) == 0.5


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["cat", "dog"], "class_names.index"),
        ([1, 2], "from 0 to 1"),
        ([0, 0.5], "0.5 is no class"),
        ([0, 1, 1], "3 labels for 2 samples"),
        (np.eye(2)[[0, 1, 1]], "3 labels for 2 samples"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(labels, message):
    with pytest.raises(qlab.Error, match=message):
        accuracy(labels)


def test_a_list_of_passes_stands_for_its_items():
    names = ["remove-unused-nodes", "fold-constants"]
    assert list(qlab.transform(THINGS["graph"], names).passes) == names


def test_a_files_name_for_several_nodes_finds_the_layer_among_them():
    graph, twin = qlab.examples.load("digits-int8"), qlab.examples.load("digits-float")
    x, pair = qlab.examples.samples().x[:2], ("add_3", "max_pool2d_4")
    nodes = [replace(node, alias="block") if node.name in pair else node for node in graph.nodes]
    graph = replace(graph, nodes=nodes)
    assert widgets.what_if(graph, x, layer="block").settings["layer"] == "add_3"
    assert qlab.compare(twin, graph, x)["block"].name == "add_3"
