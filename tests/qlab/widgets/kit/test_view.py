"""What all views have in common."""

import gc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import ipywidgets
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import qlab
from qlab import widgets
from support.views import pixels, positions

graph = qlab.examples.load("digits-int8")
trace = qlab.transform(graph, "remove-trivial-activation")
data, x = qlab.examples.samples().x[:2], qlab.examples.samples().x[0]
values = graph  # for the views that take an array or a graph

CALLS = [
    "range_vs_clamp()",
    "range_vs_clamp(low=-1, high=4)",
    "quantizer()",
    "quantizer(data)",
    "dequantizer()",
    "minmax_relu(high=12)",
    "dequantization_past_relu(scales=[0.5, 0.01])",
    "stepper(trace)",
    "explorer(graph)",
    "fixed_point()",
    "explainer(graph, x)",
    "what_if(graph, data)",
    "atlas('remove-trivial-activation')",
    pytest.param("format_grids(values, 'q4_0')", marks=pytest.mark.large),
    pytest.param("error_vs_bits(values, ['q4_0', 'int8'])", marks=pytest.mark.large),
]


@pytest.mark.parametrize("call", CALLS)
def test_the_line_of_python_gives_what_is_on_screen(call):
    view = eval(f"widgets.{call}")
    for name in view.settings:
        if name != "given":
            view.controls[name].value = positions(view.controls[name])[3 if name == "high" else 1]
    again = eval(view.code)
    assert (again.words.value, again.drawing.value) == (view.words.value, view.drawing.value)
    assert again.picture.value == view.picture.value  # so no old mark is left behind either


@pytest.mark.parametrize("call", CALLS)
def test_a_view_has_three_notebook_forms(call):
    view = eval(f"widgets.{call}")
    forms, _ = DisplayFormatter().format(view)
    assert forms["application/vnd.jupyter.widget-view+json"]["model_id"] == view.model_id
    assert forms["text/plain"].startswith(view.scene.verdict)
    assert forms["text/plain"] == repr(eval(f"widgets.{call}"))
    assert pixels(forms["image/png"]).shape[0] > sum(map(len, view.pictures())) > 200


def test_the_line_of_python_follows_the_notebooks_variables(monkeypatch):
    names, after_a_cell = {"qlab": qlab, "mine": trace, "trace": None}, []
    events = SimpleNamespace(
        register=lambda _, hook: after_a_cell.append(hook),
        unregister=lambda _, hook: after_a_cell.remove(hook),
    )
    shell = SimpleNamespace(user_ns=names, events=events)
    monkeypatch.setattr("qlab.support.ipython.shell", lambda: shell)
    view = widgets.stepper(trace, step=2)
    assert "stepper(mine, step=2)" in view.words.value
    names["mine"] = None
    after_a_cell[0]()
    assert "stepper(qlab.widgets.given[" in view.words.value
    assert eval(view.code, names).scene.decision is trace.decisions[2]
    view.close()
    assert trace not in widgets.given.values()
    assert len(after_a_cell) == 1  # that of the second view


def search(view, text):
    """Enter a text in a view's find box, and give the note beside it."""
    rows = (row.children for row in view.children[0].children if hasattr(row, "children"))
    box, note = next(row for row in rows if isinstance(row[0], ipywidgets.Combobox))
    box.value = text
    return note.value


@pytest.mark.parametrize("call", ["explorer(model)", "explainer(model, x)", "what_if(model, x)"])
def test_any_name_finds_its_node(call):
    nodes = tuple(replace(node, alias=f"File/{i}/Op") for i, node in enumerate(graph.nodes))
    view = eval(f"widgets.{call}", globals() | {"model": replace(graph, nodes=nodes)})
    names = {1: "File/1/Op", 2: nodes[2].outputs[0], 5: nodes[5].inputs[1], 0: graph.inputs[0]}
    for index, name in {**names, 11: " FULLY_conn", 7: "file/7"}.items():
        search(view, name)
        assert f"='{nodes[index].name}'" in view.code
    assert "No node or tensor has" in search(view, "nowhere")


def test_the_stepper_finds_a_step_and_labels_what_its_text_names():
    model = qlab.examples.load("digits-float")
    view = widgets.stepper(qlab.transform(model, "observe-ranges", data=x[np.newaxis]))
    search(view, name := model.node("conv2d_2").outputs[0])
    assert name in view.scene.verdict
    labels = [text.words for text in view.scene.drawing.texts]
    assert sum(label.endswith(f"{name[-20:]}:") for label in labels) == 2  # before and after
    assert "No step" in search(widgets.stepper(trace), "softmax_12")


def test_a_number_box_stays_within_its_ends():
    scale = widgets.range_vs_clamp().controls["scale"]
    box = scale.children[1]
    box.value = -3
    assert (box.value, scale.value, box.step) == (1e-5, 1e-5, 1e-6)


def open_widgets():
    return sum(
        issubclass(type(o), ipywidgets.Widget) and o.comm is not None for o in gc.get_objects()
    )


@pytest.mark.parametrize("call", [*CALLS, "what_if(graph, x).set(layer='conv2d_2')"])
def test_a_closed_view_is_freed_with_all_its_parts(call):
    before = open_widgets()
    view = eval(f"widgets.{call}")
    view.close()
    assert open_widgets() == before
    watcher = weakref.ref(view)
    del view
    gc.collect()
    assert watcher() is None


def test_blitting_gives_the_picture_that_a_full_redraw_gives():
    view = widgets.dequantizer(wrap=True).set(scale=0.02).set(scale=0.5, zero_point=3)
    np.testing.assert_array_equal(pixels(view.picture.value), view.figure.pixels()[..., :3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("range_vs_clamp(scale=0)", "scale must be above 0"),
        ("range_vs_clamp(zero_point=200)", "from -128 to 127"),
        ("range_vs_clamp(zero_point=0.5)", "whole number"),
        ("range_vs_clamp(low=0)", "both low and high"),
        ("range_vs_clamp(activation='gelu')", "no activation 'gelu'"),
        ("range_vs_clamp().set(test='float')", "cannot be set to 'float'"),
        ("range_vs_clamp().set(scael=1)", "Did you mean 'scale'"),
        ("quantizer([np.nan])", "no NaN"),
        ("minmax_relu(low=np.inf)", "finite"),
        ("dequantization_past_relu(scales=0.1)", "list of 1 to 6 scales"),
        ("stepper(graph)", "trace must be what qlab.transform"),
        ("stepper(trace, step=5)", "from 0 to 4"),
        ("explorer('missing.tflite')", "no file"),
    ],
)
def test_slips(call, message):
    with pytest.raises(qlab.Error, match=message):
        eval(f"widgets.{call}")


def test_the_stepper_shows_every_kind_of_step():
    b = qlab.Builder()
    untyped = b.build(b.op("relu", b.op("relu", b.input("x", "int8", (1,)))), infer=False)
    view = widgets.stepper(
        qlab.transform(replace(untyped, nodes=untyped.nodes[::-1]), "propagate-data-types")
    )
    _, previous, following = view.children[0].children[0].children
    previous.click()
    seen = []
    for _ in range(4):  # one more than there are steps
        seen.append((view.scene.decision.outcome, view.drawing.value.count(": unknown</text>")))
        assert "def propagate_data_types" in view.source.value
        following.click()
    assert seen == [("waiting", 2), ("applied", 3), ("applied", 1), ("applied", 1)]
    assert "✗ fails" in widgets.stepper(trace, step=4).words.value


def test_an_empty_trace_is_explained():
    assert (
        "There is no step"
        in widgets.stepper(qlab.transform(graph, "expand-dequantize")).words.value
    )


def test_a_slider_that_snaps_to_its_steps_leaves_the_value_exact():
    scale = widgets.range_vs_clamp(scale=0.05).controls["scale"]
    scale.slider.value = 10**-1.3
    assert scale.value == 0.05
    scale.slider.value = 10**-1.7
    assert scale.value == 0.02


def test_settings_may_come_in_any_order():
    view = widgets.what_if(graph, x).set(high=4.0, layer="conv2d_2")
    assert view.changes == {"conv2d_2": {"high": 4.0}}
