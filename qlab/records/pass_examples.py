"""A small example of a pass at work, with a value or two to move. The atlas shows it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from qlab.graph import Graph
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import FrozenMap


@dataclass(frozen=True)
class Slider:
    """A number to move, from `low` to `high`. With no `step` it is a whole number.

    `help` says in a few words what it stands for.
    """

    value: float
    low: float
    high: float
    step: float | None = None
    help: str = ""

    def __post_init__(self) -> None:
        if not self.low <= self.value <= self.high:
            raise Error(f"A slider from {self.low} to {self.high} cannot start at {self.value}.")
        if self.step is None and any(n % 1 for n in (self.value, self.low, self.high)):
            raise Error("A slider over other than whole numbers needs a step.")
        if self.step is not None and not self.step > 0:
            raise Error(f"A slider's step must be above 0, not {self.step}.")


@dataclass(frozen=True)
class Menu:
    """A choice among words. It starts at the first, and `help` says what is chosen."""

    choices: tuple[str, ...]
    help: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.choices, str) or not self.choices:
            raise Error(f"A menu needs a tuple of words to choose from, not {self.choices!r}.")

    @property
    def value(self) -> str:
        """The choice that it starts at."""
        return self.choices[0]


Build: TypeAlias = Callable[..., Graph | tuple[Graph, Mapping[str, Any]]]
"""(each control's value by its name) -> a graph, or a graph and options for `qlab.transform`."""


@dataclass(frozen=True)
class PassExample:
    """A way to build a graph of a few nodes, on which a pass applies as the `controls` start out.

    `declines` has other values for some controls, at which the pass declines. It is None only for
    a rule that never does. The docstring of `build` tells the reader what to move.
    """

    build: Build = field(repr=False)
    controls: Mapping[str, Slider | Menu]
    declines: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "controls", FrozenMap(self.controls, kind="control"))
        for name, control in self.controls.items():
            if not isinstance(control, Slider | Menu):
                raise Error(f"The control {name!r} must be a qlab.Slider or a qlab.Menu.")
        for name in self.declines or ():
            check_choice("control", name, self.controls)

    @property
    def applies(self) -> dict[str, Any]:
        """The values that the controls start at."""
        return {name: control.value for name, control in self.controls.items()}

    def at(self, **values: Any) -> tuple[Graph, dict[str, Any]]:
        """Give the graph and the pass's options, with other values for some controls."""
        for name in values:
            check_choice("control", name, self.controls)
        chosen = self.applies | values
        for name, control in self.controls.items():
            if isinstance(control, Slider) and control.step:  # a constant made of 1 would be int32
                chosen[name] = float(chosen[name])
        built = self.build(**chosen)
        return (built, {}) if isinstance(built, Graph) else (built[0], dict(built[1]))


def pass_example(
    *, declines: Mapping[str, Any] | None = None, **controls: Slider | Menu
) -> Callable[[Build], PassExample]:
    """Decorate a function from the `controls`' values to a graph, to make it a `PassExample`."""
    return lambda build: PassExample(build, controls, declines)
