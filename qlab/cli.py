"""The `qlab` command. A user's error is one line on standard error, and exit status 2."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NoReturn

import click

import qlab
from qlab import course
from qlab.arguments import (
    check_output,
    load_inputs,
    load_model,
    parse_index,
    parse_node,
    parse_options,
)
from qlab.data import write_arrays
from qlab.text import counted, join_words, printable, text_table

_USER_ERROR, _INTERRUPTED = 2, 130

_model = click.argument("model")
_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_inputs = click.option(
    "--input",
    "-i",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="An .npy or .npz file. Repeat it for a model with several inputs.",
)
_arithmetic = click.option(
    "--arithmetic", metavar="NAME", help="Whose rounding to use. Default: the model's own runtime."
)


def _print(result: Any, as_json: bool, text: str | None = None) -> None:
    click.echo(json.dumps(result.to_dict()) if as_json else text or str(result))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(qlab.__version__, prog_name="qlab")
def commands() -> None:
    """Look inside quantized neural networks.

    MODEL is a model file, or the name of a bundled example such as digits-int8.
    """


@commands.command()
@_model
@_inputs
@click.option("--output", "-o", metavar="FILE.npz", help="Write the tensors here, by name.")
@click.option("--keep", type=click.Choice(["outputs", "all"]), default="outputs", help="Which.")
@_arithmetic
@click.option("--backend", default="auto", metavar="NAME", help="Which kernels to prefer.")
@click.option("--threads", default=1, help="How many threads share the samples.")
@_json
def run(
    model: str, inputs: Sequence[str], output: str | None, as_json: bool, **options: Any
) -> None:
    """Run a model, and print its outputs."""
    graph = load_model(model)
    check_output(graph, output, model, inputs)
    runner = qlab.prepare(graph, **options)
    result = runner(load_inputs(graph, inputs))
    if output is not None:
        write_arrays(output, result.tensors)
    _print(result, as_json)


@commands.command()
@_model
@click.argument("passes", nargs=-1, metavar="[PASS]...")
@click.option("--option", "-O", "settings", multiple=True, metavar="NAME=VALUE", help="For a pass.")
@click.option("--data", multiple=True, metavar="[NAME=]FILE", help="Samples, for to-integer.")
@click.option("--output", "-o", metavar="FILE.tflite", help="Save the new model here.")
@_json
def transform(
    model: str,
    passes: Sequence[str],
    settings: Sequence[str],
    data: Sequence[str],
    output: str | None,
    as_json: bool,
) -> None:
    """Run passes on a model, and print each decision.

    Without a PASS, this runs remove-trivial-activation. `qlab plugins` lists the others.
    """
    graph, options = load_model(model), parse_options(settings)
    check_output(graph, output, model, data)
    options |= {"data": load_inputs(graph, data)} if data else {}
    trace = qlab.transform(graph, *(passes or ["remove-trivial-activation"]), **options)
    if output is not None:
        qlab.save(trace.graph, output)
    _print(trace, as_json, "\n".join([trace.summary, *(f"  {d}" for d in trace.decisions)]))


@commands.command()
@_model
@_inputs
@click.option("--node", default="0", metavar="NAME|INDEX", help="Default: the first.")
@click.option("--index", metavar="I,J,...", help="The element of its output. Default: the first.")
@click.option("--output", "-o", metavar="FILE.json|FILE.h", help="Write a test vector here.")
@_arithmetic
@_json
def explain(
    model: str,
    inputs: Sequence[str],
    node: str,
    index: str | None,
    output: str | None,
    arithmetic: str | None,
    as_json: bool,
) -> None:
    """Follow one output value of a node from start to end."""
    graph = load_model(model)
    check_output(graph, output, model, inputs)
    chosen, place = parse_node(graph, node), parse_index(index)
    story = qlab.explain(graph, load_inputs(graph, inputs), chosen, place, arithmetic=arithmetic)
    if output is not None:
        story.export(output)
    _print(story, as_json)


@commands.command()
@_model
@_inputs
@click.option(
    "--against",
    default="xnnpack",
    metavar="PROFILE|DUMP",
    help="A profile, an .npz file or a folder. Default: xnnpack.",
)
@_arithmetic
@_json
def diff(
    model: str, inputs: Sequence[str], against: str, arithmetic: str | None, as_json: bool
) -> None:
    """Find where another runtime's tensors, or a device's, depart from qlab's.

    A dump that holds the model's inputs needs no --input.
    """
    graph = load_model(model)
    x = (
        load_inputs(graph, inputs)
        if inputs or against in qlab.current_registry().arithmetics
        else None
    )
    _print(qlab.diff(graph, x, against, arithmetic=arithmetic), as_json)


@commands.command()
@_json
def plugins(as_json: bool) -> None:
    """List the plugins, and the passes that they bring."""
    registry = qlab.current_registry()
    if as_json:
        click.echo(json.dumps({"plugins": [plugin.to_dict() for plugin in registry.plugins]}))
        return
    rows = [(plugin.name, plugin.source, plugin.summary) for plugin in registry.plugins]
    click.echo(text_table([("PLUGIN", "FROM", "PROVIDES"), *rows]) + "\n")
    passes = [(each.name, each.summary) for each in registry.passes.values()]
    click.echo(text_table([("PASS", "WHAT IT DOES"), *passes]))


@commands.command(context_settings={"ignore_unknown_options": True})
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
    """
    names_folder = bool(arguments) and not arguments[0].startswith("-")
    folder, *passed_on = arguments if names_folder else ("qlab-notebooks", *arguments)
    handout = course.hand_out(folder, solutions=not without_solutions, outputs=not without_outputs)
    click.echo(f"Copied {counted(len(handout.copied), 'notebook')} to {handout.folder}.")
    if handout.kept:
        click.echo(f"Kept your own {join_words(handout.kept)}. Move one away to get a fresh copy.")
    if copy_only:
        return
    if find_spec("jupyterlab") is None:
        raise qlab.Error("JupyterLab is not installed. Run: pip install 'qlab-toolkit[lab]'")
    tour = f"--LabApp.default_url=/lab/tree/{course.notebooks()[0].name}"
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        passed_on.append("--allow-root")
    _become([sys.executable, "-m", "jupyterlab", tour, *passed_on], handout.folder)


def _become(command: list[str], folder: os.PathLike[str]) -> NoReturn:
    """Hand the process over, so that Ctrl-C and other signals reach the command itself."""
    os.chdir(folder)
    if sys.platform == "win32":  # there, exec would return to the prompt at once
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit."""
    try:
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
    click.echo(f"qlab: {printable(message)}", err=True)
    sys.exit(_USER_ERROR)
