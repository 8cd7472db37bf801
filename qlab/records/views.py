"""A view: a function in `qlab.widgets`, or the picture that a value shows in a notebook."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from qlab.support.errors import Error, check_function
from qlab.support.notebook_form import ShownByView
from qlab.support.text import quoted


@dataclass(frozen=True)
class ViewDef:
    """A function that makes a view. It becomes `qlab.widgets.<name>`.

    Attributes:
        name: A Python name that does not start with an underscore.
        function: The function, or where it is, as in "my_chip.views:histogram". The module is then
            imported on first use, so that loading the plugin does not load matplotlib.
        shows: `qlab.Graph` or `qlab.Diff`, to replace the picture that such a value shows in a
            notebook. `function(value)` then returns a dict from MIME types to contents, and is not
            put in `qlab.widgets`.
    """

    name: str
    function: Callable[..., Any] | str = field(repr=False)
    shows: type[ShownByView] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()) or self.name[0] == "_":
            raise Error(f"A view needs a name such as 'my_view', not {quoted(self.name)}.")
        if not isinstance(self.function, str):
            check_function("A view's function", self.function, "my_view or 'module:my_view'")
        if self.shows is not None and self.shows not in ShownByView.__subclasses__():
            raise Error(f"shows must be qlab.Graph or qlab.Diff, not {quoted(self.shows)}.")

    def load(self) -> Callable[..., Any]:
        """Return the function, after importing it if it was given by name."""
        return (
            pkgutil.resolve_name(self.function) if isinstance(self.function, str) else self.function
        )
