"""`qlab.info`: how much a model computes, stores and keeps in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from qlab.analysis.fixed_sizes import open_inputs
from qlab.analysis.info import memory
from qlab.analysis.info.input_shapes import with_input_shapes
from qlab.analysis.info.multiply_adds import UncountableError, multiply_adds
from qlab.analysis.info.result import Info, NodeInfo
from qlab.analysis.load_time_rewrites import as_its_runtime_runs_it
from qlab.data.model_files import saved_size
from qlab.graph import Graph, check_graph
from qlab.registry import current_registry
from qlab.runtime import constant_tensors, encoded_weights, planned_floats
from qlab.runtime.text_data import usual_window
from qlab.support.errors import Error
from qlab.support.text import counted, join_words, quoted, shorten

_MOST_NAMED = 3


def info(graph: Graph, shapes: Mapping[str, Sequence[int]] | None = None) -> Info:
    """Count a model's multiply-adds, weight bytes, file size and peak activation memory.

    The figures are for one run. An open batch size is taken as 1, and `shapes` gives an input's
    whole shape, by its name. A language model is counted for one window of text. What cannot be
    counted is left out, and named in `uncounted`.
    """
    check_graph(graph)
    if not isinstance(shapes, Mapping | None):
        raise Error(f'shapes must be a dict such as {{"tokens": (1, 128)}}, not {quoted(shapes)}.')
    if graph.language and not shapes:
        shapes = {graph.inputs[0]: (1, usual_window(graph.language))}
    sized = with_input_shapes(graph, shapes or {})
    constants = constant_tensors(sized)
    macs, uncounted = _multiply_adds(sized, constants)
    uncounted += _unknown_sizes(sized, constants)
    try:
        file_bytes = saved_size(graph)
    except Error as problem:
        file_bytes = None
        uncounted.append(f"The file's size is not known, as the graph cannot be saved: {problem}")

    alive = memory.activation_bytes(sized, constants)
    formats = [w.format_name if (w := encoded_weights(sized, n)) else "" for n in sized.order]
    nodes = map(NodeInfo, sized.order, macs, memory.weight_bytes(sized, constants), alive, formats)
    notes = [*_chosen_shapes(graph, sized), *_conversions(sized, constants, max(alive))]
    notes += _stored_formats(graph) if graph.language else []
    notes += [
        f"Left in float on purpose, because {reason}: {counted(len(each), 'node')}."
        for reason, each in planned_floats(graph).items()
    ]
    return Info(sized, tuple(nodes), file_bytes, max(alive), tuple(uncounted), tuple(notes))


def _multiply_adds(graph: Graph, constants: Collection[str]) -> tuple[list[int | None], list[str]]:
    """Give each node's count, and a sentence for each reason that some have none."""
    counts: list[int | None] = []
    by_reason = defaultdict(list)
    for node in graph.order:
        try:
            runs_once = memory.is_constant(node, constants)
            counts.append(0 if runs_once else multiply_adds(node, graph.tensors))
        except UncountableError as reason:
            counts.append(None)
            by_reason[str(reason)].append(node.name)
    return counts, [
        f"The multiply-adds of {_some(names)} are not counted: {reason}."
        for reason, names in by_reason.items()
    ]


def _unknown_sizes(graph: Graph, constants: Collection[str]) -> list[str]:
    tensors = (graph.tensors[name] for name in memory.lifetimes(graph, constants))
    unknown = [tensor.name for tensor in tensors if memory.byte_count(tensor) is None]
    sentences = [
        f"The input {shorten(name)} is {graph.tensors[name].describe()}. "
        "Give its whole shape with shapes= or --shape."
        for name in open_inputs(graph)
    ]
    if unknown:
        sentences.append(f"The memory of {_some(unknown)} is not counted: the sizes are not known.")
    return sentences


def _chosen_shapes(graph: Graph, sized: Graph) -> Iterator[str]:
    for name in graph.inputs:
        if (tensor := sized.tensors[name]).shape != graph.tensors[name].shape:
            shape = ", ".join(map(str, tensor.symbolic_shape or ()))
            yield f"The input {shorten(name)} is counted with the shape [{shape}]."


def _conversions(graph: Graph, constants: Collection[str], peak: int) -> Iterator[str]:
    """Say how the memory turns on what a runtime does with quantize and dequantize nodes."""
    ops = current_registry().ops
    if not any(node.op in ops and ops[node.op].converts for node in graph.nodes):
        return
    loaded = as_its_runtime_runs_it(graph)
    if loaded is not graph:
        graph, constants = loaded, constant_tensors(loaded)
        if (folded := max(memory.activation_bytes(graph, constants))) != peak:
            yield (
                f"{graph.arithmetic} folds quantize and dequantize nodes as it loads the model. "
                f"The activations then peak at {folded:,} bytes."
            )
    running = (node for node in graph.nodes if not memory.is_constant(node, constants))
    read = {name for node in running for name in memory.operands_of(node)}
    computed = (graph.tensors[name] for name in read if name in constants and graph.producer(name))
    if size := sum(memory.byte_count(tensor) or 0 for tensor in computed):
        yield (
            "Some weights are converted before they are used. A runtime that keeps them so needs "
            f"{size:,} more bytes."
        )


def _stored_formats(graph: Graph) -> Iterator[str]:
    """Say which formats the matrices have, since a file's name tells only the main one."""
    sizes = defaultdict(list)
    for tensor in graph.tensors.values():
        if tensor.data is not None and tensor.data.ndim > 1:
            sizes[tensor.format_name].append(tensor.stored_bytes)
    largest_first = sorted(sizes.items(), key=lambda pair: -sum(pair[1]))
    if parts := [f"{len(each):,} in {name} ({sum(each):,} bytes)" for name, each in largest_first]:
        yield f"Its matrices are {join_words(parts)}."


def _some(names: Sequence[str]) -> str:
    shown = [shorten(name) for name in names[:_MOST_NAMED]]
    others = len(names) - len(shown)
    return join_words([*shown, f"{others:,} more"] if others else shown)
