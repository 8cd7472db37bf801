"""Time a slider tick in each view, beside the same plot under `ipywidgets.interact`.

    python benchmarks/widgets.py

Both sides compute the same numbers and draw the same marks. The peer does what a plotting function
under `interact` does with Jupyter's inline back end: it makes a new figure, which is saved as a
PNG. Each round sweeps a slider of a new view from end to end, so the view pays for every
background that it has to draw. Neither side's time includes the trip to the browser.

The atlas is timed on its own, for the first slider of every example. Its target is 50 ms a tick.

The views of a model are timed on 500 layers, by choosing nodes all over it. `widgets.py deep` does
only that.
"""

import contextlib
import io
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import ipywidgets
import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.pylabtools import print_figure
from IPython.display import Image, display
from scaling import deep_model
from timing import Stopwatch

import qlab
from qlab import widgets
from qlab.plot.figures import clamp, code_maps, quantizer, rounding
from qlab.plot.graph import drawing

TICKS, ATLAS_TICKS, ROUNDS = 100, 20, 3
LAYERS, CHOSEN = 500, (250, 450, 251, 100, 350, 20)


def stepper() -> widgets.View:
    """Step through the removal of activations from the digits model."""
    graph = qlab.examples.load("digits-int8")
    return widgets.stepper(qlab.transform(graph, "remove-trivial-activation"))


def explainer() -> widgets.View:
    """Explain the first layer of the digits model."""
    return widgets.explainer(qlab.examples.load("digits-int8"), qlab.examples.samples().x[0])


# Each view, a way to make its empty figure, a slider, and the values that it goes through.
# The values are at least a step apart, so that each one redraws.
CASES = [
    (widgets.range_vs_clamp, clamp.clamp_figure, "zero_point", np.arange(-128, 128, 2)),
    (widgets.range_vs_clamp, clamp.clamp_figure, "scale", np.geomspace(1e-5, 1, TICKS)),
    (
        widgets.quantizer,
        lambda: quantizer.quantizer_figure(8),
        "high",
        np.linspace(0, 8, 81),
    ),
    (widgets.dequantizer, code_maps.dequantize_figure, "zero_point", np.arange(-128, 128, 2)),
    (widgets.minmax_relu, code_maps.minmax_figure, "high", np.linspace(-9, 12, TICKS)),
    (
        widgets.dequantization_past_relu,
        lambda: code_maps.two_orders_figure(3),
        "scale_0",
        np.linspace(-0.1, 0.1, 41),
    ),
    (widgets.fixed_point, rounding.rescale_figure, "accumulator", np.arange(-50, 50)),
    (explainer, rounding.element_figure, "axis_3", np.arange(1, 49) % 12),
    (stepper, None, "step", np.arange(1, 21) % 5),
]


def slider_of(view: widgets.View, name: str) -> ipywidgets.ValueWidget:
    """Give the part of a control that a hand drags."""
    return getattr(view.controls[name], "slider", view.controls[name])


def milliseconds_per_tick(slider: ipywidgets.ValueWidget, values: list) -> float:
    """Move a slider through some values."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        for value in values:
            slider.value = value
    return 1000 * (time.perf_counter() - start) / len(values)


def under_interact(view: widgets.View, make_figure, name: str) -> ipywidgets.ValueWidget:
    """Give a slider that redraws the view's plot in the usual way."""

    def plot(value) -> None:
        scene = view.make_scene(**{**view.settings, name: value})
        figure = drawing.to_figure(scene.drawing) if scene.drawing else make_figure()
        if scene.draw:
            scene.draw(figure)
        display(Image(print_figure(figure, "png")))

    own = slider_of(view, name)
    slider = type(own)(own.value, min=own.min, max=own.max)
    with contextlib.redirect_stdout(io.StringIO()):
        return ipywidgets.interactive(plot, value=slider).children[0]


def atlas_sweep(example: qlab.PassExample) -> tuple[str, list]:
    """Give an example's first slider, or else its first menu, and values that each redraw it."""
    controls = example.controls.items()
    name, control = min(controls, key=lambda item: isinstance(item[1], qlab.Menu))
    if isinstance(control, qlab.Menu):
        stops = list(control.choices)
    else:
        step = control.step or 1
        steps = np.linspace(0, round((control.high - control.low) / step), ATLAS_TICKS)
        stops = (control.low + step * np.unique(steps.astype(int))).tolist()
    there_and_back = (stops + stops[-2:0:-1]) * ATLAS_TICKS
    # The first stop is left out if the control is there already, as that would be no tick.
    return name, there_and_back[bool(stops[0] == control.value) :][:ATLAS_TICKS]


def time_the_atlas() -> None:
    """Print one line per example. Other programs slow the clock down, but hardly the CPU time."""
    print(f"\n{'atlas':36}{'slider':12}{'ms':>6}{'CPU ms':>8}")
    for each in qlab.current_registry().passes.values():
        if isinstance(each, qlab.Pass) and each.example:
            name, values = atlas_sweep(each.example)
            times = []
            for _ in range(ROUNDS):
                view, start = widgets.atlas(each.name), time.process_time()
                on_the_clock = milliseconds_per_tick(slider_of(view, name), values)
                times.append((on_the_clock, 1000 * (time.process_time() - start) / len(values)))
                view.close()
            on_the_clock, on_the_cpu = np.median(times, axis=0)
            print(f"{each.name:36}{name:12}{on_the_clock:6.1f}{on_the_cpu:8.1f}")


def deep_views() -> Iterator[tuple[str, Callable[[], widgets.View], str]]:
    """Give a title, a function that makes a view of a deep model, and the control of its node."""
    for repeats, layers in ((True, "alike"), (False, "unlike")):
        twin, graph, x = deep_model(LAYERS, repeats=repeats)
        for profile in (None, qlab.profile(graph, x)):
            title = f"explorer, layers {layers}" + ", profile" * bool(profile)
            yield title, partial(widgets.explorer, graph, profile), "node"
    trace = qlab.transform(twin, "to-integer", data=x)
    yield "explainer", partial(widgets.explainer, graph, x[0]), "node"
    yield "what_if", partial(widgets.what_if, graph, x), "layer"
    yield "stepper", partial(widgets.stepper, trace), "step"


def time_deep_views() -> None:
    """Print one line per view: the CPU time to make it, and to choose a node."""
    print(f"\n{f'{LAYERS} layers, CPU seconds':36}{'open':>7}{'median':>8}{'slowest':>9}")
    watch = Stopwatch(1, time.process_time)
    for title, make_view, control in deep_views():
        start = time.process_time()
        view, opening = make_view(), time.process_time() - start
        times = [watch.once(partial(view.set, **{control: index})) for index in CHOSEN]
        print(f"{title:36}{opening:7.2f}{np.median(times):8.3f}{max(times):9.3f}", flush=True)
        view.close()


def main() -> None:
    """Print one line per slider."""
    InteractiveShell.instance()
    time_deep_views()
    if sys.argv[1:] == ["deep"]:
        return
    print(f"\n{'view':26}{'slider':12}{'qlab ms':>8}{'interact ms':>13}  ratio (least to most)")
    for make_view, make_figure, name, values in CASES:
        ours, theirs = [], []
        for _ in range(ROUNDS):
            view = make_view()
            peer = under_interact(view, make_figure, name)
            ours.append(milliseconds_per_tick(slider_of(view, name), values.tolist()))
            theirs.append(milliseconds_per_tick(peer, values[1::4].tolist()))
        ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
        times = f"{statistics.median(ours):8.1f}{statistics.median(theirs):13.1f}"
        spread = f"{statistics.median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})"
        print(f"{make_view.__name__:26}{name:12}{times}  {spread}")
    time_the_atlas()


if __name__ == "__main__":
    main()
