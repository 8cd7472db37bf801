"""Telling an option that is meant for JupyterLab from a mistyped one of qlab's.

JupyterLab ignores an option that it does not know. So if `--without-solution` were passed on, the
solutions would be handed out.
"""

import difflib
import re
from collections.abc import Sequence
from importlib.util import find_spec

import click

import qlab

_DASHES = "-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"  # a word processor turns -- into the others
_OPTION = re.compile(f"[{_DASHES}]+[A-Za-z]")
_JUPYTER_SETTING = re.compile(r"--?[A-Z]\w*\.")  # such as --ServerApp.port
# These need no look-up, which imports JupyterLab and takes seconds.
_USUAL_OPTIONS = ("--no-browser", "--port", "--ip", "--allow-root", "--help-all", "--version")


class CommandWithJupyterOptions(click.Command):
    """A command that passes options on to JupyterLab, and refuses those that neither one has."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Check the words as they were typed. click would find its -h in -without-solutions."""
        own = [name for each in self.get_params(ctx) for name in each.opts if name[0] == "-"]
        for position, word in enumerate(args):
            name = word.partition("=")[0]
            if name in own and "--" in args[:position]:
                raise qlab.Error(f"What follows -- goes to JupyterLab. Put {name} before it.")
            if name not in own and _OPTION.match(word):
                _check_option(name, own)
        # The first word that is left names the folder, which may well be called without-solutions.
        for word in [word for word in args if word not in own][1:]:
            if f"--{word}" in own:
                raise qlab.Error(f"An option starts with two dashes. Did you mean --{word}?")
        return super().parse_args(ctx, args)


def _check_option(name: str, own: Sequence[str]) -> None:
    """Raise an error that names the nearest right option, unless JupyterLab takes this one."""
    if name in _USUAL_OPTIONS or _JUPYTER_SETTING.match(name):
        return
    theirs = _jupyter_options()
    # JupyterLab also takes the start of an option's name, such as --no-b.
    starts = [option for option in (*own, *theirs) if option.startswith(name)]
    if name in theirs or (starts and starts[0] not in own):
        return
    spelled = "--" + name.lstrip(_DASHES).lower()
    nearest = starts or difflib.get_close_matches(spelled, [*own, *theirs], n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else "See qlab lab --help."
    raise qlab.Error(f"qlab lab has no option {name}. {advice} Nothing was copied.")


def _jupyter_options() -> list[str]:
    """Ask JupyterLab for the options of its own and of its server, if it is installed."""
    if find_spec("jupyterlab") is None:
        return list(_USUAL_OPTIONS)
    from jupyter_server import serverapp
    from jupyterlab.labapp import LabApp

    names = [*LabApp.flags, *LabApp.aliases, *serverapp.flags, *serverapp.aliases]
    return [*(f"--{name}" for name in names), *(f"-{name}" for name in names if len(name) == 1)]
