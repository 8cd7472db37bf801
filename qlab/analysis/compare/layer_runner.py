"""Running one layer on real values, whether the model holds them as floats or as codes."""

from collections.abc import Mapping

import numpy as np

from qlab.analysis.compare.tape import Tape
from qlab.graph import Graph, Tensor
from qlab.quant import QuantParams, code_range, dequantize, quantize, unclamped_codes
from qlab.runtime import Planner
from qlab.runtime.batches import Batch
from qlab.runtime.program import Program
from qlab.support.errors import Error
from qlab.support.frozen import Array

Stacks = Mapping[str, Array]
"""Values by tensor name. Each is a stack: an array with an extra first axis for the samples."""


class LayerRunner:
    """Runs a graph of one layer: it quantizes the inputs, runs, and dequantizes the output."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inputs = graph.inputs
        planner = Planner(graph)
        self._program = Program(planner, graph.outputs, graph.inputs)
        self._rounding = planner.arithmetic.input_rounding

    def in_input_type(self, name: str, reals: Array) -> Array:
        """Convert real values to the shape and type of the input `name`, quantizing if needed."""
        tensor = self.graph.tensors[name]
        if tensor.shape is not None and None not in tensor.shape[1:]:
            reals = reals.reshape(len(reals), *(size or 1 for size in tensor.shape))
        if tensor.quant and tensor.needs_decoding:
            return np.stack(
                [quantize(x, tensor.quant, tensor.type_name, "half-even") for x in reals]
            )
        if tensor.quant and tensor.is_quantized:
            codes = unclamped_codes(reals, _with_sample_axis(tensor.quant), self._rounding)
            reals = np.clip(codes, *code_range(tensor.type_name))
        return np.ascontiguousarray(reals, tensor.dtype)

    def round_trip(self, name: str, reals: Array) -> Array:
        """Quantize real values for the input `name`, and dequantize them again."""
        return real_stack(self.graph.tensors[name], self.in_input_type(name, reals))

    def __call__(self, reals: Stacks, tape: Tape | None = None) -> Array:
        """Give the layer's real output. `reals` has its inputs by name, and may have more."""
        (output,) = self.graph.outputs
        inputs = {name: self.in_input_type(name, reals[name]) for name in self.inputs}
        return real_stack(self.graph.tensors[output], self._program(inputs, observer=tape)[output])


def real_stack(tensor: Tensor, stack: Array) -> Array:
    """Dequantize a stack of a tensor's codes. If the tensor has no codes, give the stack back."""
    if tensor.quant and tensor.needs_decoding:
        return np.stack([dequantize(sample, tensor.quant) for sample in stack])
    if tensor.quant and tensor.is_quantized:
        return dequantize(stack, _with_sample_axis(tensor.quant))
    return stack


def real_inputs(graph: Graph, batch: Batch) -> dict[str, Array]:
    """Give a batch as real values. An array of a quantized input's own type is taken as codes."""
    inputs = {}
    for name, stack in batch.stacks.items():
        tensor = graph.tensors[name]
        finite = np.isfinite(stack).reshape(len(stack), -1).all(axis=1)
        if not finite.all():
            sample = batch.first + int(finite.argmin())
            raise Error(f"Sample {sample} holds NaN or infinity in {name!r}. Remove or repair it.")
        if stack.dtype == tensor.dtype:
            inputs[name] = real_stack(tensor, stack)
        else:
            inputs[name] = stack.astype(np.float32 if tensor.is_quantized else tensor.dtype)
    return inputs


def _with_sample_axis(params: QuantParams) -> QuantParams:
    """Give parameters for a stack, in which the channel axis is one further to the right."""
    if params.axis is None or params.axis < 0:
        return params
    return QuantParams(params.scale, params.zero_point, params.axis + 1)
