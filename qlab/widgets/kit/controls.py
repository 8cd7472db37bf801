"""Sliders and menus, all of one size. A starting value that does not fit raises an `Error`.

Each takes a `help`, which shows when the pointer rests on the control's title.
"""

import math
from collections.abc import Callable, Iterable
from html import escape
from numbers import Integral, Real
from typing import Any

import ipywidgets
import traitlets

from qlab.graph import Node, NodeRef
from qlab.support.errors import Error, check_choice
from qlab.support.text import quoted

_BOX_REACH = 1000  # how many times further than its slider a number box may go
_TOOLTIP = (
    "tooltip" if "tooltip" in ipywidgets.Dropdown.class_trait_names() else "description_tooltip"
)
_WRAPPING = {"flex_flow": "row wrap"}


__all__ = ["integer_slider", "menu", "ratio_slider", "real_slider", "switch"]  # for plugins


def look(title: str, help: str) -> dict[str, Any]:
    """Give the arguments that all controls share. ipywidgets 7 has another name for a tooltip."""
    return {
        "description": title,
        _TOOLTIP: help,
        "style": {"description_width": "84px"},
        "layout": {"width": "390px"},
    }


def look_of_a_field(title: str, help: str) -> dict[str, Any]:
    """Do as `look` for a menu, a check box or a text box.

    ipywidgets 8 shows no tooltip on these if they have a title, so the title brings its own.
    """
    if _TOOLTIP != "tooltip":
        return look(title, help)
    titled = f'<span title="{escape(help)}">{escape(title)}</span>'
    return look(titled, help) | {"description_allow_html": True}


def check_number(title: str, value: Any, *, whole: bool = False) -> None:
    """Raise unless `value` is a finite number."""
    if not (isinstance(value, Integral if whole else Real) and math.isfinite(value)):
        raise Error(
            f"The {title} must be a {'whole' if whole else 'finite'} number, not {quoted(value)}."
        )


def integer_slider(title: str, value: int, low: int, high: int, *, help: str = "") -> Any:
    """Make a slider over whole numbers."""
    check_number(title, value, whole=True)
    if not low <= value <= high:
        raise Error(f"The {title} must be from {low} to {high}, not {value}.")
    return ipywidgets.IntSlider(
        int(value), min=low, max=high, **look(title, help or f"Drag to set the {title}.")
    )


class RealSlider(ipywidgets.HBox):  # type: ignore[misc]
    """A slider beside a box that holds its exact `value`.

    The browser snaps a slider to its steps. The difference between 6/255 and its float32 would not
    survive that, so the slider changes the value only when it moves to another step.
    """

    value = traitlets.Float()
    # The browser gives a widget its tooltip only if it has a description that is empty.
    description = traitlets.Unicode().tag(sync=True)

    def __init__(
        self, slider: Any, ends: tuple[float, float], position: Callable[[float], float]
    ) -> None:
        # The box has no ends of its own, since the browser would count its steps from the lower.
        self._box = ipywidgets.FloatText(slider.value, layout={"width": "100px"})
        self._ends, self._position = ends, position
        super().__init__()
        self.tooltip = getattr(slider, _TOOLTIP)
        setattr(self._box, _TOOLTIP, self.tooltip)
        self._use_slider(slider)
        self.value = slider.value
        self._follow_value()
        self.observe(self._follow_value, "value")
        self._box.observe(self._follow_box, "value")

    def retarget(self, value: float, low: float, high: float, step: float) -> None:
        """Move to another value, on a slider with other ends. The box may go far beyond them.

        The slider is a new one. The browser would answer each change of the old one's ends with a
        value of its own, and a late answer could not be told from a drag.
        """
        old, low = self.slider, step * math.floor(low / step)
        new = ipywidgets.FloatSlider(
            value, min=low, max=high, step=step, **look(old.description, self.tooltip)
        )
        new.continuous_update = old.continuous_update
        self._use_slider(new)
        for widget in (old, old.layout, old.style):
            widget.close()
        self._ends = (min(_BOX_REACH * low, value), max(_BOX_REACH * high, value))
        self.value, self._box.step = value, step

    def _use_slider(self, slider: Any) -> None:
        slider.readout, slider.layout.width = False, "286px"
        slider.layout.padding = "0 8px 0 0"  # at the slider's end, its handle would touch the box
        slider.observe(self._follow_slider, "value")
        self.slider, self.children = slider, (slider, self._box)

    @traitlets.validate("value")
    def _within_ends(self, proposal: Any) -> float:
        return float(min(max(proposal.value, self._ends[0]), self._ends[1]))

    def _is_on_step(self, value: float) -> bool:
        """Tell whether the slider's present step is the nearest one to `value`."""
        place = min(max(self._position(value), self.slider.min), self.slider.max)
        gap = place - self._position(self.slider.value)
        return bool(abs(gap) < 0.51 * self.slider.step)

    def _follow_value(self, _: object = None) -> None:
        self._box.value, self._box.step = self.value, self._arrow_step()
        if not self._is_on_step(self.value):
            self.slider.value = self.value

    def _arrow_step(self) -> float:
        """Give what the box's arrows add: the slider's step, or for ratios 1 in the 2nd digit."""
        if isinstance(self.slider, ipywidgets.FloatLogSlider):
            return float(f"1e{math.floor(math.log10(self.value)) - 1}")
        return float(self.slider.step)

    def _follow_box(self, _: object) -> None:
        self.value = self._box.value
        self._box.value = self.value  # which differs if the box went beyond the ends

    def _follow_slider(self, _: object) -> None:
        if not self._is_on_step(self.value):
            # Take the shortest number on this step: 0.02, where the browser says 0.0199999999.
            shortened = [float(f"{self.slider.value:.{digits}g}") for digits in range(1, 18)]
            if self._ends[0] <= 0:
                shortened.insert(0, 0.0)
            self.value = next(filter(self._is_on_step, shortened))


def real_slider(
    title: str, value: float, low: float, high: float, step: float, *, help: str = ""
) -> RealSlider:
    """Make a slider over real numbers. It grows to take in `value`."""
    check_number(title, value)
    low, high = min(low, step * math.floor(value / step), value), max(high, value)
    slider = ipywidgets.FloatSlider(
        float(value), min=low, max=high, step=step, **look(title, help or _drag_or_type(title))
    )
    return RealSlider(slider, (low, high), float)


def ratio_slider(
    title: str, value: float, low: float, high: float, step: float = 0.01, *, help: str = ""
) -> RealSlider:
    """Make a slider on which equal distances are equal ratios. It grows to take in `value`."""
    check_number(title, value)
    if value <= 0:
        raise Error(f"The {title} must be above 0, not {value}.")
    least, most = math.floor(math.log10(min(low, value))), math.ceil(math.log10(max(high, value)))
    slider = ipywidgets.FloatLogSlider(
        float(value), min=least, max=most, step=step, **look(title, help or _drag_or_type(title))
    )
    return RealSlider(slider, (10.0**least, 10.0**most), math.log10)


def _drag_or_type(title: str) -> str:
    return f"Drag to set the {title}, or type an exact value."


def menu(title: str, value: str, choices: Iterable[str], *, help: str = "") -> Any:
    """Make a menu of words."""
    options = list(choices)
    check_choice(title, value, options)
    return ipywidgets.Dropdown(
        value=value, options=options, **look_of_a_field(title, help or f"Choose the {title}.")
    )


def node_menu(
    title: str, value: str, names: Iterable[str], find: Callable[[NodeRef], Node], *, help: str
) -> Any:
    """Make a menu of node names. `find` lets `View.set` take an index or another name too."""
    made = menu(title, value, names, help=help)
    made.choice_for = lambda ref: find(ref).name
    return made


def switch(title: str, value: bool, *, help: str = "") -> Any:
    """Make a check box."""
    return ipywidgets.Checkbox(
        bool(value), **look_of_a_field(title, help or f"Turn {title} on or off.")
    )


def button(title: str, action: Callable[[], object], *, help: str = "") -> Any:
    """Make a button that is as wide as its title."""
    made = ipywidgets.Button(description=title, tooltip=help or title, layout={"width": "auto"})
    made.on_click(lambda _: action())
    return made


def with_arrows(control: Any) -> Any:
    """Put buttons for the previous and the next choice beside a menu or an integer slider."""

    def move(change: int) -> None:
        if isinstance(control, ipywidgets.Dropdown):
            control.index = min(max(control.index + change, 0), len(control.options) - 1)
        else:
            control.value += change  # a slider stops at its ends by itself

    def arrow(title: str, change: int) -> Any:
        return button(
            title, lambda: move(change), help=f"Move the control on the left to its {title} value."
        )

    return ipywidgets.HBox([control, arrow("previous", -1), arrow("next", 1)], layout=_WRAPPING)


def show(control: Any, visible: bool) -> None:
    """Show or hide a control."""
    control.layout.display = None if visible else "none"


def is_shown(control: Any) -> bool:
    """Tell whether a control is on screen."""
    return bool(control.layout.display != "none")
