"""The arguments and options that several commands have."""

import json
from typing import Any

import click

_FILES = "[NAME=]FILE"
_KINDS = "An .npy or .npz file. Repeat it for a model with several inputs."

model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
inputs = click.option("--input", "-i", "inputs", multiple=True, metavar=_FILES, help=_KINDS)
data = click.option("--data", multiple=True, metavar=_FILES, help=f"Typical samples. {_KINDS}")
arithmetic = click.option(
    "--arithmetic", metavar="NAME", help="Whose rounding to use. Default: the model's own runtime."
)


def show(result: Any, as_json: bool, text: str | None = None) -> None:
    """Print a result."""
    click.echo(json.dumps(result.to_dict()) if as_json else text or str(result))
