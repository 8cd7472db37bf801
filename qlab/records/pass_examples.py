"""A small example of a pass at work, with a value or two to move. The atlas shows it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from qlab.graph import Graph
from qlab.support.errors import check_choice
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


@dataclass(frozen=True)
class Menu:
    """A choice among words. It starts at the first, and `help` says what is chosen."""

    choices: tuple[str, ...]
    help: str = ""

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
        built = self.build(**self.applies | values)
        return (built, {}) if isinstance(built, Graph) else (built[0], dict(built[1]))


def pass_example(
    *, declines: Mapping[str, Any] | None = None, **controls: Slider | Menu
) -> Callable[[Build], PassExample]:
    """Decorate a function from the `controls`' values to a graph, to make it a `PassExample`."""
    return lambda build: PassExample(build, controls, declines)
