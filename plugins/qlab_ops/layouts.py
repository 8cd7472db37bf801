"""Channels first. Kernels are written for NHWC, and see NCHW through a transposed view."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

from qlab import Array, Kernel, Node, OpDef, Operand, Plan, QuantParams, Shape, Site, Watch

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
# ONNX stores all weights as (output channels, input channels, height, width).
_WEIGHT_ORDERS = {"conv2d": _TO_LAST, "conv_integer": _TO_LAST, "depthwise_conv2d": (1, 2, 3, 0)}


def _orders(node: Node) -> list[tuple[int, ...] | None]:
    return [_TO_LAST, _WEIGHT_ORDERS.get(node.op), *[None] * len(node.inputs)]


def _turned(operand: Any, order: tuple[int, ...] | None) -> Any:
    if operand is None or order is None or operand.rank != len(order):
        return operand
    params = operand.quant
    if params and params.axis is not None:
        params = QuantParams(params.scale, params.zero_point, order.index(params.axis % len(order)))
    data = None if operand.data is None else operand.data.transpose(order)
    return replace(operand, shape=tuple(operand.shape[a] for a in order), quant=params, data=data)


def _shape_in_any_layout(rule: Callable[..., Any], node: Node, *inputs: Operand | None) -> Shape:
    if node.attrs["layout"] == "NHWC":
        return tuple(rule(node, *inputs))
    shape = rule(node, *map(_turned, inputs, _orders(node)))
    return tuple(shape[axis] for axis in _TO_FIRST)


def _prepare_in_any_layout(
    prepare: Callable[..., Plan], site: Site, *inputs: Operand | None
) -> Plan:
    if site.attrs["layout"] == "NHWC":
        return prepare(site, *inputs)
    orders, node = _orders(site.node), site.node.with_attrs(layout="NHWC")
    turned = replace(site, node=node, outputs=(_turned(site.output, _TO_LAST),))
    plan = prepare(turned, *map(_turned, inputs, orders))

    def views(arrays: tuple[Any, ...]) -> list[Array | None]:
        return [
            a.transpose(order) if order else a for a, order in zip(arrays, orders, strict=False)
        ]

    def unclamped(watch: Watch, *arrays: Array | None) -> Array:
        assert plan.unclamped
        index = watch.index and tuple(watch.index[axis] for axis in _TO_LAST)
        return plan.unclamped(replace(watch, index=index), *views(arrays)).transpose(_TO_FIRST)

    return replace(
        plan,
        run=lambda *arrays: plan.run(*views(arrays)).transpose(_TO_FIRST),
        unclamped=plan.unclamped and unclamped,
    )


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
