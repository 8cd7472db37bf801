"""The base of all views: controls, a picture that follows them, and the words that explain it."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets
import numpy as np
from traitlets import TraitError

from qlab.plot.graph.diagrams import fitting_html
from qlab.plot.graph.drawing import to_figure
from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure, drawable, small_png
from qlab.plot.kit.live import LiveFigure
from qlab.support import ipython
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import Array
from qlab.support.progress import Advance, bars_shown_by
from qlab.support.text import quoted
from qlab.widgets.kit import variables
from qlab.widgets.kit.controls import button, is_shown, show
from qlab.widgets.kit.scene import Scene, code_block
from qlab.widgets.kit.stand_in import VIEW_CLASS, StandIn

Settings = Mapping[str, Any]

_LETTERS_PER_LINE = 104
_LIVE_FORM = "application/vnd.jupyter.widget-view+json"


class View(ipywidgets.VBox):  # type: ignore[misc]
    """A live view. `make_scene` gets each control's value by its name, on every change.

    - `call`: the name of the function that makes this view and, after a space, its first arguments,
      as in "explainer graph, x". `code` starts with them.
    - `given`: those first arguments' values by name. In a notebook, `code` then calls them what
      the notebook does.
    - `spell`: turns the controls' values into that function's keyword arguments.
    - `presets`: buttons by title, each with the values to which it moves the controls.
    - `rows`: the widgets to show above the picture, if not simply the controls.
    """

    # ipywidgets 7 would show the view through this method, and leave the picture out.
    _ipython_display_ = None

    def __init__(
        self,
        call: str,
        controls: Mapping[str, Any],
        make_scene: Callable[..., Scene],
        figure: LiveFigure | None = None,
        *,
        presets: Mapping[str, Settings] | None = None,
        spell: Callable[[Settings], Settings] = dict,
        rows: Sequence[Any] | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> None:
        self.controls, self.presets = dict(controls), dict(presets or {})
        self.figure, self.make_scene = figure, make_scene
        self._call, self._spell, self._given = call, spell, dict(given or {})
        self._stand_in = StandIn(self._snapshot)
        self._holding = False
        self._events: Any = None  # `close` needs it even if the first scene fails
        fitting = {"align_self": "flex-start", "max_width": "100%", "margin": "2px 0"}
        self.picture = ipywidgets.Image(layout=fitting)
        self._bar = ipywidgets.FloatProgress(max=1, layout={"display": "none"})
        self._again = button("try again", self._refresh, help="Compute this setting again.")
        self.drawing, self.words, self.source = (ipywidgets.HTML() for _ in range(3))
        panel = [*(controls.values() if rows is None else rows)]
        wrapping = {"flex_flow": "row wrap", "max_width": "820px"}
        self._buttons = ipywidgets.HBox([*map(self._preset_button, self.presets)], layout=wrapping)
        super().__init__(
            [
                ipywidgets.HBox(panel, layout=wrapping),
                self._buttons,
                ipywidgets.HBox([self._bar, self._again]),
                self.picture,
                # In a narrow window the words go above the drawing, which may be tall.
                ipywidgets.HBox(
                    [self.drawing, self.words], layout={"flex_flow": "row wrap-reverse"}
                ),
                self.source,
            ]
        )
        self.add_class(VIEW_CLASS)
        for control in controls.values():
            control.observe(self._refresh, "value")
        self._refresh()
        # Any cell may give the name of the view's model to another one.
        self._events = shell.events if self._given and (shell := ipython.shell()) else None
        if self._events:
            self._events.register("post_run_cell", self._write_words)

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each control that is on screen."""
        return {name: each.value for name, each in self.controls.items() if is_shown(each)}

    @property
    def code(self) -> str:
        """The line of Python that gives what is on screen."""
        name, *subject = self._call.split(maxsplit=1)
        subject = [self._as_named(part) for text in subject for part in text.split(", ")]
        arguments = [f"{key}={value!r}" for key, value in self._spell(self.settings).items()]
        return f"qlab.widgets.{name}({', '.join([*subject, *arguments])})"

    def set(self, **settings: Any) -> "View":
        """Move controls, as a hand would, and redraw once."""
        for name in settings:
            check_choice("control", name, self.controls)
        with self.holding():
            # In the controls' own order, since one such as a layer resets those after it.
            for name in (name for name in self.controls if name in settings):
                control, value = self.controls[name], settings[name]
                if hasattr(control, "choice_for"):
                    value = control.choice_for(value)
                try:
                    control.value = value
                except TraitError:
                    raise Error(f"The control {name!r} cannot be set to {quoted(value)}.") from None
        return self

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Put off redrawing until the end of a `with` block."""
        outer, self._holding = self._holding, True
        try:
            yield
        finally:
            self._holding = outer
            self._refresh()

    def close(self) -> None:
        """Take the view off the screen, with all its parts, so that its memory can be freed."""
        # ipywidgets holds on to every open widget, and each control leads back to the view.
        if self.comm is not None:
            self._stand_in.close()
            if self._events:
                self._events.unregister("post_run_cell", self._write_words)
            for value in self._given.values():
                variables.forget(value)
            for part in _parts_of(self):
                part.close()
        super().close()

    def _as_named(self, argument: str) -> str:
        """Put the notebook's name for the value into an argument such as "graph" or "twin=twin"."""
        keyword, equals, name = argument.rpartition("=")
        if name not in self._given:
            return argument
        return keyword + equals + variables.expression_for(name, self._given[name])

    def _preset_button(self, title: str) -> Any:
        preset = self.presets[title]
        moves = ", ".join(f"{name.replace('_', ' ')} to {value}" for name, value in preset.items())
        return button(title, lambda: self.set(**self.presets[title]), help=f"Set {moves}.")

    def _refresh(self, _: object = None) -> None:
        if self._holding:
            return
        try:
            with bars_shown_by(self._progress_bar):
                self._show(self._scene_or_why_not())
        except BaseException as problem:  # the last result must not pass for this setting's
            is_interrupt = isinstance(problem, KeyboardInterrupt)
            cause = "was interrupted" if is_interrupt else f"failed with {problem!r}"
            self._show(Scene(f"The work {cause}, so there is no result for this setting."))
            show(self._again, True)
            raise

    def _scene_or_why_not(self) -> Scene:
        try:
            return self.make_scene(**self.settings)
        except Error as problem:
            return Scene(f"This setting is impossible. {problem}", draw=lambda _: None)

    def _show(self, scene: Scene) -> None:
        self.scene = scene
        show(self._again, False)
        show(self.picture, self.figure is not None and scene.draw is not None)
        if self.figure and scene.draw:
            self.picture.value = self.figure.redraw(scene.draw)
        self.drawing.value = fitting_html(scene.drawing) if scene.drawing else ""
        self.drawing.layout.flex = f"0 1 {scene.drawing.width if scene.drawing else 0:.0f}px"
        self._write_words()
        # On its own, so that it stays unfolded for as long as it stays the same.
        title = "<summary>The rule's source</summary>"
        self.source.value = scene.source and f"<details>{title}{code_block(scene.source)}</details>"

    def _write_words(self, _: object = None) -> None:
        if (words := self.scene.html() + code_block(self.code)) != self.words.value:
            self.words.value = words
            self._stand_in.follow()

    @contextmanager
    def _progress_bar(self, title: str, total: int | None, done: int, _: str) -> Iterator[Advance]:
        """Show a bar within the view, and take away the words of the last setting."""

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            self._bar.value = round(done / total, 2) if total else 0  # at most 100 messages

        self.words.value = Scene("Working on this setting...").html()
        self._bar.description = title
        advance(0)
        show(self._bar, True)
        try:
            yield advance
        finally:
            show(self._bar, False)

    def pictures(self) -> list[Array]:
        """Give the pixels of each picture on screen."""
        drawings = [to_figure(self.scene.drawing).pixels()] if self.scene.drawing else []
        return drawings + ([self.figure.pixels()] if self.figure and self.scene.draw else [])

    def _snapshot(self) -> tuple[bytes, str]:
        """Give a PNG and the words. The PNG has them too, since it may be all that is shown."""
        words = repr(self)
        parts = [*self.pictures(), _caption(words)]
        width = max(part.shape[1] for part in parts)
        padded = [
            np.pad(part, ((0, 0), (0, width - part.shape[1]), (0, 0)), constant_values=255)
            for part in parts
        ]
        return small_png(np.concatenate(padded)), words

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        png, words = self._snapshot()
        forms = {"text/plain": words, "image/png": png}
        if self.comm is None:  # it is closed
            return forms
        self._stand_in.show(png, words)
        live = {"model_id": self.model_id, "version_major": 2, "version_minor": 0}
        return {**forms, _LIVE_FORM: live}

    def __repr__(self) -> str:
        return f"{self.scene.text()}\n{self.code}"


def _parts_of(widget: Any) -> list[Any]:
    """Give a widget's layout, style and children, and a view's controls, on screen or not."""
    parts = [getattr(widget, name, None) for name in ("layout", "style")]
    for child in {*getattr(widget, "children", ()), *getattr(widget, "controls", {}).values()}:
        parts += [child, *_parts_of(child)]
    return [part for part in parts if part is not None]


def _caption(text: str) -> Array:
    lines = [
        part
        for line in drawable(text).splitlines()
        for part in textwrap.wrap(line, _LETTERS_PER_LINE, subsequent_indent="    ")
    ]
    figure = Figure(8.0, 0.17 * len(lines) + 0.15)
    for index, line in enumerate(lines, start=1):
        figure.text(
            0.015,
            1 - 0.17 * index / figure.get_figheight(),
            line,
            color=style.INK,
            fontfamily="DejaVu Sans Mono",
            fontsize=8.5,
            fontweight="bold" if index == 1 else "normal",
            parse_math=False,
        )
    return figure.pixels()
