"""The command that trains. It has every option of `qlab quantize`, and some of its own."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from qlab.commands import rewriting, shared_options
from qlab.commands.overwrite_checks import check_output
from qlab.commands.shared_options import Command
from qlab.data import read_arrays
from qlab.data.loading import OPTIONS
from qlab.graph import Graph
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import as_path
from qlab.support.text import join_words
from qlab.training.loop import Settings
from qlab.training.run import Job

_INTERRUPTED = 130  # an exit status
_LABEL_KEYS = ("labels", "label", "y")


def _setting(name: str, purpose: str) -> Callable[[Command], Command]:
    default = getattr(Settings, name)
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, default=default, help=f"{purpose} Default: {default}.")


@click.command(params=[p for p in rewriting.quantize.params if p.name not in ("files", *OPTIONS)])
@shared_options.data
@click.option("--labels", metavar="FILE.npy", help="Learn these classes, not the float outputs.")
@_setting("steps", "The number of updates.")
@_setting("batch_size", "The samples in each.")
@_setting("learning_rate", "In steps of the weights' grid.")
@_setting("held_back", "The share of samples that only judge.")
@_setting("seed", "For the split, the order and the shifts.")
@click.option("--shift-images/--no-shift-images", default=True, help="Default: on.")
def finetune(labels: str | None, **arguments: Any) -> int:
    """Quantize a float model, train it through its rounding, and print the audit of the result.

    After Ctrl-C it saves the best model so far, and exits with status 130.
    """
    settings = Settings(**{each.name: arguments.pop(each.name) for each in fields(Settings)})
    classes, status = None, 0
    if labels is not None:
        check_output(arguments["output"], [as_path(labels)])
        classes = _read_labels(labels)

    def trained(graph: Graph, data: Any, **options: Any) -> Graph:
        nonlocal status
        outcome = Job.of(graph, data, classes, settings, options).run()
        status = _INTERRUPTED if outcome.interrupted else 0
        first, best = outcome.losses[0], outcome.losses[outcome.best_step]
        summary = f"{first:.3g} at the start, and {best:.3g} at step {outcome.best_step}"
        click.echo(f"qlab: The loss on the held-back samples is {summary}.", err=True)
        return outcome.graph

    rewriting.make_and_save(trained, **arguments)
    return status


def _read_labels(path: str) -> Array:
    """Read an .npy file, or an .npz file's only array, or the one that has a usual name."""
    arrays = read_arrays(path)
    names = [name for name in arrays if name in _LABEL_KEYS] or list(arrays)
    if len(names) != 1:
        wanted = join_words(map(repr, _LABEL_KEYS), "or")
        raise Error(f"{path} must hold the labels as its only array, or as one named {wanted}.")
    return arrays[names[0]]
