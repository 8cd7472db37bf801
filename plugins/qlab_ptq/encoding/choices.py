"""Which constants are to be encoded, in which format, and how they are to be rounded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from qlab import (
    Check,
    Graph,
    Node,
    NumberFormat,
    Tensor,
    current_registry,
    inputs_by_role,
    number_format,
)

Rounding: TypeAlias = Literal["auto", "nearest", "importance", "awq", "gptq"]

_FEWEST_BITS_OF_A_TABLE = 8


@dataclass(frozen=True)
class Choice:
    """What is to become of one float constant.

    Attributes:
        weights: The constant.
        along: The axes that one output channel reads, or that one entry of a table fills.
        format: Its number format.
        rounding: "nearest", "importance", "awq" or "gptq".
        because: Why that is not the format that was asked for, as a clause, if it is not.
    """

    weights: Tensor
    along: tuple[int, ...]
    format: NumberFormat
    rounding: str
    because: str = ""

    @cached_property
    def checks(self) -> tuple[Check, Check]:
        """What must hold for the constant to be encoded at all."""
        values = np.asarray(self.weights.data)
        bits = 8 * self.format.size(values.shape, self.along) / values.size
        return (
            Check("the largest weight", float(max(values.max(), -values.min())), "<", np.inf),
            Check("the number of bits for each weight", bits, "<", 32),
        )

    @property
    def is_possible(self) -> bool:
        """Whether all its `checks` pass."""
        return all(check.passed for check in self.checks)


def choice_at(
    node: Node, tensors: Mapping[str, Tensor], choices: Mapping[str, Choice]
) -> Choice | None:
    """Return the choice for a constant that a node reads, unless that is encoded already."""
    floats = (name for name in node.present_inputs if not tensors[name].is_quantized)
    return next((choices[name] for name in floats if name in choices), None)


def choices_for(
    graph: Graph,
    asked: str | NumberFormat | None,
    per_channel: bool,
    weight_rounding: Rounding,
    overrides: Mapping[str, Mapping[str, Any]],
    skip: Collection[str],
) -> dict[str, Choice]:
    """Return the choice for each constant that gets a format, by its name.

    A constant that several nodes read is encoded once. It takes the overrides of any of them, and
    stays float if any is skipped.
    """
    found = [(node, each) for node in graph.order if (each := _weights_and_rows(graph, node))]
    vocabularies = {len(w.data) for n, (w, _) in found if n.op == "gather" and w.data is not None}
    choices = {}
    for node, (weights, row_axis) in found:
        readers = graph.readers(weights.name)
        own = {key: value for n in readers for key, value in overrides.get(n.name, {}).items()}
        if weights.name in choices or any(each.name in skip for each in readers):
            continue
        if (name := own.get("weights", asked)) is None:
            continue
        shape = weights.shape or ()
        along = tuple(axis for axis in range(len(shape)) if axis != row_axis)
        # A language model's last layer is a table too: it has a row for each token.
        is_last = node.outputs[0] in graph.outputs and shape[row_axis] in vocabularies
        is_table = is_last or any(each.op == "gather" for each in readers)
        chosen, because = _fitting_format(
            _with_scales(number_format(name), own.get("per_channel", per_channel)),
            weights,
            along,
            widen=is_table and "weights" not in own,
        )
        rounding = own.get("weight_rounding", weight_rounding)
        if rounding == "auto":
            rounding = "gptq" if chosen.grid.bits < 8 else "nearest"
        if rounding in ("awq", "gptq") and (is_table or len(readers) > 1):
            rounding = "importance"  # there is no one input to fit it to, or it would take long
        choices[weights.name] = Choice(weights, along, chosen, rounding, because)
    return choices


def _weights_and_rows(graph: Graph, node: Node) -> tuple[Tensor, int] | None:
    """Return a layer's float weights or an embedding's table, and the axis that counts its rows."""
    op = current_registry().ops.get(node.op)
    data, weights, _ = inputs_by_role(node, graph.tensors)
    if op and len(weights) == 1 and len(node.outputs) == 1:
        constant, axis = weights[0], op.channel_axis(node)
    elif node.op == "gather" and node.attrs.get("axis", 0) == 0 and len(data[0].shape or ()) == 2:
        constant, axis = data[0], 0
    else:
        return None
    is_float = constant.type_name == "float32" and not constant.is_state
    if constant.data is None or not (is_float and constant.data.size and constant.data.ndim > 1):
        return None
    return None if constant.name in graph.outputs else (constant, axis % constant.data.ndim)


def _with_scales(asked: NumberFormat, per_channel: bool) -> NumberFormat:
    """Give a bare type such as "float8_e4m3fn" a scale for each channel, or one for the tensor."""
    if not asked.is_bare:
        return asked
    block = (1, None) if per_channel else (None, None)
    return asked.with_block(f"{asked.name}_{'channel' if per_channel else 'tensor'}", block)


def _fitting_format(
    asked: NumberFormat, weights: Tensor, along: tuple[int, ...], *, widen: bool
) -> tuple[NumberFormat, str]:
    """Return the format that a constant gets in place of the one asked for, and the reason."""
    if widen and asked.grid.bits < _FEWEST_BITS_OF_A_TABLE:
        return number_format(asked.for_embeddings), "a table of embeddings keeps 8 bits"
    blocks, shape = asked.blocks(along), tuple(size or 0 for size in weights.shape or ())
    if asked.fallback and not blocks.divide(shape):
        length = blocks.matrix_shape(shape)[1]
        return number_format(asked.fallback), f"{asked.name} does not divide its rows of {length}"
    return asked, ""
