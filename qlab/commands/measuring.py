"""The commands that give figures. A threshold on one sets the exit status, for use in CI."""

import math
from collections.abc import Iterable

import click

import qlab
from qlab.commands import shared_options
from qlab.commands.data_files import DataFiles
from qlab.commands.parsing import load_model, parse_index
from qlab.support.text import number, printable

_THRESHOLD_CROSSED = 1  # an exit status


def _exit_status(failures: Iterable[str]) -> int:
    """Say which thresholds are crossed. That goes to standard error, so that JSON stays JSON."""
    status = 0
    for failure in failures:
        click.echo(f"qlab: {printable(failure)}", err=True)
        status = _THRESHOLD_CROSSED
    return status


def _not_nan(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.BadParameter("nan is no threshold.")
    return value


@click.command()
@shared_options.model
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]I,J,...",
    help="The shape of an input that has open sizes. Repeat it for more inputs.",
)
@shared_options.as_json
def info(model: str, shapes: tuple[str, ...], as_json: bool) -> None:
    """Count multiply-adds, weight bytes, file size and peak activation memory."""
    graph = load_model(model)
    by_input = {}
    for argument in shapes:
        name, _, sizes = argument.rpartition("=")
        if not name and len(graph.inputs) != 1:
            raise qlab.Error(f"Say which input has the shape {sizes}, as in --shape NAME={sizes}.")
        try:
            by_input[name or graph.inputs[0]] = parse_index(sizes) or ()
        except qlab.Error:
            raise qlab.Error(f"A shape is written like 1,128, not {sizes!r}.") from None
    shared_options.show(qlab.info(graph, by_input), as_json)


@click.command()
@shared_options.model
@shared_options.samples
@click.option(
    "--max-clipped",
    type=click.FloatRange(0, 100),
    callback=_not_nan,
    metavar="PERCENT",
    help="Exit with status 1 if a tensor has more of its values clipped, or is not finite.",
)
@shared_options.arithmetic
@shared_options.as_json
def profile(
    model: str, data: DataFiles, max_clipped: float | None, arithmetic: str | None, as_json: bool
) -> int:
    """Run a model on a data set, and tell how each tensor's values fit its range."""
    graph = load_model(model)
    found = qlab.profile(graph, data.stream(graph), arithmetic=arithmetic)
    shared_options.show(found, as_json)
    if max_clipped is None or (worst := found.worst) is None:
        return 0
    if worst.first_invalid is not None:
        return _exit_status([f"The profile fails: {found.verdict}."])
    if 100 * worst.harm > max_clipped:
        return _exit_status([f"{found.verdict}, which is over --max-clipped {max_clipped:g}%."])
    return 0


@click.command()
@click.argument("float_model")
@shared_options.model
@shared_options.samples
@click.option(
    "--min-sqnr",
    type=float,
    callback=_not_nan,
    metavar="DB",
    help="Exit with status 1 if the output's signal-to-noise ratio is lower.",
)
@click.option(
    "--min-layer-sqnr",
    type=float,
    callback=_not_nan,
    metavar="DB",
    help="Exit with status 1 if one layer's error alone leaves less at the output.",
)
@click.option(
    "--max-kl",
    type=float,
    callback=_not_nan,
    metavar="NATS",
    help="Exit with status 1 if two language models' KL divergence is higher.",
)
@click.option(
    "--harm-tokens",
    type=click.IntRange(0),
    help="On how many tokens to rank a language model's tensors. 0 skips that.",
)
@click.option(
    "--no-screen",
    is_flag=True,
    help="Measure every layer of a deep model, and estimate none. --min-layer-sqnr implies it.",
)
@shared_options.as_json
def compare(
    float_model: str,
    model: str,
    data: DataFiles,
    min_sqnr: float | None,
    min_layer_sqnr: float | None,
    max_kl: float | None,
    harm_tokens: int | None,
    no_screen: bool,
    as_json: bool,
) -> int:
    """Measure a quantized model against its float model, and rank the layers by their harm.

    For two language models it gives perplexity, KL divergence and top-token agreement. Both may be
    quantized.
    """
    float_graph, graph = load_model(float_model), load_model(model)
    if max_kl is not None and not graph.language:
        raise qlab.Error("--max-kl is for language models. Use --min-sqnr.")
    has_tokenizer = float_graph.language and float_graph.language.vocabulary
    samples = data.stream(float_graph if has_tokenizer else graph)
    screen = False if no_screen or min_layer_sqnr is not None else None  # no estimate sets a status
    found = qlab.compare(float_graph, graph, samples, screen=screen, harm_tokens=harm_tokens)
    shared_options.show(found, as_json)
    is_unranked = isinstance(found, qlab.LanguageComparison) and not found.harm_tokens
    if is_unranked and min_layer_sqnr is not None:
        raise qlab.Error("No tensor was ranked, so --min-layer-sqnr has nothing to judge.")
    figures = [("The output has", found.sqnr, "--min-sqnr", min_sqnr)]
    figures += [
        (f"{layer.name} alone leaves", layer.output_sqnr, "--min-layer-sqnr", min_layer_sqnr)
        for layer in found.worst_first
    ]
    failures = [
        f"{subject} {number(sqnr, unlike=least)} dB, which is under {flag} {least:g}."
        for subject, sqnr, flag, least in figures
        if least is not None and not sqnr >= least  # so that NaN fails too
    ]
    if isinstance(found, qlab.LanguageComparison) and max_kl is not None:
        kl = found.kl.value
        over = (
            f"The KL divergence is {number(kl, unlike=max_kl)}, which is over --max-kl {max_kl:g}."
        )
        failures += [] if kl <= max_kl else [over]
    return _exit_status(failures)
