"""Looking up a view when it is wanted, so that the plugins in force at that moment count."""

from collections.abc import Callable, Mapping
from typing import Any

from qlab.records import blaming
from qlab.registry.discovery import plugins_being_imported
from qlab.registry.registry import Registry, current_registry
from qlab.support.errors import Error, unknown
from qlab.support.notebook_form import MimeBundle, ShownByView
from qlab.support.text import quoted


def widget_names() -> list[str]:
    """List the views that are functions in `qlab.widgets`."""
    return [name for name, view in _registry().views.items() if view.shows is None]


def widget_function(name: str) -> Callable[..., Any]:
    """Return the function `qlab.widgets.<name>`. Raise AttributeError if there is no such view."""
    registry = _registry()
    view = registry.views.get(name)
    if view is None or view.shows is not None:
        raise AttributeError(str(unknown("view", name, widget_names())))
    with blaming(registry.culprit(view)):
        return view.load()


def draw_with_view(value: ShownByView) -> MimeBundle:
    """Return the picture from the first view that shows such values, or {} if there is none."""
    registry = current_registry()
    for view in registry.views.values():
        if view.shows and isinstance(value, view.shows):
            with blaming(culprit := registry.culprit(view)):
                forms = view.load()(value)
            if not isinstance(forms, Mapping):
                raise Error(f"{culprit} must give a dict by MIME type, not {quoted(forms)}.")
            return dict(forms)
    return {}


def _registry() -> Registry:
    # A plugin may start with `from qlab.widgets import explorer`. Its own hooks do not exist yet,
    # so the registry in force must not be built at that moment.
    unfinished = plugins_being_imported()
    return Registry(blocked=unfinished) if unfinished else current_registry()
