"""The picture that takes a view's place in JupyterLab once its kernel is gone.

A view's output has a live form and a PNG. JupyterLab saves both, always picks the live one, and
never falls back: after a restart it shows "Error displaying widget: model not found". So a second
output, just above, holds the picture again. Its style sheet shows it, and hides the view's output,
exactly while that has no widget in it. Other front ends, and notebooks that are not trusted, ignore
the style sheet, so there the second output stays hidden.
"""

import asyncio
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import Any

from qlab.support import ipython

VIEW_CLASS = "qlab-view"

_PAUSE_SECONDS = 0.5  # the picture is drawn again once the controls have rested for this long

_OWN_ROW = ".jp-OutputArea-child:has(.qlab-stand-in)"
_STYLE = f"""<style>
.jp-OutputArea-child .qlab-stand-in {{display: block !important}}
{_OWN_ROW}:has(+ .jp-OutputArea-child .jp-OutputArea-output > *),
{_OWN_ROW} + .jp-OutputArea-child:not(:has(.jp-OutputArea-output > *)) {{display: none}}
</style>"""

# While a menu or a button has the focus, JupyterLab takes plain keys for its own shortcuts: the
# down arrow leaves for the next cell, and X cuts this one. No widget can set the attribute that
# prevents this, so it comes with this output. Escape, Shift+Enter and Ctrl+S stay JupyterLab's.
_KEEP_KEYS = f"""<script>
window.qlabKeepKeys ??= event => {{
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey || event.key == "Escape"
    || event.shiftKey && event.key == "Enter");
  if (event.target.closest?.(".{VIEW_CLASS}"))
    event.target.toggleAttribute("data-lm-suppress-shortcuts", isPlain);
}};
window.addEventListener("keydown", window.qlabKeepKeys, true);
</script>"""


class StandIn:
    """The stand-ins of one view, one for each time that it is shown.

    `snapshot` gives the view's picture as a PNG, and its words.
    """

    def __init__(self, snapshot: Callable[[], tuple[bytes, str]]) -> None:
        self._snapshot = snapshot
        self._outputs: list[Any] = []
        self._changes = 0

    def show(self, png: bytes, words: str) -> None:
        """Add one to the running cell, unless a program runs that, which keeps no live view."""
        if ipython.is_run_by_a_person():
            self._outputs.append(ipython.show(_forms(_picture(png, words)), raw=True))

    def follow(self) -> None:
        """Take note that the view has changed. Drawing now would slow a slider down."""
        self._changes += 1
        if self._outputs:
            with suppress(RuntimeError):  # a user's own thread has no event loop
                asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._redraw, self._changes)

    def close(self) -> None:
        """Take the picture away, but go on hiding the view's dead output."""
        self._replace("")
        self._outputs = []

    def _redraw(self, change: int) -> None:
        if self._outputs and change == self._changes:
            self._replace(_picture(*self._snapshot()))

    def _replace(self, content: str) -> None:
        for output in self._outputs:
            output.update(_forms(content), raw=True)


def _picture(png: bytes, words: str) -> str:
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    return (
        f'<img src="{source}" alt="{escape(words)}" style="max-width:100%">'
        "<p><i>This is a saved picture. Run the cell to get its controls back.</i></p>"
    )


def _forms(content: str) -> dict[str, str]:
    hidden = f'<div class="qlab-stand-in" style="display:none">{content}</div>'
    return {"text/html": _STYLE + _KEEP_KEYS + hidden, "text/plain": ""}
