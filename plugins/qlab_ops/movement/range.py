"""The op that counts from a start to a limit, as a transformer does to number its positions."""

import math

import numpy as np

from qlab import Array, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site


def _shape(node: Node, *settings: Operand) -> Shape:
    if any(each.values.size != 1 or each.dtype.kind not in "if" for each in settings):
        raise Error("Its start, limit and step must each be one signed number.")
    start, limit, step = (each.values.item() for each in settings)
    if step == 0 or not math.isfinite(count := -((start - limit) // step)):
        raise Error(f"It cannot count from {start} to {limit} in steps of {step}.")
    return (max(int(count), 0),)


def prepare_range(site: Site, start: Operand, limit: Operand, step: Operand) -> Plan:
    """y[0] = start, and y[i] = y[i - 1] + step. Matches ONNX Runtime exactly."""

    def run(start: Array, limit: Array, step: Array) -> Array:
        steps = np.full(site.output.shape, step.item(), site.output.dtype)
        steps[:1] = start.item()
        return steps.cumsum(dtype=steps.dtype)

    return Plan(run)


OPS = (
    OpDef(
        "range",
        "Counts from a start up to a limit, which it leaves out.",
        tuple(Input(name, "setting") for name in ("start", "limit", "step")),
        shapes=_shape,
        rounds=False,
    ),
)
KERNELS = (Kernel("range", prepare_range),)
