"""Finding where another runtime's tensors depart from qlab's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qlab.analysis.diff.dumps import as_stack, read_dump
from qlab.analysis.diff.result import Diff, Gaps, NodeDiff, differences_between
from qlab.analysis.explain.run import explain_isolated
from qlab.analysis.isolated_node import IsolatedNode
from qlab.graph import Graph, Tensor
from qlab.quant import RESCALES, ROUNDING_MODES
from qlab.records import Arithmetic
from qlab.registry import current_registry
from qlab.runtime import Planner, computable_tensors, prepare, samples_of
from qlab.runtime.batches import count_samples
from qlab.support.errors import Error, unknown
from qlab.support.frozen import Array
from qlab.support.progress import Total, progress

_MOST_MISMATCHES = 8  # samples on which a rounding rule has to give the other side's values

Mismatch = tuple[int, IsolatedNode, Array]
"""A sample on which a node differs: its position, the node, and the other side's output."""


def diff(
    graph: Graph,
    x: Any = None,
    against: Any = "xnnpack",
    *,
    arithmetic: str | Arithmetic | None = None,
) -> Diff:
    """Compare every tensor with another arithmetic's, or with tensors dumped from a device.

    `against` is an arithmetic, or a dump: a dict of arrays, an .npz file, or a folder of .npy or
    raw files. A dump may hold only some tensors, and may bring the inputs in place of `x`.

    Each op is also run on the other side's inputs. What still differs then is the op's own error;
    the rest is inherited. Nodes from an opaque one on are left out.
    """
    our_arithmetic = Planner(graph, arithmetic).arithmetic
    their_arithmetic = _as_arithmetic(against)
    dump = {} if their_arithmetic else read_dump(graph, against)
    data = _dumped_inputs(graph, dump) if x is None else x
    samples: Iterable[dict[str, Array]] = samples_of(graph, data, arithmetic=our_arithmetic)
    count = 0
    if dump:  # it is cut by the number of samples, and is all in memory anyway
        count = len(samples := list(samples))
    wanted = computable_tensors(graph)
    computed = {name: node for name in wanted if (node := graph.producer(name))}
    compared = [name for name in computed if their_arithmetic or name in dump]
    if not compared:
        raise Error(
            "There is nothing to compare: no tensor on the other side is one that qlab computes."
        )

    known = wanted if their_arithmetic else [name for name in wanted if name in dump]
    ours = prepare(graph, arithmetic=our_arithmetic, outputs=wanted)
    # In this copy each node reads the other side's tensors, so it inherits no difference.
    rewired = _with_inputs_replaced(graph, known)
    on_their_inputs = prepare(rewired, arithmetic=our_arithmetic, outputs=wanted)
    their_runner = their_arithmetic and prepare(graph, arithmetic=their_arithmetic, outputs=wanted)
    total, own = dict.fromkeys(known, Gaps()), dict.fromkeys(compared, Gaps())
    mismatches: dict[str, list[Mismatch]] = {}
    caveats: dict[str, str] = {}

    for position, sample in enumerate(_with_progress(samples, partial(count_samples, graph, data))):
        state, result = on_their_inputs.state, ours(sample)
        theirs: Mapping[str, Array]
        if their_runner:
            theirs = (their_result := their_runner(sample)).tensors
            caveats |= their_result.caveats
        else:
            # What is the same for all samples is dumped once, as `qlab.run` gives it.
            counts = {name: count if name in ours.per_sample else 1 for name in known}
            stacks = {n: as_stack(n, dump[n], counts[n], result[n].shape) for n in known}
            theirs = {name: stack[position % len(stack), ...] for name, stack in stacks.items()}
        own_result = on_their_inputs(sample | {_their_name(name): theirs[name] for name in known})
        caveats |= result.caveats
        for name in known:
            total[name] += differences_between(result[name], theirs[name])
        for name in compared:
            own[name] += (gaps := differences_between(own_result[name], theirs[name]))
            if gaps.count and len(mismatches.setdefault(name, [])) < _MOST_MISMATCHES:
                isolated = IsolatedNode.of(
                    graph, computed[name], {**own_result.tensors, **theirs}, state
                )
                mismatches[name].append((position, isolated, theirs[name]))

    nodes = tuple(NodeDiff(computed[name], name, total[name], own[name]) for name in compared)
    names = (our_arithmetic.name, their_arithmetic.name if their_arithmetic else "the dump")
    inputs = tuple(name for name in graph.inputs if name in total and total[name].count)
    summary = Diff(*names, position + 1, nodes, inputs, tuple(dict.fromkeys(caveats.values())))
    culprit = next((row for row in nodes if row.own.count), None)
    if culprit is None:
        return summary
    unseen = [name for name in culprit.node.inputs if name in computed and name not in known]
    return _with_cause(summary, culprit, mismatches[culprit.tensor], our_arithmetic, unseen)


def _with_progress(samples: Iterable[dict[str, Array]], total: Total) -> Iterator[dict[str, Array]]:
    with progress("Comparing", total, " samples") as advance:
        for sample in samples:
            yield sample
            advance(1)


def _as_arithmetic(against: Any) -> Arithmetic | None:
    """Give the arithmetic that `against` is or names, or None if it is a dump."""
    arithmetics = current_registry().arithmetics
    if isinstance(against, Arithmetic):
        return against
    if not isinstance(against, str):
        return None
    if against not in arithmetics and not Path(against).expanduser().exists():
        raise unknown("arithmetic, file or folder", against, arithmetics)
    return arithmetics.get(against)


def _dumped_inputs(graph: Graph, dump: Mapping[str, Array]) -> dict[str, Array]:
    """Give the model's inputs that a dump holds, with their shapes restored."""
    inputs = {name: dump[name] for name in graph.inputs if name in dump}
    for name, values in inputs.items():
        sizes = [size or 0 for size in graph.tensors[name].shape or ()]
        if values.ndim == 1 and len(sizes) > 1 and all(sizes) and values.size % np.prod(sizes) == 0:
            inputs[name] = values.reshape(-1, *sizes[1:])  # a raw file has no shape
    return inputs


def _their_name(name: str) -> str:
    return f"{name} (on the other side)"


def _with_inputs_replaced(graph: Graph, names: Sequence[str]) -> Graph:
    """Give the graph in which every reader of these tensors reads a new input in their place."""
    renamed = {name: _their_name(name) for name in names}
    old = graph.tensors
    added = {
        new: Tensor(new, old[name].dtype, quant=old[name].quant) for name, new in renamed.items()
    }
    return replace(
        graph,
        nodes=tuple(
            replace(n, inputs=tuple(renamed.get(i, i) for i in n.inputs)) for n in graph.nodes
        ),
        tensors={**old, **added},
        inputs=(*graph.inputs, *added),
    )


def _with_cause(
    summary: Diff,
    culprit: NodeDiff,
    mismatches: Sequence[Mismatch],
    our_arithmetic: Arithmetic,
    unseen: Sequence[str],
) -> Diff:
    """Explain one differing element, and try the known rounding rules on the node."""
    output, (sample, isolated, theirs) = culprit.node.outputs.index(culprit.tensor), mismatches[0]
    ours = isolated.outputs(our_arithmetic)[output]
    index = tuple(map(int, np.unravel_index(differences_between(ours, theirs).worst, ours.shape)))
    place = (sample * len(ours) + index[0], *index[1:]) if index else ()

    matching, matching_one_element = {}, []
    for name, description, candidate in _candidate_rules(isolated, our_arithmetic):
        try:
            tried = [(each.outputs(candidate)[output], values) for _, each, values in mismatches]
        except Error:
            continue
        if not any(differences_between(*pair).count for pair in tried):
            matching[name] = description
        elif tried[0][0][index] == theirs[index]:
            matching_one_element.append(name)
    return replace(
        summary,
        explanation=explain_isolated(isolated, our_arithmetic, index, output, place),
        their_value=theirs[index].item(),
        rules=matching,
        near_rules=tuple(matching_one_element),
        unseen=tuple(unseen),
    )


def _candidate_rules(
    isolated: IsolatedNode, our_arithmetic: Arithmetic
) -> Iterator[tuple[str, str, Arithmetic]]:
    """Give each known rule's name and description, and an arithmetic that uses it for this op."""
    op, usual = isolated.node.op, isolated.prepare(our_arithmetic)[0].rounding
    for name, rule in RESCALES.items():
        changed = replace(usual, rescale=rule, wide_rescale=rule, method="reference")
        yield name, rule.summary, our_arithmetic.changed(name, {op: changed})
    for mode in ROUNDING_MODES:
        yield mode, "a rounding mode", our_arithmetic.changed(mode, {op: replace(usual, mode=mode)})
    for name, other in current_registry().arithmetics.items():
        if isolated.prepare(other)[0].caveat is None:
            yield name, "that runtime's own rule", other
