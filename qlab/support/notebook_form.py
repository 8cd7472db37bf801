"""How a value gets its picture in a notebook without importing the code that draws it.

A `Graph` lies far below the plots, which import it. So it only asks this module for its picture,
and the registry puts a function here that finds the right `ViewDef`.
"""

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

MimeBundle: TypeAlias = dict[str, Any]
"""The forms of one value by MIME type, such as {"image/png": b"..."}. A notebook picks one."""


class ShownByView:
    """The base of the values whose picture in a notebook is drawn by a plugin's view."""

    _draw: ClassVar[Callable[["ShownByView"], MimeBundle] | None] = None


def set_drawer(draw: Callable[[ShownByView], MimeBundle]) -> None:
    """Set the function that `notebook_form` calls."""
    ShownByView._draw = draw


def notebook_form(value: ShownByView) -> MimeBundle:
    """Return a value's picture, or an empty dict if no plugin has a view for it."""
    return ShownByView._draw(value) if ShownByView._draw else {}
