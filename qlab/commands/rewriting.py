"""The commands that make a new model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import click

import qlab
from qlab.commands import shared_options
from qlab.commands.data_files import DataFiles
from qlab.commands.early_checks import check_destination, check_language_job
from qlab.commands.overwrite_checks import check_output
from qlab.commands.parsing import load_model, model_path, parse_node, parse_options
from qlab.support.text import printable


@click.command()
@shared_options.model
@click.argument("passes", nargs=-1, metavar="[PASS]...")
@click.option(
    "--option", "-O", "pass_options", multiple=True, metavar="NAME=VALUE", help="For a pass."
)
@shared_options.data
@click.option("--output", "-o", metavar="FILE.tflite", help="Save the new model here.")
@shared_options.as_json
def transform(
    model: str,
    passes: Sequence[str],
    pass_options: Sequence[str],
    data: DataFiles,
    output: str | None,
    as_json: bool,
) -> None:
    """Run passes on a model, and print each decision.

    Without a PASS, this runs remove-trivial-activation. `qlab plugins` lists the others.
    """
    graph, options = load_model(model), parse_options(pass_options)
    check_output(output, [model_path(model), *data.paths(graph)])
    options |= {"data": data.stream(graph)} if data else {}
    trace = qlab.transform(graph, *(passes or ["remove-trivial-activation"]), **options)
    if output is not None:
        qlab.save(trace.graph, output)
    shared_options.show(
        trace, as_json, "\n".join([trace.summary, *(f"  {d}" for d in trace.decisions)])
    )


@click.command()
@shared_options.model
@shared_options.data
@click.option("--output", "-o", required=True, metavar="FILE", help="Save the new model here.")
@click.option(
    "--activations",
    metavar="TYPE",
    help="int8, int16, dynamic, float, or such as float8_e4m3fn. "
    "Default: int8, and float for a language model.",
)
@click.option("--weights", metavar="FORMAT", help="A number format, such as q4_0 or int4_block32.")
@click.option("--weight-bits", type=click.IntRange(2, 8), default=8, help="Default: 8.")
@click.option("--per-channel/--per-tensor", default=True, help="The weights' scales.")
@click.option("--calibrator", default="minmax", metavar="NAME", help="Or percentile, mse, entropy.")
@click.option(
    "--weight-rounding",
    type=click.Choice(["auto", "nearest", "importance", "awq", "gptq"]),
    default="auto",
    help="auto is GPTQ below 8 bits.",
)
@click.option("--bias-correction/--no-bias-correction", default=True, help="Default: on.")
@click.option(
    "--skip", multiple=True, metavar="NODE", help="Leave in float: a name, op:softmax or */head/*."
)
@click.option(
    "--override", multiple=True, metavar="NODE:NAME=VALUE", help="As in conv2d_0:weight_bits=8."
)
@click.option("--target", metavar="RUNTIME", help="Use only what this runtime loads.")
@click.option("--max-bytes", type=click.IntRange(1), help="Choose 4-bit layers to fit this size.")
@click.option(
    "--float-parts/--no-float-parts",
    default=True,
    help="Keep in float what cannot bear 8 bits in a transformer. Default: on.",
)
@click.option("--alpha", metavar="VALUE", help="SmoothQuant's strength: 0 to 1, auto or off.")
@click.option("--float-edges", is_flag=True, help="Let the model still take and give floats.")
@shared_options.as_json
def quantize(**arguments: Any) -> None:
    """Quantize a float model, and print the audit of the result."""
    make_and_save(qlab.quantize, **arguments)


def make_and_save(
    make: Callable[..., qlab.Graph],
    model: str,
    data: DataFiles,
    output: str,
    skip: Sequence[str],
    override: Sequence[str],
    as_json: bool,
    **options: Any,
) -> None:
    """Call `make` as `qlab.quantize` is called, save its model, and print the audit of the file."""
    graph = load_model(model)
    check_output(output, [model_path(model), *data.paths(graph)])
    check_destination(output)
    options["activations"] = options["activations"] or ("float" if graph.language else "int8")
    if graph.language:
        check_language_job(graph, output, options)
    if not data and options["activations"] not in ("float", "dynamic"):
        raise qlab.Error("Quantizing needs some typical inputs. Give them with --data FILE.npy.")
    overrides: dict[Any, dict[str, Any]] = {}
    for argument in override:
        node, colon, option = argument.rpartition(":")
        if not colon:
            raise qlab.Error(f"An override is written NODE:NAME=VALUE, not {argument!r}.")
        overrides.setdefault(_selector(graph, node), {}).update(parse_options([option]))
    skipped = [_selector(graph, node) for node in skip]
    samples = data.stream(graph) if data else None
    qlab.save(make(graph, samples, skip=skipped, overrides=overrides, **options), output)
    saved = replace(qlab.load(output), arithmetic=options["target"] or graph.arithmetic)
    found = qlab.audit(saved, target=options["target"])
    shared_options.show(found, as_json, f"Wrote {printable(output)}.\n{found}")


def _selector(graph: qlab.Graph, text: str) -> str:
    """Take a number as a node's index, and anything else as a name, an op or a pattern."""
    return parse_node(graph, text).name if text.lstrip("-").isdigit() else text
