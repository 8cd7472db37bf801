"""The arguments and options that several commands have."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from qlab.commands.data_files import DataFiles
from qlab.data.loading import OPTIONS
from qlab.records.data_readers import RESIZINGS, VALUE_KINDS

Command = Callable[..., Any]

model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
arithmetic = click.option(
    "--arithmetic", metavar="NAME", help="Whose rounding to use. Default: the model's own runtime."
)


def _data_files(*flags: str, purpose: str) -> Callable[[Command], Command]:
    """Add the options that say where the data is and how to read it, as the argument `data`."""
    kinds = (
        "An .npy, .npz, .bin, image, WAV, CSV or text file, or a folder. Repeat for more inputs."
    )
    options = (
        click.option(
            *flags, "files", multiple=True, metavar="[NAME=]PATH", help=f"{purpose} {kinds}"
        ),
        click.option(
            "--pixels",
            metavar="LOW..HIGH",
            help="Black and white as real values. Default: an 8-bit input's codes, or 0..1.",
        ),
        click.option(
            "--resize",
            type=click.Choice(RESIZINGS),
            default="stretch",
            help="How an image gets the input's size. Default: stretch.",
        ),
        click.option(
            "--values", type=click.Choice(VALUE_KINDS), help="What the numbers in the file are."
        ),
        click.option("--key", metavar="NAME", help="Which array of an .npz file, if several fit."),
        click.option("--dtype", metavar="TYPE", help="Of a .bin file. Default: the input's own."),
        click.option(
            "--header/--no-header",
            default=None,
            help="Whether a table's first row names the columns, if it holds numbers.",
        ),
        click.option(
            "--window", type=int, help="The tokens in each window of a text. Default: 512."
        ),
        click.option("--windows", type=int, help="The most windows to take. Default: all."),
    )

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_data(files: Sequence[str], **others: Any) -> Any:
            reading = {name: others.pop(name) for name in OPTIONS}
            return command(data=DataFiles(files, reading), **others)

        for option in reversed(options):
            option(with_data)
        return with_data

    return decorate


inputs = _data_files("--input", "-i", purpose="What to run.")
data = _data_files("--data", purpose="Typical samples.")
samples = _data_files("--data", "--input", "-i", purpose="Typical samples.")


def show(result: Any, as_json: bool, text: str | None = None) -> None:
    """Print a result: as JSON, or else as `text`, or else in its own text form."""
    click.echo(json.dumps(result.to_dict()) if as_json else text or str(result))
