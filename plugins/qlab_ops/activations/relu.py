"""The ReLU family as nodes of their own, on floats and on codes with a scale and zero point."""

from dataclasses import replace

import numpy as np

from qlab import Array, Declined, Input, Kernel, Method, OpDef, Operand, Plan, Site, Watch
from qlab.quant import ACTIVATION_BOUNDS, QuantParams, activation_clamp
from qlab_ops.shared.guards import (
    CODES,
    clamp_floats,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, coarse_caveat, requantized


def prepare_relu(site: Site, x: Operand) -> Plan:
    """A ReLU, a ReLU6 or the like on codes. Matches LiteRT exactly.

        q_y = clamp(z_y + round(m * (q_x - z_x))),  where m = s_x / s_y

    The activation is only in the clamp: a ReLU6 lets through the codes z_y to z_y + round(6 / s_y).
    """
    require_type(x, "input", CODES)
    require_one_type(x, site.output)
    s_x, z_x = scale_and_zero_point(x)
    s_y, z_y = scale_and_zero_point(site.output)
    rule = site.rounding.rescale
    m = rule.multiplier(s_x, over=s_y)

    def unclamped(watch: Watch, q_x: Array) -> Array:
        accumulator = watch("accumulator", centered(watch, "input", q_x, z_x))
        return requantized(watch, accumulator, rule, m, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site, activation=site.node.op),
        site.output,
        multipliers={"output": m},
        batch_inputs=rows_of(site, x),
        caveat=coarse_caveat(rule, m),
    )


def prepare_unscaled(site: Site, x: Operand) -> Plan:
    """Clamp the input's codes, and ignore the output's parameters. Matches TFLite Micro's ReLU6."""
    require_type(x, "input", CODES)
    require_one_type(x, site.output)
    clamp = activation_clamp(site.node.op, QuantParams(*scale_and_zero_point(x)), x.dtype)
    return Plan.clamped(_unchanged, clamp, site.output, batch_inputs=rows_of(site, x))


def _unchanged(watch: Watch, x: Array) -> Array:
    return watch("input", x)


def prepare_on_raw_values(site: Site, x: Operand) -> Plan:
    """y = min(max(x, low), high), on floats, or on raw codes if the output has no parameters."""
    require_one_type(x, site.output)
    if x.dtype.kind == "f":
        bounds = ACTIVATION_BOUNDS[site.node.op]
        return Plan(lambda x: clamp_floats(x, bounds), rows_of(site, x))
    if x.dtype.kind not in "iu":
        raise Declined(f"the input is {x.type_name}, not real numbers")
    if site.output.quant:
        raise Declined("its output is quantized")
    clamp = output_clamp(site, site.node.op)
    return Plan.clamped(_unchanged, clamp, site.output, batch_inputs=rows_of(site, x))


def prepare_clip(site: Site, x: Operand, low: Operand | None, high: Operand | None) -> Plan:
    """y = min(max(x, low), high), on raw values. Matches ONNX Runtime exactly.

    A bound that is left out is the type's last finite value, so an infinity is clipped too.
    """
    require_one_type(x, low, high, site.output)
    largest = np.finfo(x.dtype).max if x.dtype.kind == "f" else None

    def run(x: Array, low: Array | None, high: Array | None) -> Array:
        if largest is not None:
            low, high = -largest if low is None else low, largest if high is None else high
        above = x if low is None else np.maximum(x, low)
        return np.asarray(above if high is None else np.minimum(above, high))

    bounds = [bound for bound in (low, high) if bound]
    if x.dtype.kind not in "iu" or any(b.data is None or b.data.size != 1 for b in bounds):
        return Plan(run, rows_of(site, x) if all(b.rank == 0 for b in bounds) else ())
    whole = output_clamp(site)
    last = high.values.item() if high else whole.high
    clamp = replace(whole, low=min(low.values.item(), last) if low else whole.low, high=last)
    return Plan(
        run, rows_of(site, x), clamp=clamp, unclamped=lambda watch, x, *_: watch("input", x)
    )


_RELUS = tuple(
    OpDef(
        name,
        f"Clamps to [{low:g}, {high:g}].",
        activation=name,
        keeps_quantization=True,
        rescales=True,
    )
    for name, (low, high) in ACTIVATION_BOUNDS.items()
    if name != "none"
)
OPS = (
    *_RELUS,
    OpDef(
        "clip",
        "Clamps raw values to two bounds, each of which may be left out.",
        (Input("x"), Input("low", optional=True), Input("high", optional=True)),
        keeps_quantization=True,
        rounds=False,
    ),
)
KERNELS = (
    *(Kernel(op.name, each) for op in _RELUS for each in (prepare_relu, prepare_on_raw_values)),
    *(Kernel(op.name, prepare_unscaled, methods=(Method.UNSCALED,)) for op in _RELUS),
    Kernel("clip", prepare_clip),
)
