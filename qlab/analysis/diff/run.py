"""Finding where another runtime's tensors depart from qlab's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qlab.analysis.diff.dumps import as_stack, read_dump
from qlab.analysis.diff.result import Diff, Gaps, NodeDiff, gaps_between
from qlab.analysis.explain.run import explain_call
from qlab.analysis.isolated_node import Call
from qlab.graph import Graph, Tensor
from qlab.quant import RESCALES, ROUNDING_MODES
from qlab.records import Arithmetic
from qlab.registry import current_registry
from qlab.runtime import Planner, computable_tensors, prepare, samples_of
from qlab.support.errors import Error, unknown
from qlab.support.frozen import Array

_MOST_WITNESSES = 8  # samples on which a rounding rule has to give the other side's values

Witness = tuple[int, Call, Array]
"""A sample's position, a node's call on it, and the other side's output."""


def diff(
    graph: Graph,
    x: Any = None,
    against: Any = "xnnpack",
    *,
    arithmetic: str | Arithmetic | None = None,
) -> Diff:
    """Compare every tensor with another profile's, or with tensors dumped from a device.

    `against` is a profile, a dict of arrays, an .npz file, or a folder of .npy or raw files. A dump
    may hold only some tensors, and may bring the inputs in place of `x`.

    Each op is also run on the other side's inputs. What still differs then is the op's own error;
    the rest is inherited. Nodes from an opaque one on are left out.
    """
    profile, other = Planner(graph, arithmetic).arithmetic, _as_profile(against)
    dump = {} if other else read_dump(graph, against)
    data = _dumped_inputs(graph, dump) if x is None else x
    samples: Iterable[dict[str, Array]] = samples_of(graph, data, arithmetic=profile)
    count = 0
    if dump:  # it is cut by the number of samples, and is all in memory anyway
        count = len(samples := list(samples))
    wanted = computable_tensors(graph)
    computed = {name: node for name in wanted if (node := graph.producer(name))}
    compared = [name for name in computed if other or name in dump]
    if not compared:
        raise Error(
            "There is nothing to compare: no tensor on the other side is one that qlab computes."
        )

    known = wanted if other else [name for name in wanted if name in dump]
    ours, alone = (
        prepare(g, arithmetic=profile, outputs=wanted) for g in (graph, _cut(graph, known))
    )
    rival = other and prepare(graph, arithmetic=other, outputs=wanted)
    total, own = dict.fromkeys(known, Gaps()), dict.fromkeys(compared, Gaps())
    witnesses: dict[str, list[Witness]] = {}
    caveats: dict[str, str] = {}

    for position, sample in enumerate(samples):
        state, result = alone.state, ours(sample)
        theirs: Mapping[str, Array]
        if rival:
            theirs = (their_result := rival(sample)).tensors
            caveats |= their_result.caveats
        else:
            # What is the same for all samples is dumped once, as `qlab.run` gives it.
            counts = {name: count if name in ours.per_sample else 1 for name in known}
            stacks = {n: as_stack(n, dump[n], counts[n], result[n].shape) for n in known}
            theirs = {name: stack[position % len(stack), ...] for name, stack in stacks.items()}
        local = alone(sample | {_theirs(name): theirs[name] for name in known})
        caveats |= result.caveats
        for name in known:
            total[name] += gaps_between(result[name], theirs[name])
        for name in compared:
            own[name] += (gaps := gaps_between(local[name], theirs[name]))
            if gaps.count and len(witnesses.setdefault(name, [])) < _MOST_WITNESSES:
                call = Call.of(graph, computed[name], {**local.tensors, **theirs}, state)
                witnesses[name].append((position, call, theirs[name]))

    nodes = tuple(NodeDiff(computed[name], name, total[name], own[name]) for name in compared)
    names = (profile.name, other.name if other else "the dump")
    inputs = tuple(name for name in graph.inputs if name in total and total[name].count)
    summary = Diff(*names, position + 1, nodes, inputs, tuple(dict.fromkeys(caveats.values())))
    culprit = next((row for row in nodes if row.own.count), None)
    if culprit is None:
        return summary
    unseen = [name for name in culprit.node.inputs if name in computed and name not in known]
    return _with_cause(summary, culprit, witnesses[culprit.tensor], profile, unseen)


def _as_profile(against: Any) -> Arithmetic | None:
    profiles = current_registry().arithmetics
    if isinstance(against, Arithmetic):
        return against
    if not isinstance(against, str):
        return None
    if against not in profiles and not Path(against).expanduser().exists():
        raise unknown("profile, file or folder", against, profiles)
    return profiles.get(against)


def _dumped_inputs(graph: Graph, dump: Mapping[str, Array]) -> dict[str, Array]:
    inputs = {name: dump[name] for name in graph.inputs if name in dump}
    for name, values in inputs.items():
        sizes = [size or 0 for size in graph.tensors[name].shape or ()]
        if values.ndim == 1 and len(sizes) > 1 and all(sizes) and values.size % np.prod(sizes) == 0:
            inputs[name] = values.reshape(-1, *sizes[1:])  # a raw file has no shape
    return inputs


def _theirs(name: str) -> str:
    return f"{name} (on the other side)"


def _cut(graph: Graph, names: Sequence[str]) -> Graph:
    """Give the graph in which every reader of these tensors reads a new input in their place."""
    renamed = {name: _theirs(name) for name in names}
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
    witnesses: Sequence[Witness],
    profile: Arithmetic,
    unseen: Sequence[str],
) -> Diff:
    """Explain one differing element, and try the known rounding rules on the node."""
    output, (sample, call, theirs) = culprit.node.outputs.index(culprit.tensor), witnesses[0]
    ours = call.outputs(profile)[output]
    index = tuple(map(int, np.unravel_index(gaps_between(ours, theirs).worst, ours.shape)))
    place = (sample * len(ours) + index[0], *index[1:]) if index else ()

    whole, element = {}, []
    for name, description, candidate in _candidates(call, profile):
        try:
            tried = [(each.outputs(candidate)[output], values) for _, each, values in witnesses]
        except Error:
            continue
        if not any(gaps_between(*pair).count for pair in tried):
            whole[name] = description
        elif tried[0][0][index] == theirs[index]:
            element.append(name)
    return replace(
        summary,
        explanation=explain_call(call, profile, index, output, place),
        their_value=theirs[index].item(),
        rules=whole,
        near_rules=tuple(element),
        unseen=tuple(unseen),
    )


def _candidates(call: Call, profile: Arithmetic) -> Iterator[tuple[str, str, Arithmetic]]:
    """Give each known rule's name and description, and a profile that has it at this node."""
    op, usual = call.node.op, call.prepare(profile)[0].rounding
    for name, rule in RESCALES.items():
        changed = replace(usual, rescale=rule, wide_rescale=rule, method="reference")
        yield name, rule.summary, profile.changed(name, {op: changed})
    for mode in ROUNDING_MODES:
        yield mode, "a rounding mode", profile.changed(mode, {op: replace(usual, mode=mode)})
    for name, other in current_registry().arithmetics.items():
        if call.prepare(other)[0].caveat is None:
            yield name, "that profile's own rule", other
