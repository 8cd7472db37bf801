"""Checking that a graph comes back from a file as it went in."""

import tempfile
from pathlib import Path

from qlab.data.model_files import load, save
from qlab.graph import Graph
from qlab.registry import current_registry
from qlab.runtime import run
from qlab.support.errors import check_choice
from qlab.support.frozen import same_value
from qlab.testing.draws import Draw, Graphs, random_inputs, try_each


def check_format(suffix: str, graphs: Graphs, *, trials: int = 20) -> None:
    """Save and load some graphs, twice over. Their inputs and their results must stay the same.

    The nodes may differ, since a format may write one op as several.
    """
    known = [each for form in current_registry().formats.values() for each in form.suffixes]
    check_choice("suffix of a format", suffix.lower() if isinstance(suffix, str) else suffix, known)

    def find_fault(graph: Graph, draw: Draw) -> str | None:
        x, loaded = random_inputs(graph, draw), graph
        expected = run(graph, x)
        for trip in ("one trip", "two trips"):
            with tempfile.TemporaryDirectory() as folder:
                save(loaded, path := Path(folder) / f"model{suffix}")
                loaded = load(path)
            if (found := _inputs_and_outputs(loaded)) != (wanted := _inputs_and_outputs(graph)):
                return f"After {trip}, the inputs and outputs are {found}, and not {wanted}."
            result = run(loaded, x, arithmetic=graph.arithmetic)
            for name, before, after in zip(
                graph.outputs, expected.outputs, result.outputs, strict=True
            ):
                if not same_value(before, after):
                    return f"After {trip}, {name} is {after.ravel()[:8]}, not {before.ravel()[:8]}."
        return None

    try_each(graphs, trials, find_fault)


def _inputs_and_outputs(graph: Graph) -> list[str]:
    return [f"{name}: {graph.tensors[name].describe()}" for name in (*graph.inputs, *graph.outputs)]
