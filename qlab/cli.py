"""The `qlab` command. A user's error is one line on standard error, and exit status 2."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

import qlab
from qlab.commands import finetuning, inspecting, lab, measuring, plugins, rewriting
from qlab.support.text import printable

_USER_ERROR, _INTERRUPTED = 2, 130
_COMMANDS = (
    inspecting.run,
    measuring.info,
    measuring.profile,
    measuring.compare,
    inspecting.explain,
    inspecting.diff,
    inspecting.audit,
    inspecting.report,
    rewriting.transform,
    rewriting.quantize,
    finetuning.finetune,
    plugins.plugins,
    plugins.new_plugin,
    lab.lab,
)


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(qlab.__version__, prog_name="qlab")
def commands() -> None:
    """Look inside quantized neural networks.

    MODEL is a model file, or the name of a bundled example such as digits-int8.
    """


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"qlab: warning: {printable(str(message))}", err=True)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a pipe lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            sys.exit(commands.main(arguments, "qlab", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as usage:
        click.echo(usage.format_message())
        sys.exit(0)
    except click.Abort:
        sys.exit(_INTERRUPTED)
    except click.ClickException as problem:
        message = f"{problem.format_message()} See qlab --help."
    except qlab.Error as problem:
        message = str(problem)
    except MemoryError:
        message = "There is not enough memory. Try fewer samples."
    except OSError as problem:  # such as a full disk behind standard output
        message = f"{problem.strerror or problem}."
    click.echo(f"qlab: {printable(message)}", err=True)
    sys.exit(_USER_ERROR)
