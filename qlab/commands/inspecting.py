"""The commands that look into a model."""

from typing import Any

import click

import qlab
from qlab.commands import shared_options
from qlab.commands.data_files import DataFiles
from qlab.commands.overwrite_checks import check_results_output
from qlab.commands.parsing import load_model, model_path, parse_index, parse_node
from qlab.data.writing import writer_for
from qlab.records import SEVERITIES
from qlab.support.text import printable

_AUDIT_FAILED = 1  # an exit status


@click.command()
@shared_options.model
@shared_options.inputs
@click.option(
    "--output", "-o", metavar="FILE", help="Write the tensors here, as .npz, .npy, .csv or .json."
)
@click.option(
    "--keep",
    type=click.Choice(["outputs", "all"]),
    default="outputs",
    help="Which tensors to write.",
)
@shared_options.arithmetic
@click.option("--backend", default="auto", metavar="NAME", help="Which kernels to prefer.")
@click.option("--threads", default=1, help="How many threads share the samples.")
@shared_options.as_json
def run(model: str, data: DataFiles, output: str | None, as_json: bool, **options: Any) -> None:
    """Run a model, and print its outputs."""
    graph = load_model(model)
    check_results_output(output, [model_path(model), *data.paths(graph)])
    write = None if output is None else writer_for(output)
    result = qlab.prepare(graph, **options)(data.stream(graph))
    if write and output:
        write(output, result.tensors)
    shared_options.show(result, as_json)


@click.command()
@shared_options.model
@shared_options.inputs
@click.option("--node", default="0", metavar="NAME|INDEX", help="Default: the first.")
@click.option("--index", metavar="I,J,...", help="The element of its output. Default: the first.")
@click.option("--output", "-o", metavar="FILE.json|FILE.h", help="Write a test vector here.")
@shared_options.arithmetic
@shared_options.as_json
def explain(
    model: str,
    data: DataFiles,
    node: str,
    index: str | None,
    output: str | None,
    arithmetic: str | None,
    as_json: bool,
) -> None:
    """Follow one output value of a node from start to end."""
    graph = load_model(model)
    check_results_output(output, [model_path(model), *data.paths(graph)])
    chosen, place = parse_node(graph, node), parse_index(index)
    explanation = qlab.explain(graph, data.load(graph), chosen, place, arithmetic=arithmetic)
    if output is not None:
        explanation.export(output)
    shared_options.show(explanation, as_json)


@click.command()
@shared_options.model
@shared_options.inputs
@click.option(
    "--against",
    default="xnnpack",
    metavar="ARITHMETIC|DUMP",
    help="An arithmetic, an .npz file or a folder. Default: xnnpack.",
)
@shared_options.arithmetic
@shared_options.as_json
def diff(model: str, data: DataFiles, against: str, arithmetic: str | None, as_json: bool) -> None:
    """Find where another runtime's tensors, or a device's, depart from qlab's.

    A dump that holds the model's inputs needs no --input.
    """
    graph = load_model(model)
    if against in qlab.current_registry().arithmetics:
        x = data.stream(graph)
    else:  # a dump is all in memory, and holds a batch as the device ran it
        x = data.load(graph) if data else None
    shared_options.show(qlab.diff(graph, x, against, arithmetic=arithmetic), as_json)


@click.command()
@shared_options.model
@click.option(
    "--fail-on", type=click.Choice(SEVERITIES), help="Exit with status 1 on a finding this grave."
)
@click.option(
    "--target", metavar="ARITHMETIC", help="The runtime that must run it. Default: the model's own."
)
@shared_options.as_json
def audit(model: str, fail_on: str | None, target: str | None, as_json: bool) -> int:
    """Find the faults that show in a model itself."""
    found = qlab.audit(load_model(model), target=target)
    shared_options.show(found, as_json)
    return _AUDIT_FAILED if fail_on and found.at_least(fail_on) else 0


@click.command()
@shared_options.model
@shared_options.data
@click.option("--twin", "--float", metavar="MODEL", help="The float model, to rank the layers.")
@click.option("--output", "-o", required=True, metavar="FILE.html", help="Write the page here.")
def report(model: str, data: DataFiles, twin: str | None, output: str) -> None:
    """Write one HTML page: findings, size, graph, ranges and, with data, the profile."""
    graph = load_model(model)
    check_results_output(
        output, [*map(model_path, filter(None, (model, twin))), *data.paths(graph)]
    )
    samples = data.stream(graph) if data else None
    qlab.report(graph, output, samples, twin=load_model(twin) if twin else None)
    click.echo(f"Wrote {printable(output)}.")
