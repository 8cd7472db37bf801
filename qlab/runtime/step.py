"""Running one node on many samples.

Inside the runner every value is a *stack*: an array with one more axis in front, which counts the
samples. A value that all samples share is a stack of one. Kernels never see that axis.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qlab.graph import Node, Tensor
from qlab.quant import DType
from qlab.records import Operand, Plan, Run, at_node
from qlab.runtime.float16 import needs_widening
from qlab.runtime.planning import Choice, Planner
from qlab.support.errors import Error
from qlab.support.frozen import Array, read_only_view

Instrument = Callable[[Node, Plan], Run] | None
"""Gives what to call in place of a plan's `run`."""


class Step:
    """A node with its plan. The plan is made again if the shapes or the settings change."""

    def __init__(self, planner: Planner, node: Node) -> None:
        definition = planner.definition(node)
        with at_node(node):
            self.node = definition.complete(node)
        self.passes_on, self.shapes_from_data = definition.passes_on, definition.shapes_from_data
        self.reads_only_shapes = definition.reads_only_shapes
        self._planner = planner
        self._tensors = [planner.graph.tensors.get(name) for name in self.node.inputs]
        self.widens = needs_widening(definition, self._tensors)
        self.computed_settings = {
            position
            for position in definition.positions(self.node, "setting")
            if planner.graph.tensors[self.node.inputs[position]].data is None
        }
        self._latest: tuple[Hashable, Choice] | None = None  # one value, so threads can share it

    @property
    def choice(self) -> Choice | None:
        """The kernel and plan in use, if the node has been planned yet."""
        return self._latest[1] if self._latest else None

    def plan_ahead(self, inputs: Sequence[Operand | None]) -> Choice:
        """Plan before any data is there, so that a fault shows at once."""
        self._latest = (self._signature(inputs), self._planner.choose(self.node, inputs))
        return self._latest[1]

    def choose_for(self, arrays: Sequence[Array | None]) -> Choice:
        """Give the kernel and plan that fit the inputs of one sample."""
        signature, latest = self._signature(arrays), self._latest
        if latest is None or latest[0] != signature:
            operands = [
                Operand.of(
                    tensor, _type_of(tensor, a), a.shape, a if i in self.computed_settings else None
                )
                if tensor and a is not None
                else None
                for i, (tensor, a) in enumerate(zip(self._tensors, arrays, strict=True))
            ]
            latest = self._latest = (signature, self._planner.choose(self.node, operands))
        return latest[1]

    def _signature(self, inputs: Sequence[Any]) -> Hashable:
        settings = [inputs[position].tobytes() for position in self.computed_settings]
        return (*(None if x is None else (x.dtype, x.shape) for x in inputs), *settings)

    def __call__(
        self, stacks: Sequence[Array | None], instrument: Instrument = None
    ) -> list[Array]:
        """Run the node on a stack for each input, and give a stack for each output.

        A step that `widens` takes float32 in place of float16, and gives that.
        """
        outputs: list[Any] = self._compute(stacks, instrument)
        for position, source in self.passes_on.items():
            outputs[position] = stacks[source]
        return outputs

    def _compute(self, stacks: Sequence[Array | None], instrument: Instrument) -> list[Array]:
        """Run all samples in one call if the plan allows that, and else one after another."""
        varying = {i for i, stack in enumerate(stacks) if stack is not None and len(stack) > 1}
        count = max((len(stack) for stack in stacks if stack is not None), default=1)
        if varying.isdisjoint(self.computed_settings):
            arrays = _sample(stacks, 0)
            choice = self.choose_for(arrays)
            if varying.issubset(choice.plan.batch_inputs):
                for position in choice.plan.batch_inputs if varying else ():
                    arrays[position] = _joined(stacks[position], count)
                return self._run(choice, arrays, count, instrument)

        samples = [_sample(stacks, index) for index in range(count)]
        results = [self._run(self.choose_for(arrays), arrays, 1, instrument) for arrays in samples]
        with at_node(self.node):
            return [join_stacks(outputs) for outputs in zip(*results, strict=True)]

    def _run(
        self, choice: Choice, arrays: Sequence[Array | None], count: int, instrument: Instrument
    ) -> list[Array]:
        culprit = choice.culprit
        with at_node(self.node, culprit):
            plan = choice.plan
            if self.widens and plan.in_float32:
                plan = replace(plan, run=plan.in_float32)
            run = instrument(self.node, plan) if instrument else plan.run
            answer = run(*arrays)
            results = answer if isinstance(answer, tuple | list) else (answer,)
            if len(results) != len(choice.outputs):
                raise Error(f"{culprit} gave {len(results)} outputs, not {len(choice.outputs)}.")
            stacks = []
            for position, output in enumerate(choice.outputs):
                result = np.asarray(results[position])
                held = 1 if position in self.passes_on else count
                one = result.shape if self.shapes_from_data else output.shape
                shape = (held * one[0], *one[1:]) if held > 1 else one
                dtype = _type_of(output, result) if self.widens else result.dtype
                if (dtype, result.shape) != (output.dtype, shape):
                    raise Error(
                        f"{culprit} gave {result.dtype} {result.shape} "
                        f"where {output.dtype} {shape} is due."
                    )
                stacks.append(read_only_view(result.reshape(held, *one)))
            return stacks


def _type_of(tensor: Tensor, array: Array) -> DType:
    """Give an array's type, or float16 if it holds such a tensor's values before their rounding."""
    is_unrounded = array.dtype == np.float32 and tensor.type_name == "float16"
    return np.dtype(np.float16) if is_unrounded else array.dtype


def _sample(stacks: Sequence[Array | None], index: int) -> list[Array | None]:
    return [None if stack is None else stack[index % len(stack), ...] for stack in stacks]


def _joined(stack: Array | None, count: int) -> Array | None:
    """Give all samples along axis 0, as a kernel takes them."""
    if stack is not None and len(stack) != count:
        stack = np.broadcast_to(stack, (count, *stack.shape[1:]))
    return None if stack is None else merge_samples(stack)


def merge_samples(stack: Array) -> Array:
    """Join the samples of a stack along their own axis 0. Several scalars give a vector."""
    if stack.ndim == 1:
        return stack if len(stack) > 1 else stack[0, ...]
    return stack.reshape(stack.shape[0] * stack.shape[1], *stack.shape[2:])


def join_stacks(stacks: Sequence[Array]) -> Array:
    """Put stacks one after another."""
    if len({stack.shape[1:] for stack in stacks}) > 1:
        raise Error("The samples give results of different shapes. Run them one at a time.")
    return stacks[0] if len(stacks) == 1 else read_only_view(np.concatenate(stacks))
