"""A model's clamps as its runtime applies them, and their totals.

The range plot, the explorer and the report all take their rows and totals from here.
"""

from collections.abc import Sequence
from dataclasses import replace

from qlab.analysis.info.node_ranges import NodeRange, node_ranges
from qlab.analysis.load_time_rewrites import as_its_runtime_runs_it
from qlab.graph import Graph
from qlab.support.text import counted, join_words


def ranges_as_run(graph: Graph) -> list[NodeRange]:
    """Give a row for each node of the graph, with the clamp that the runtime puts on its output.

    In a QDQ file, a Conv and its Relu are float nodes, and a QuantizeLinear writes the codes. ONNX
    Runtime makes one integer op of the three. So the Relu's clamp is in the row of those codes.
    Where the runtime rewrites nothing, these are the rows of `node_ranges`.
    """
    rows = {row.node.name: row for row in node_ranges(graph)}
    running = as_its_runtime_runs_it(graph)
    for run in node_ranges(running) if running != graph else ():
        if not (run.output and (run.clamps or run.cuts_nothing)):
            continue
        # Codes that the runtime moved, as past a reshape, are in no tensor of the file.
        writer = graph.producer(run.output.name) if run.output.name in graph.tensors else None
        if own := rows.get((writer or run.node).name):
            fused = run.node if run.node.name != own.node.name else None
            rows[own.node.name] = replace(run, node=own.node, part_of=fused)
    return list(rows.values())


def summarize(rows: Sequence[NodeRange]) -> str:
    """Say how many activations do nothing, and how many really clamp."""
    if not any(row.clamp for row in rows):
        return "no node has a quantized output"
    if all(row.output and row.output.has_format for row in rows if row.clamp):
        names = (row.output.format_name for row in rows if row.clamp and row.output)
        return f"it computes in float, on values in {join_words(dict.fromkeys(names))}"
    idle, busy = sum(row.is_idle for row in rows), sum(row.clamps for row in rows)
    return (
        f"{counted(idle, 'activation')} {'does' if idle == 1 else 'do'} nothing, "
        f"{busy:,} really {'clamps' if busy == 1 else 'clamp'}"
    )
