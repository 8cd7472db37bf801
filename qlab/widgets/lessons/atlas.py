"""Any pass on its own small example: the graph, the checks, the ranges and the output."""

import inspect
import re
from functools import partial
from html import escape
from typing import Any

import ipywidgets
import numpy as np

from qlab.analysis.pass_effect import PassEffect, pass_effect
from qlab.plot.figures.pass_effect import draw_pass_effect, left_out, pass_effect_figure, reach_of
from qlab.plot.graph.diagrams import change_drawing, graph_drawing
from qlab.plot.kit.live import LiveFigure
from qlab.records import Menu, Pass, PassExample, Pipeline, Slider
from qlab.registry import current_registry
from qlab.support.errors import Error, check_choice
from qlab.support.text import counted, join_words, printable
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, verdict_of
from qlab.widgets.kit.view import View

_HEADROOM = 1.15  # so that the axes stay still while a range grows a little
_MOST_OTHER_DECISIONS = 3
_FLOAT_NOISE = 1e-5  # of the largest output; a smaller change differs from machine to machine


def atlas(name: str, /, **settings: Any) -> View:
    """Show a pass on its example: before and after, its checks, and each range against its clamp.

    Move a control across the rule's boundary, and the decision flips. `settings` are values for the
    example's controls to start at.
    """
    each = _pass_named(name)
    if (example := each.example) is None:
        raise Error(
            f"The pass {name} has no example. Give it one: @qlab.rule(..., example=...) takes a "
            "function that is decorated with @qlab.pass_example."
        )
    for control in settings:
        check_choice("control", control, example.controls)
    start = example.applies | settings
    panel = {key: _widget(key, control, start[key]) for key, control in example.controls.items()}
    presets = {"it applies": example.applies}
    if example.declines:
        presets["it declines"] = example.applies | dict(example.declines)
    effects = [pass_effect(each, *example.at(**values)) for values in presets.values()]
    figure = pass_effect_figure(effects)
    scene = partial(_scene, each, example, figure, _HEADROOM * (reach_of(effects[0]) or 1))
    # The checks stand below two pictures, so the answer is repeated where the hand is.
    answer = ipywidgets.HTML(layout={"width": "99%"})
    rows = [_introduction(each, example), *panel.values(), answer]
    view = View(f"atlas {name!r}", panel, scene, figure, presets=presets, rows=rows)

    def repeat_answer(_: object = None) -> None:
        answer.value = f"<b>{escape(printable(view.scene.verdict))}</b>"

    view.words.observe(repeat_answer, "value")
    repeat_answer()
    return view


def _pass_named(name: str) -> Pass:
    passes = current_registry().passes
    check_choice("pass", name, passes)
    if isinstance(found := passes[name], Pipeline):
        members = join_words(member for stage in found.stages.values() for member in stage)
        raise Error(f"{name} is a pipeline. Name one of its passes: {members}.")
    return found


def _widget(name: str, control: Slider | Menu, value: Any) -> Any:
    title = name.replace("_", " ")
    if isinstance(control, Menu):
        return controls.menu(title, value, control.choices, help=control.help)
    if control.step is None:
        ends = int(control.low), int(control.high)
        return controls.integer_slider(title, value, *ends, help=control.help)
    return controls.real_slider(
        title, value, control.low, control.high, control.step, help=control.help
    )


def _introduction(each: Pass, example: PassExample) -> Any:
    """Make the words above the controls: what the pass does, and what to try."""
    parts = [escape(each.summary)]
    if hint := inspect.getdoc(example.build):
        parts.append(f"<b>Try this.</b> {escape(hint)}")
    text = re.sub(r"`(.+?)`", r"<code>\1</code>", "<br>".join(filter(None, parts)))
    return ipywidgets.HTML(f'<div style="line-height:1.5">{text}</div>', layout={"width": "99%"})


def _scene(
    each: Pass, example: PassExample, figure: LiveFigure, reach: float, /, **values: Any
) -> Scene:
    graph, options = example.at(**values)
    effect = pass_effect(each, graph, options)
    others = [other for other in effect.trace.decisions if other is not effect.decision]
    facts = [("also", str(other)) for other in others[:_MOST_OTHER_DECISIONS]]
    if len(others) > _MOST_OTHER_DECISIONS:
        facts.append(("also", counted(len(others) - _MOST_OTHER_DECISIONS, "more decision")))
    facts += [("guarantee", each.guarantee), ("the output", _output_change(each, effect))]
    if names := left_out(figure, effect):
        facts.append(("not plotted", join_words(names)))
    draw = partial(draw_pass_effect, effect=effect, least_reach=reach)
    if (decision := effect.decision) is None:
        verdict = "The rule finds nothing to decide in this graph."
        return Scene(verdict, facts, draw=draw, drawing=graph_drawing(graph))
    drawing = change_drawing(graph, effect.trace.graph, decision.node)
    return Scene(verdict_of(decision), facts, decision, draw, drawing)


def _output_change(each: Pass, effect: PassEffect) -> str:
    if effect.outputs is None or (change := effect.largest_change) is None:
        return f"is unknown. {effect.obstacle}"
    old = effect.outputs[0]
    if change > _FLOAT_NOISE * np.abs(old).max(initial=0, where=np.isfinite(old)):
        return f"moves by up to {change:.2g}"
    is_exact = change == 0 and (each.guarantee == "bit-exact" or not effect.trace.applied)
    return "is the same" if is_exact else "is the same, to within float error"
