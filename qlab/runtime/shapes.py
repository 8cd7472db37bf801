"""The shape evaluator: what can be known of each tensor before anything runs.

That is its type, its shape with the names of open sizes, and for a small tensor that follows from
shapes and constants, its values. An exporter writes "half of the channels" as Shape, Gather and
Div, and the shapes behind that are known only if those three are followed.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from qlab.graph import Graph, Node, OpenSize, Shape, Size, Tensor, check_graph
from qlab.records import Declined, OpDef, Operand, Rounding, Site, at_node, broadcast_shape
from qlab.registry import current_registry
from qlab.runtime.size_trials import Numbers, Trials, operand_at, trials_for
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.limits import current_limits

_MOST_VALUES_FOLLOWED = 1024  # no shape depends on what a larger tensor holds


def infer(graph: Graph) -> Graph:
    """Fill in unknown types and shapes. A faulty node is left for the runner to name."""
    check_graph(graph)
    tensors = dict(graph.tensors)
    for node in graph.order:
        tensors |= infer_node(node, tensors)
    return replace(graph, tensors=tensors)


def infer_node(node: Node, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Do as `infer` for one node, such as one that a file's reader has just made.

    `tensors` has its inputs and outputs. The result has those outputs of which more is known now.
    """
    definition = current_registry().ops.get(node.op)
    inputs, outputs = ([tensors[n] for n in names] for names in (node.present_inputs, node.outputs))
    if definition is None:
        return {}
    has_values = all(map(_has_values, inputs)) or any(
        tensor.known_values is not None for tensor in (*inputs, *outputs)
    )
    if all(map(_is_settled, (*inputs, *outputs))) and not (
        has_values or definition.reads_only_shapes
    ):
        return {}
    with suppress(Error):
        node = definition.complete(node)
        outputs = infer_outputs(definition, node, [tensors.get(n) for n in node.inputs], outputs)
    return {tensor.name: tensor for tensor in outputs}


def infer_outputs(
    definition: OpDef, node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]
) -> list[Tensor]:
    """Fill in what the outputs of a completed node lack. Raise if the node cannot be right."""
    if any(tensor.dtype is None for tensor in inputs if tensor):
        return list(outputs)
    with at_node(node, current_registry().culprit(definition)):
        types = definition.output_types(node, [t.dtype if t else None for t in inputs], outputs)
        shapes: Sequence[Any] = _shapes(definition, node, inputs) or [None] * len(outputs)
        for shape in shapes:
            current_limits().check("rank", len(shape or ()), "The number of axes of its output")
        shaped = [
            replace(
                output,
                dtype=dtype if output.dtype is None else output.dtype,
                shape=_merged(output.symbolic_shape, shape),
                known_values=None,
            )
            for output, dtype, shape in zip(outputs, types, shapes, strict=True)
        ]
    if (values := _values(definition, node, inputs, shaped)) is None:
        return shaped
    return [replace(y, known_values=each) for y, each in zip(shaped, values, strict=True)]


def _is_settled(tensor: Tensor) -> bool:
    return tensor.dtype is not None and tensor.shape is not None and None not in tensor.shape


def _is_small(tensor: Tensor) -> bool:
    """Tell whether a tensor could hold sizes. Codes and state are data, however few they are."""
    sizes: Any = tensor.shape
    is_plain = tensor.type_name != "object" and not (tensor.is_quantized or tensor.is_state)
    return is_plain and _is_settled(tensor) and math.prod(sizes) <= _MOST_VALUES_FOLLOWED


def _has_values(tensor: Tensor) -> bool:
    return (tensor.data is not None or tensor.known_values is not None) and _is_small(tensor)


def _shapes(
    definition: OpDef, node: Node, inputs: Sequence[Tensor | None]
) -> list[tuple[Size | None, ...]] | None:
    """Apply the op's shape rule. A size that is open, and no product of names, comes as None."""
    present = [tensor for tensor in inputs if tensor]
    settings = [inputs[position] for position in definition.positions(node, "setting")]
    if any(tensor.shape is None for tensor in present) or any(
        tensor.data is None and tensor.known_values is None for tensor in settings if tensor
    ):
        return None

    def shapes_at(numbers: Numbers) -> list[Shape]:
        return definition.output_shapes(node, [operand_at(t, numbers) for t in inputs]) or []

    for trials in trials_for(present):
        if not trials.large:  # nothing is open, so a failure is the node's fault
            return list(shapes_at({}))
        with suppress(Error):  # the real sizes may still fit, and the runner checks those
            large, scaled = shapes_at(trials.large), shapes_at(trials.scaled)
            small: Sequence[Shape | None] = [None] * len(large)
            with suppress(Error):
                small = shapes_at(trials.small)
            if list(map(len, large)) == list(map(len, scaled)):
                return [
                    _shape_from(trials, *each) for each in zip(large, scaled, small, strict=True)
                ]
    return None


def _shape_from(
    trials: Trials, large: Shape, scaled: Shape, small: Shape | None
) -> tuple[Size | None, ...]:
    smallest = small if small is not None and len(small) == len(large) else [None] * len(large)
    # A slice between two open sizes is empty in every trial, and yet need not be.
    return tuple(
        trials.size_from(*each) or None for each in zip(large, scaled, smallest, strict=True)
    )


def _merged(declared: Sequence[Size] | None, inferred: Sequence[Size | None] | None) -> Any:
    """Join what a file declares with what was worked out."""
    if declared is None or inferred is None or len(declared) != len(inferred):
        return inferred if declared is None else declared
    return tuple(map(_better_size, declared, inferred))


def _better_size(declared: Size, inferred: Size | None) -> Size:
    if isinstance(inferred, OpenSize) and inferred.is_named:
        return inferred  # a fixed size is then left over from before an input was opened
    if isinstance(declared, OpenSize) and (isinstance(inferred, int) or not declared.is_named):
        return declared if inferred is None else inferred
    return declared


def _values(
    definition: OpDef, node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]
) -> list[Array] | None:
    """Give what small outputs hold, if that follows from shapes and constants alone."""
    if definition.stateful or definition.converts or not all(map(_is_small, outputs)):
        return None
    present = [tensor for tensor in inputs if tensor]
    if definition.reads_only_shapes:
        shape = present[0].symbolic_shape
        if shape is None or len(shape) != math.prod(size or 0 for size in outputs[0].shape or ()):
            return None  # unknown, or wrongly declared
        return [_as_values(shape, outputs[0])]
    if not (present and all(map(_has_values, present))):
        return None
    for trials in trials_for(present):
        with suppress(Error):
            large = _computed(node, inputs, outputs, trials.large)
            if not trials.large:
                return large
            scaled = _computed(node, inputs, outputs, trials.scaled)
            small = _computed(node, inputs, outputs, trials.small)
            return [
                _values_from(trials, answers, _may_vary(definition, node, inputs, output), output)
                for output, *answers in zip(outputs, large, scaled, small, strict=True)
            ]
    return None


def _computed(
    node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], numbers: Numbers
) -> list[Array]:
    """Run a node on the known values of its inputs. No codes are among them, so nothing rounds."""
    operands = [operand_at(tensor, numbers) for tensor in inputs]
    wanted: list[Any] = [operand_at(tensor, {}) for tensor in outputs]
    site = Site(node, tuple(wanted), Rounding(), {})
    for kernel in current_registry().kernels.get(node.op, ()):
        if kernel.startup is None:
            with at_node(node), suppress(Declined), np.errstate(all="ignore"):
                answer = kernel.prepare(site, *operands).run(*map(_values_of, operands))
                results = answer if isinstance(answer, tuple | list) else (answer,)
                pairs = zip(results, wanted, strict=True)
                return [np.asarray(result, y.dtype).reshape(y.shape) for result, y in pairs]
    raise Error("No kernel can run it.")


def _values_of(operand: Operand | None) -> Array | None:
    return None if operand is None else operand.values


def _may_vary(
    definition: OpDef, node: Node, inputs: Sequence[Tensor | None], output: Tensor
) -> Array:
    """Mark the output's values that were computed from an open size, and not merely copied.

    Three equal answers do not show that such a value is fixed: think of tokens == 7.
    """
    copied = definition.positions(node, "data") if definition.only_moves else []
    marks: Any = np.zeros([size or 0 for size in output.shape or ()], bool)
    for position, tensor in enumerate(inputs):
        if tensor and tensor.known_values is not None and position not in copied:
            is_open = np.vectorize(lambda v: isinstance(v, OpenSize), [bool])(tensor.known_values)
            marks = marks | (is_open if definition.shapes is broadcast_shape else is_open.any())
    return np.asarray(marks)


def _values_from(
    trials: Trials, answers: Sequence[Array], may_vary: Array, output: Tensor
) -> Array:
    values = []
    columns = (each.ravel().tolist() for each in (may_vary, *answers))
    for index, (varies, *three) in enumerate(zip(*columns, strict=True)):
        value = trials.size_from(*three)
        is_unknown = value is None or (varies and not isinstance(value, OpenSize))
        values.append(OpenSize.nameless(f"{output.name}[{index}]") if is_unknown else value)
    return _as_values(values, output)


def _as_values(values: Sequence[Any], output: Tensor) -> Array:
    is_open = any(isinstance(value, OpenSize) for value in values)
    array = np.array(values, object)
    if not is_open:
        array = np.array(values).astype(output.dtype)
    return array.reshape([size or 0 for size in output.shape or ()])
