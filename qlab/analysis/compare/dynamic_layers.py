"""Dynamically quantized layers: those that choose their input's scale as they run.

In a file, one is spread over several nodes: a quantizer, a product of raw codes, a cast to float,
and a product with the scales. Only the last of these gives real values.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from qlab.graph import Graph, Node, cut_out
from qlab.registry import current_registry
from qlab.runtime import Planner
from qlab.runtime.program import Program
from qlab.support.frozen import Array

_MOST_STEPS = 3  # from the sums to real values: an integer bias, the cast and the scales


@dataclass(frozen=True)
class DynamicLayer:
    """The node that quantizes a layer's input, and the `main` node that multiplies the codes.

    `inner` names the tensors inside the layer. They hold codes, sums or scales, and not real
    values.
    """

    quantizer: Node
    main: Node
    inner: frozenset[str]


def dynamic_layers(graph: Graph, constants: Collection[str]) -> dict[str, DynamicLayer]:
    """Find the dynamically quantized layers, by the name of each one's float output."""
    ops, found = current_registry().ops, {}
    for quantizer in graph.order:
        if not (quantizer.op in ops and ops[quantizer.op].quantizes_dynamically):
            continue
        codes, scale, _ = quantizer.outputs
        scales = {scale}
        for reader in graph.readers(scale):
            if all(name == scale or name in constants for name in reader.present_inputs):
                scales.update(reader.outputs)
        for main in graph.readers(codes):
            if main.op in ops and (path := _path_to_scaling(graph, main, scales)):
                inner = frozenset({*quantizer.outputs, *scales, *path[:-1]})
                found[path[-1]] = DynamicLayer(quantizer, main, inner)
    return found


def _path_to_scaling(graph: Graph, main: Node, scales: set[str]) -> list[str] | None:
    """Give the tensors from `main` up to its product with the scales, or None if there is none."""
    path = [main.outputs[0]]
    while len(path) <= _MOST_STEPS and len(readers := graph.readers(path[-1])) == 1:
        path.append(readers[0].outputs[0])
        if not scales.isdisjoint(readers[0].inputs):
            return path
    return None


class InputRounding:
    """Rounds real values as a dynamic quantizer does: to codes, and back."""

    def __init__(self, graph: Graph, quantizer: Node) -> None:
        alone = cut_out(quantizer, graph.tensors)
        self._x, self._outputs = graph.tensors[quantizer.inputs[0]], quantizer.outputs
        self._program = Program(Planner(alone), alone.outputs, alone.inputs)

    def __call__(self, reals: Array) -> Array:
        """Quantize each sample with its own scale, and dequantize it."""
        stacks = self._program({self._x.name: reals.reshape(len(reals), *self._x.shape or ())})
        codes, scale, zero_point = (stacks[n].reshape(len(reals), -1) for n in self._outputs)
        steps = np.subtract(codes, zero_point, dtype=np.float32)
        return np.reshape(steps * scale, reals.shape)
