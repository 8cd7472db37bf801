"""Following one output value through its kernel."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import index as as_integer
from typing import Any

import numpy as np

from qlab.analysis.explain.formats import watch_conversion, watch_weights
from qlab.analysis.explain.result import Explanation, Step
from qlab.analysis.isolated_node import IsolatedNode
from qlab.analysis.real_values import real_values
from qlab.graph import Graph, NodeRef, Shape, Tensor
from qlab.quant import bias_params, code_range
from qlab.records import Arithmetic, Operand, Watch, at_node
from qlab.records.ops import broadcast_shape
from qlab.registry import current_registry
from qlab.runtime import Planner, encoded_weights, inputs_by_role, prepare, samples_of
from qlab.support.errors import Error, check_numbers
from qlab.support.frozen import Array, frozen_array
from qlab.support.text import quoted


def explain(
    graph: Graph,
    x: Any = None,
    node: NodeRef = 0,
    index: int | tuple[int, ...] | None = None,
    *,
    output: int = 0,
    arithmetic: str | Arithmetic | None = None,
) -> Explanation:
    """Show how a node computes one element of its output, from the inputs to the clamp.

    `index` points into the tensor as `qlab.run(graph, x)` gives it, so with many samples its first
    entry also picks the sample. The default is the first element. `output` picks among the outputs
    of a node that has several.
    """
    arithmetic = Planner(graph, arithmetic).arithmetic
    chosen = graph.node(node)
    check_numbers(output=output, whole=True)
    if output not in range(len(chosen.outputs)):
        raise Error(
            f"Node {chosen} has {len(chosen.outputs)} outputs, so there is no output {output!r}."
        )
    samples = list(samples_of(graph, x, arithmetic=arithmetic))
    runner = prepare(
        graph, arithmetic=arithmetic, outputs=[*chosen.present_inputs, *chosen.outputs]
    )
    if chosen.outputs[output] not in runner.per_sample:
        samples = samples[:1]
    shape = runner(samples[0])[chosen.outputs[output]].shape
    rows = shape[0] if shape else 1
    joined = shape if len(samples) == 1 else (len(samples) * rows, *shape[1:])
    place = _checked_index(index, joined)
    sample, row = divmod(place[0], rows) if place else (0, 0)

    stateful = bool(runner.state)
    runner.reset()
    for earlier in samples[:sample] if stateful else ():
        runner(earlier)
    isolated = IsolatedNode.during(runner, chosen, samples[sample])
    own_index = (row, *place[1:]) if shape else ()
    is_layer = bool(inputs_by_role(chosen, graph.tensors).weights)
    codes = encoded_weights(graph, chosen) if is_layer else None
    return explain_isolated(isolated, arithmetic, own_index, output, place, codes)


def _checked_index(index: Any, shape: Shape) -> tuple[int, ...]:
    """Give an index as a tuple with no negative entry, or raise if it is outside the shape."""
    try:
        entries = (0,) * len(shape) if index is None else index if np.ndim(index) else (index,)
        return tuple(range(size)[as_integer(i)] for i, size in zip(entries, shape, strict=True))
    except (IndexError, TypeError, ValueError):
        raise Error(
            f"The index {quoted(index)} points to no element of the shape {shape}."
        ) from None


def explain_isolated(
    isolated: IsolatedNode,
    arithmetic: Arithmetic,
    index: tuple[int, ...],
    output: int = 0,
    place: tuple[int, ...] | None = None,
    weights: Tensor | None = None,
) -> Explanation:
    """Run an isolated node's plain kernel, and record each step towards the element `index`.

    `index` points into this one sample's output. `place` is the index to show, among all samples.
    `weights` are the codes that a float layer's weights were decoded from.
    """
    choice, arrays = isolated.prepare(arithmetic)
    plan, tensor, watch = choice.plan, choice.outputs[output], Watch(index, output=output)
    # An integer kernel reports its own steps to the watch. Of any other, show inputs and result.
    shares_clamp = plan.clamp is not None and tensor.dtype == choice.outputs[0].dtype
    if plan.unclamped and plan.clamp and shares_clamp:
        with at_node(isolated.node, choice.culprit), np.errstate(all="ignore"):
            unclamped = int(plan.unclamped(watch, *arrays)[index])
        low, high = plan.clamp.low, plan.clamp.high
        value = np.asarray(min(max(unclamped, low), high), tensor.dtype)
        is_plain_number = not tensor.is_quantized and tensor.type_name in ("int32", "int64")
        is_idle = is_plain_number and (low, high) == code_range(tensor.type_name)
        watch.note(isolated.node.op if is_idle else f"clamped to [{low}, {high}]", value)
    else:
        if plan.unclamped and not plan.clamp:  # it sums integers, and gives floats
            plan.unclamped(watch, *arrays)
        else:
            _watch_inputs(watch, isolated, arrays, tensor, weights)
        value = np.asarray(isolated.outputs(arithmetic)[output][index])
        watch.note(isolated.node.op, value)

    # A second watch picks the scale and zero point of this element's channel.
    params, channel = tensor.quant if tensor.is_quantized else None, Watch(index)
    if params:
        channel("scale", params.spread(params.scales(), tensor.shape))
        channel("zero point", params.spread(params.zero_points(), tensor.shape))
    scale, zero_point = [value.item() for _, value in channel.notes] or (None, None)
    exact = _exact_output(isolated, arithmetic, output) if params else None
    return Explanation(
        isolated.node,
        index if place is None else place,
        arithmetic.name,
        tuple(isolated.tensors[name] for name in isolated.node.present_inputs),
        tensor,
        tuple(
            Step(label, x.item() if x.ndim == 0 else frozen_array(x)) for label, x in watch.notes
        ),
        value.item(),
        scale,
        zero_point,
        None if exact is None else float(exact[index]),
        plan.clamp,
        choice.caveat,
    )


def _watch_inputs(
    watch: Watch,
    isolated: IsolatedNode,
    arrays: Sequence[Array | None],
    output: Operand,
    weights: Tensor | None,
) -> None:
    """Record what one element is computed from, in a kernel that reports no steps of its own."""
    node, first = isolated.node, arrays[0] if arrays else None
    definition = current_registry().ops[node.op]
    if first is not None and definition.converts:
        source = isolated.tensors[node.inputs[0]]
        if source.needs_decoding or output.needs_decoding:
            watch_conversion(watch, source, first, output)
            return
    if weights:
        watch_weights(watch, node, weights)
        return
    if definition.shapes is not broadcast_shape:  # so it is not elementwise
        # A normalization starts from the value at the same place. A product or a move does not.
        keeps_places = not (definition.only_moves or definition.multiply_adds)
        is_in_place = keeps_places and first is not None and first.shape == output.shape
        arrays = arrays[:1] if is_in_place else ()
    for position, array in enumerate(arrays):
        if array is not None and _broadcasts(array.shape, output.shape):
            watch(f"input {position}", array)


def _broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _exact_output(isolated: IsolatedNode, arithmetic: Arithmetic, output: int) -> Array | None:
    """Run the op's float kernel, if it has one, on what the input codes stand for."""
    node = isolated.node
    definition = current_registry().ops[node.op]
    data, weights, biases = inputs_by_role(node, isolated.tensors)
    if definition.converts and data[0].data is not None:
        return real_values(data[0].data, data[0])
    # A bias that declares no scale has that of the sum which it is added to.
    if len(weights) == 1 and data[0].quant and weights[0].quant:
        params = bias_params(data[0].quant, weights[0].quant)
        scaled = {bias.name: replace(bias, quant=params) for bias in biases if not bias.quant}
        isolated = replace(isolated, tensors={**isolated.tensors, **scaled})
    with suppress(Error):
        return isolated.over_the_reals().outputs(arithmetic)[output]
    return None
