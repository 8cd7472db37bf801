"""Working out, while a file is read, the settings that it computes from constants and sizes.

An exporter writes "half of the channels" as Shape, Gather and Div. If the channels are fixed, the
answer is known in advance, even where the batch size is not.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from qlab import Array, Error, Graph, Node, OpDef, Tensor, infer, run

LARGEST_SETTING = 1024  # values; no shape depends on what a larger constant holds
# An open size is tried as each of these. A value that turns on it then comes out in two ways.
_STAND_INS = (-2, -3)
_MOVES = ("gather", "strided_slice", "concat", "expand_dims", "squeeze", "reshape", "identity")


class Settings:
    """Follows the nodes that are read, and computes a setting when it is asked for."""

    def __init__(self, tensors: dict[str, Tensor], ops: Mapping[str, OpDef]) -> None:
        self._tensors, self._ops = tensors, ops
        self._waiting: list[Node] = []
        self._tries: dict[str, list[Array]] = {}

    def note(self, node: Node) -> None:
        """Take in the next node. If it is a computed reshape, say what is known of its result."""
        if node.op == "reshape" and self._tensors[node.inputs[1]].data is None:
            self._shape_from(node.inputs[1], self._tensors[node.outputs[0]])
        if node.op in self._ops and not self._ops[node.op].stateful:
            self._waiting.append(node)

    def value(self, name: str) -> Array | None:
        """Give a computed tensor's values, if they are the same for every input of the model."""
        self._catch_up()
        return self._tries[name][0] if self._is_settled(name) else None

    def _shape_from(self, sizes: str, output: Tensor) -> None:
        if output.shape is None or None in output.shape[1:]:
            self._catch_up()
            first = self._tries[sizes][0] if sizes in self._tries else None
            if first is not None and first.ndim == 1 and first.dtype.kind == "i":
                declared = output.shape if len(output.shape or ()) == len(first) else None
                pairs = zip_longest(first.tolist(), declared or ())
                shape = tuple(size if size > 0 else known for size, known in pairs)
                self._tensors[output.name] = replace(output, shape=shape)

    def _catch_up(self) -> None:
        for node in self._waiting:
            with suppress(Error):  # the node will fail again when it runs, and be named then
                self._try(node)
        self._waiting.clear()

    def _tries_of(self, name: str) -> list[Array] | None:
        data = self._tensors[name].data
        is_small = data is not None and data.size <= LARGEST_SETTING and data.dtype != object
        return [data, data] if data is not None and is_small else self._tries.get(name)

    def _is_settled(self, name: str) -> bool:
        tries = self._tries_of(name)
        return tries is not None and np.array_equal(tries[0], tries[1])

    def _try(self, node: Node) -> None:
        op, names = self._ops[node.op], node.present_inputs
        if op.reads_only_shapes and (shape := self._tensors[names[0]].shape) is not None:
            sizes = ([each if size is None else size for size in shape] for each in _STAND_INS)
            self._tries[node.outputs[0]] = [np.array(each, np.int64) for each in sizes]
            return
        # Moving a stand-in leaves it telling. Other work on it could give a false agreement.
        moved = op.positions(node, "data") if node.op in _MOVES else ()
        needed = (name for i, name in enumerate(node.inputs) if name and i not in moved)
        tries = {name: each for name in names if (each := self._tries_of(name))}
        if tries.keys() == set(names) and all(map(self._is_settled, needed)):
            outputs = [self._run(node, {n: each[i] for n, each in tries.items()}) for i in (0, 1)]
            self._tries.update(
                zip(node.outputs, map(list, zip(*outputs, strict=True)), strict=True)
            )

    def _run(self, node: Node, values: Mapping[str, Array]) -> tuple[Array, ...]:
        tensors = {name: replace(self._tensors[name], data=data) for name, data in values.items()}
        tensors |= {name: replace(self._tensors[name], shape=None) for name in node.outputs}
        alone = infer(Graph((node,), tensors, (), node.outputs, arithmetic="onnxruntime"))
        for name in node.outputs:
            shape = alone.tensors[name].shape
            if shape is None or math.prod(size or 1 for size in shape) > LARGEST_SETTING:
                raise Error("Its result is too large for a setting.")
        return run(alone, backend="numpy").outputs
