"""Working out the types and shapes of a node's outputs before anything runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from qlab.errors import Error
from qlab.graph import Graph, Node, Shape, Tensor, check_graph
from qlab.limits import current_limits
from qlab.records import OpDef, Operand, at_node
from qlab.registry import current_registry

Sizes = tuple[int | None, ...]

# Shape rules see only numbers. An unknown size is tried as each of these, which divide by much.
_STAND_INS = (840, 1680)


def infer_outputs(
    definition: OpDef, node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]
) -> list[Tensor]:
    """Fill in what the outputs of a completed node lack, as far as its inputs allow."""
    if any(tensor.dtype is None for tensor in inputs if tensor):
        return list(outputs)
    with at_node(node, current_registry().culprit(definition)):
        types = definition.output_types(node, [t.dtype if t else None for t in inputs], outputs)
        shapes = _infer_shapes(definition, node, inputs) or [None] * len(outputs)
        for shape in shapes:
            current_limits().check("rank", len(shape or ()), "The number of axes of its output")
        return [
            replace(
                output,
                dtype=dtype if output.dtype is None else output.dtype,
                shape=_merged(output.shape, shape),
            )
            for output, dtype, shape in zip(outputs, types, shapes, strict=True)
        ]


def _merged(declared: Sizes | None, inferred: Sizes | None) -> Sizes | None:
    if declared is None or inferred is None or len(declared) != len(inferred):
        return inferred if declared is None else declared
    return tuple(b if a is None else a for a, b in zip(declared, inferred, strict=True))


def infer(graph: Graph) -> Graph:
    """Fill in unknown types and shapes. A faulty node is left for the runner to name."""
    check_graph(graph)
    tensors, ops = dict(graph.tensors), current_registry().ops
    for node in graph.order:
        outputs = [tensors[name] for name in node.outputs]
        if node.op in ops and any(
            t.dtype is None or t.shape is None or None in t.shape for t in outputs
        ):
            with suppress(Error):
                complete = ops[node.op].complete(node)
                inputs = [tensors.get(name) for name in complete.inputs]
                tensors |= {
                    t.name: t for t in infer_outputs(ops[node.op], complete, inputs, outputs)
                }
    return replace(graph, tensors=tensors)


def _infer_shapes(
    definition: OpDef, node: Node, inputs: Sequence[Tensor | None]
) -> Sequence[Sizes | None] | None:
    present = [tensor for tensor in inputs if tensor]
    settings = [inputs[position] for position in definition.positions(node, "setting")]
    if any(t.shape is None for t in present) or any(t.data is None for t in settings if t):
        return None

    def shapes_with(stand_in: int) -> list[Shape] | None:
        return definition.output_shapes(node, [operand_of(t, stand_in) for t in inputs])

    if not any(None in (tensor.shape or ()) for tensor in present):
        return shapes_with(1)
    try:
        tries = [shapes_with(stand_in) or [] for stand_in in _STAND_INS]
    except Error:
        return None  # the real sizes may still fit, and the runner checks those
    # A slice such as [:100] gives a fixed size from a long axis, but less from a short one.
    with suppress(Error):
        if [*map(len, smallest := shapes_with(1) or [])] == [*map(len, tries[0])]:
            tries.append(smallest)
    return [
        tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
        for shapes in zip(*tries, strict=True)
    ]


def operand_of(tensor: Tensor | None, stand_in: int = 1) -> Operand | None:
    """Take a tensor as declared, with `stand_in` for each unknown size."""
    if tensor is None:
        return None
    if tensor.dtype is None or tensor.shape is None:
        raise Error(f"The type or the shape of {tensor.name!r} is unknown.")
    return Operand.of(
        tensor, tensor.dtype, tuple(stand_in if n is None else n for n in tensor.shape)
    )
