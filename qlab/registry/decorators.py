"""Short ways to write an op and its kernel."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from qlab.quant import ACTIVATION_BOUNDS, activation_clamp, dequantize, unclamped_codes
from qlab.records import Declined, Input, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab.support.frozen import Array

Prepare = Callable[..., Plan]


def kernel(op: str, *, backend: str = "numpy") -> Callable[[Prepare], Kernel]:
    """Decorate `prepare(site, *operands)` to make it a `Kernel` for an op that exists."""
    return lambda prepare: Kernel(op, prepare, backend)


def op(name: str, **fields: Any) -> Callable[[Prepare], tuple[OpDef, Kernel]]:
    """Decorate `prepare(site, *operands)` to make a new op and its kernel, ready to register.

    The keywords are those of `OpDef`. By default the op's inputs are named after the function's
    parameters, and those with a default are optional.
    """

    def define(prepare: Prepare) -> tuple[OpDef, Kernel]:
        _, *operands = inspect.signature(prepare).parameters.values()
        inputs = tuple(
            Input(p.name, optional=p.default is not p.empty, repeats=p.kind is p.VAR_POSITIONAL)
            for p in operands
        )
        summary = (inspect.getdoc(prepare) or "").partition("\n")[0]
        definition = OpDef(name, **{"summary": summary, "inputs": inputs, **fields})
        return definition, Kernel(name, prepare)

    return define


def plan_over_reals(site: Site, function: Callable[..., Any], *inputs: Operand | None) -> Plan:
    """Return a `Plan` for an op that is given as a function of real values.

    On floats it computes y = function(*inputs). On codes it dequantizes the inputs, calls
    `function` and quantizes the result.

    That is all it takes for an op to be quantized, plotted, profiled and explained. It computes in
    float32, rounds as `site.rounding.mode` says, and applies the attribute "activation", if any.
    """
    output, activation = site.output, site.attrs.get("activation", "none")
    if output.dtype.kind == "f":
        bounds = ACTIVATION_BOUNDS[activation]
        return Plan(
            lambda *arrays: np.clip(function(*_reals(inputs, arrays)), *bounds).astype(output.dtype)
        )
    if (params := output.quant) is None:
        raise Declined(f"{output.name!r} has no scale and zero point; give it some with quant=")

    def unclamped(watch: Watch, *arrays: Array | None) -> Array:
        reals = _reals(inputs, arrays)
        for position, values in enumerate(reals):
            if values is not None and values.shape == output.shape:
                watch(f"input {position}", np.asarray(arrays[position]))
                watch("its real value", values)
        result = watch(f"{site.node.op} of that", function(*reals))
        return watch("quantized", unclamped_codes(result, params, site.rounding.mode))

    return Plan.clamped(unclamped, activation_clamp(activation, params, output.type_name), output)


def _reals(
    inputs: tuple[Operand | None, ...], arrays: tuple[Array | None, ...]
) -> list[Array | None]:
    return [
        dequantize(array, x.quant)
        if x and x.quant and x.is_quantized and array is not None
        else array
        for x, array in zip(inputs, arrays, strict=True)
    ]
