"""The nodes that a runtime would refuse or miscompute, by its arithmetic's restrictions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from qlab.graph import Graph, Node, Tensor
from qlab.records import Arithmetic, Finding, Restriction, blaming
from qlab.records.audits import Severity
from qlab.registry import current_registry

_ADVICE = (
    'Quantize the float model with qlab.quantize(float_graph, data, target="{}"), which uses only '
    "what that runtime has. An op that it lacks in float too has to be replaced in the model."
)
_RISK_ADVICE = "Real data seldom does that. Try the inputs that you expect on the runtime itself."
_VERBS = {"refuses": "refuse", "miscomputes": "miscompute"}


def target_findings(
    graph: Graph, runtime: Arithmetic, own_nodes: Mapping[str, Node], *, is_chosen: bool
) -> list[Finding]:
    """Give a finding for each reason that the runtime has, with all nodes to which it applies.

    `graph` is the model as its runtime runs it, and `own_nodes` are the user's nodes, by name.
    If the user has not chosen the runtime, the model may be meant for a build with more kernels.
    Then only a fault in a standard op on codes is an error.
    """
    by_reason: dict[str, list[Finding]] = {}
    with blaming(f"A restriction of {runtime.name}"):
        found = [*_wrong_format(graph, runtime), *_by_node(graph, runtime, is_chosen)]
    for finding in found:
        named = replace(finding, node=own_nodes.get(finding.node.name, finding.node))
        by_reason.setdefault(f"{finding.severity} {finding.message}", []).append(named)
    return [replace(first, similar=tuple(others)) for first, *others in by_reason.values()]


def _wrong_format(graph: Graph, runtime: Arithmetic) -> Iterator[Finding]:
    """Object to a model that was quantized for the runtimes of another file format."""
    own = current_registry().arithmetics.get(graph.arithmetic)
    made_for = own.file_format if own and graph.file_format else ""
    if made_for and runtime.file_format not in ("", made_for):
        reason = f"it loads .{runtime.file_format} files, and these codes are a .{made_for} file's"
        restriction = Restriction((), reason, _touches_codes)
        for node in graph.order:
            if restriction.applies(node, graph.tensors):
                yield _finding(node, runtime, restriction, "error")


def _by_node(graph: Graph, runtime: Arithmetic, is_chosen: bool) -> Iterator[Finding]:
    ops = current_registry().ops
    for node in graph.order:
        on_codes = node.op in ops and ops[node.op].standard and _touches_codes(node, graph.tensors)
        if not (is_chosen or on_codes or graph.file_format):
            continue  # a graph that was built by hand may never be meant for a file
        if not is_chosen and node.op in ops and not ops[node.op].standard:
            continue  # whoever added the op knows that a runtime needs a kernel for it
        for restriction in runtime.objections(node, graph.tensors)[:1]:
            # Only some builds of a runtime have kernels for blocks and small floats.
            is_newer = any(graph.tensors[name].needs_decoding for name in node.present_inputs)
            severity: Severity = "error" if is_chosen or (on_codes and not is_newer) else "warning"
            yield _finding(node, runtime, restriction, severity)
        for restriction in runtime.risks(node, graph.tensors):
            yield _finding(node, runtime, restriction, "info")


def _touches_codes(node: Node, tensors: Mapping[str, Tensor]) -> bool:
    return any(tensors[name].is_quantized for name in (*node.present_inputs, *node.outputs))


def _finding(
    node: Node, runtime: Arithmetic, restriction: Restriction, severity: Severity
) -> Finding:
    is_sure = restriction.always
    outcome = f"would {_VERBS[restriction.effect]} it" if is_sure else "can fail on it"
    return Finding(
        node,
        f"{runtime.name} {outcome}: {restriction.reason}.",
        {"target": runtime.name, "op": node.op},
        severity,
        _ADVICE.format(runtime.name) if is_sure else _RISK_ADVICE,
        f"runtime-{restriction.effect}" if is_sure else "runtime-risk",
    )
