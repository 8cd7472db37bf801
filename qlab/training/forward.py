"""The forward pass: an ordinary run, with the runtime's own integers, read as real values."""

from collections.abc import Collection, Sequence

import numpy as np

from qlab.graph import Graph, Tensor
from qlab.quant import dequantize, quantize
from qlab.runtime import Planner
from qlab.runtime.program import Program
from qlab.support.frozen import Array


class Forward:
    """Runs a model as far as the tensors `ends`. With `keep_all`, it gives all before them too.

    The inputs that are `shared` have one value for all samples.
    """

    def __init__(
        self,
        graph: Graph,
        ends: Collection[str],
        *,
        keep_all: bool = False,
        shared: Collection[str] = (),
    ) -> None:
        self._graph, planner = graph, Planner(graph)
        self._rounding = planner.arithmetic.input_rounding
        batched = [name for name in graph.inputs if name not in shared]
        self._program = Program(planner, ends, batched, keep="all" if keep_all else "wanted")

    def __call__(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Take a stack for each input, and give a stack of real values for each tensor."""
        tensors = self._graph.tensors
        named = zip(self._graph.inputs, inputs, strict=True)
        stacks = self._program({name: self._as_codes(x, tensors[name]) for name, x in named})
        return {name: _as_reals(stack, tensors[name]) for name, stack in stacks.items()}

    def _as_codes(self, stack: Array, tensor: Tensor) -> Array:
        if tensor.quant is None or not tensor.is_quantized or stack.dtype.kind != "f":
            return stack
        return quantize(stack, tensor.quant, tensor.type_name, self._rounding)


def _as_reals(stack: Array, tensor: Tensor) -> Array:
    if (params := tensor.quant) is None or not tensor.is_quantized:
        return stack
    if params.per_channel:  # their axis counts within one sample
        return np.stack([dequantize(sample, params) for sample in stack])
    return dequantize(stack, params)
