"""Channels first. Kernels are written for NHWC, and see NCHW through a transposed view.

With channels first, an image of three axes is a single row. That is how 1-D layers run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from qlab import Array, Error, Kernel, Node, OpDef, Operand, Plan, QuantParams, Shape, Site, Watch

Order = tuple[int, ...]

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_HEIGHT = 2  # its axis, with channels first
# How to turn each input of a layer. Other ops have just an image, which comes first.
_ORDERS = {
    "conv2d": (_TO_LAST, _TO_LAST),
    "conv_integer": (_TO_LAST, _TO_LAST),
    "depthwise_conv2d": (_TO_LAST, (1, 2, 3, 0)),
    "transpose_conv2d": (None, (1, 2, 3, 0), _TO_LAST),
}


def _orders(node: Node) -> list[Order | None]:
    return [*_ORDERS.get(node.op, (_TO_LAST,)), *[None] * len(node.inputs)]


def _is_row(node: Node, inputs: Sequence[Operand | None]) -> bool:
    image = inputs[_orders(node).index(_TO_LAST)]
    return image is not None and image.rank == 3


def _with_height(values: Order, height: int) -> Order:
    return values if len(values) == 4 else (*values[:_HEIGHT], height, *values[_HEIGHT:])


def _view(array: Any, order: Order | None) -> Any:
    if array is None or order is None:
        return array
    return (array if array.ndim == 4 else np.expand_dims(array, _HEIGHT)).transpose(order)


def _turned(operand: Any, order: Order | None) -> Any:
    if operand is None or order is None or operand.rank not in (3, 4):
        return operand
    params, shape = operand.quant, _with_height(operand.shape, 1)
    if params and params.axis is not None:
        axis = params.axis % operand.rank
        axis += axis >= _HEIGHT and operand.rank == 3
        params = QuantParams(params.scale, params.zero_point, order.index(axis))
    turned = tuple(shape[axis] for axis in order)
    return replace(operand, shape=turned, quant=params, data=_view(operand.data, order))


def _shape_in_any_layout(rule: Callable[..., Any], node: Node, *inputs: Operand | None) -> Shape:
    if node.attrs["layout"] == "NHWC":
        return tuple(rule(node, *inputs))
    orders = _orders(node)
    if len({x.rank for x, order in zip(inputs, orders, strict=False) if x and order}) > 1:
        raise Error("Its input and its weights must have equally many axes.")
    batch, height, width, channels = rule(node, *map(_turned, inputs, orders))
    if not _is_row(node, inputs):
        return batch, channels, height, width
    if height != 1:
        raise Error(f"Its input is a single row, but its settings would give {height} rows.")
    return batch, channels, width


def _prepare_in_any_layout(
    prepare: Callable[..., Plan], site: Site, *inputs: Operand | None
) -> Plan:
    if site.attrs["layout"] == "NHWC":
        return prepare(site, *inputs)
    orders, node = _orders(site.node), site.node.with_attrs(layout="NHWC")
    turned = replace(site, node=node, outputs=(_turned(site.output, _TO_LAST),))
    plan, is_row = prepare(turned, *map(_turned, inputs, orders)), _is_row(node, inputs)

    def turned_back(image: Any) -> Any:
        return image.transpose(_TO_FIRST).squeeze(_HEIGHT if is_row else ())

    def run(*arrays: Array | None) -> Any:
        return turned_back(plan.run(*map(_view, arrays, orders)))

    def unclamped(watch: Watch, *arrays: Array | None) -> Any:
        assert plan.unclamped
        index = watch.index and tuple(_with_height(watch.index, 0)[axis] for axis in _TO_LAST)
        return turned_back(plan.unclamped(replace(watch, index=index), *map(_view, arrays, orders)))

    return replace(plan, run=run, unclamped=plan.unclamped and unclamped)


def in_any_layout(ops: list[OpDef], kernels: list[Kernel]) -> tuple[list[OpDef], list[Kernel]]:
    """Let the ops that offer the layout NCHW, and their kernels, work in it."""
    spatial = {
        op.name for op in ops if "layout" in op.attrs and "NCHW" in op.attrs["layout"].choices
    }

    def wrapped(kernel: Kernel) -> Kernel:
        prepare = partial(_prepare_in_any_layout, kernel.prepare)
        return replace(
            kernel, prepare=update_wrapper(prepare, getattr(kernel.prepare, "func", kernel.prepare))
        )

    return (
        [
            replace(op, shapes=partial(_shape_in_any_layout, op.shapes))
            if op.name in spatial and op.shapes
            else op
            for op in ops
        ],
        [wrapped(kernel) if kernel.op in spatial else kernel for kernel in kernels],
    )
