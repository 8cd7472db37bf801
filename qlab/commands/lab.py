"""The command that starts the lessons."""

import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NoReturn

import click

import qlab
from qlab.commands.jupyter_options import CommandWithJupyterOptions
from qlab.course import lessons
from qlab.support.text import counted, join_words


@click.command(cls=CommandWithJupyterOptions, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[DIR] [JUPYTER OPTIONS]")
@click.option("--without-solutions", is_flag=True, help="Leave the exercises' solutions out.")
@click.option("--without-outputs", is_flag=True, help="Leave the stored results out.")
@click.option("--copy-only", is_flag=True, help="Do not start JupyterLab.")
def lab(
    arguments: Sequence[str], without_solutions: bool, without_outputs: bool, copy_only: bool
) -> None:
    """Copy the lessons to DIR, and start JupyterLab there.

    DIR is ./qlab-notebooks by default. A notebook that you have changed is never replaced.
    Other options, such as --no-browser or --port=9000, go to JupyterLab.
    If DIR already holds the solutions or outputs that you leave out, nothing is copied.
    """
    names_folder = bool(arguments) and not arguments[0].startswith("-")
    folder, *passed_on = arguments if names_folder else ("qlab-notebooks", *arguments)
    handout = lessons.hand_out(
        folder,
        solutions=not without_solutions,
        outputs=not without_outputs,
        for_oneself=not copy_only,
    )
    click.echo(f"Copied {counted(len(handout.copied), 'notebook')} to {handout.folder}.")
    if handout.kept:
        click.echo(f"Kept your own {join_words(handout.kept)}. Move one away to get a fresh copy.")
    if copy_only:
        if handout.kept and without_solutions:
            click.echo("Before you hand the folder out, look there for answers that you typed in.")
        return
    if find_spec("jupyterlab") is None:
        raise qlab.Error("Opening the lessons needs qlab's extra [lab]: pip install jupyterlab")
    tour = f"--LabApp.default_url=/lab/tree/{lessons.notebooks()[0].name}"
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        passed_on.append("--allow-root")
    # JupyterLab's terminals must find this `qlab` and `pip`, even if no environment is activated.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    _replace_process(
        [sys.executable, "-m", "jupyterlab", tour, *_with_shell(passed_on)], handout.folder
    )


def _with_shell(options: list[str]) -> list[str]:
    """Add the Jupyter option that keeps its terminals from starting a login shell.

    A login shell would reset PATH. Jupyter starts one only if it is not run from a terminal.
    """
    setting = "--ServerApp.terminado_settings"
    if sys.platform == "win32" or sys.stdout.isatty() or setting in " ".join(options):
        return options
    return [*options, f"{setting}=shell_command={shlex.quote(os.environ.get('SHELL') or 'sh')}"]


def _replace_process(command: list[str], folder: os.PathLike[str]) -> NoReturn:
    """Run `command` in place of this process, so that Ctrl-C and other signals reach it."""
    os.chdir(folder)
    if sys.platform == "win32":  # there, exec would return to the prompt at once
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
