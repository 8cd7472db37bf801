"""Joining tensors along an axis."""

import numpy as np

from qlab import (
    Array,
    Declined,
    Error,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Watch,
)
from qlab_ops.shared.guards import (
    CODES,
    activation_bounds,
    clamp_floats,
    output_clamp,
    require_one_type,
    require_type,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import rounded, shifted
from qlab_ops.shared.signatures import (
    ACTIVATION,
    FIRST_TYPE,
    checked_axis,
    type_of_input,
    whole_number,
)


def _concat_shape(node: Node, *parts: Operand) -> Shape:
    first = parts[0].shape
    axis = checked_axis(node.attrs["axis"], len(first))
    before, after = first[:axis], first[axis + 1 :]
    for part in parts:
        others = (part.shape[:axis], part.shape[axis + 1 :])
        if part.rank != len(first) or others != (before, after):
            raise Error(f"The shapes {first} and {part.shape} may differ only along axis {axis}.")
    return (*before, sum(part.shape[axis] for part in parts), *after)


def _batch_inputs(site: Site, parts: tuple[Operand, ...]) -> tuple[int, ...]:
    return tuple(range(len(parts))) if site.attrs["axis"] % site.output.rank else ()


def prepare_on_raw_values(site: Site, *parts: Operand) -> Plan:
    """Join values that need no rescaling."""
    require_one_type(*parts, site.output)
    axis, batch_inputs = site.attrs["axis"], _batch_inputs(site, parts)
    if site.output.dtype.kind not in "iu":
        bounds = activation_bounds(site.attrs["activation"])
        return Plan(lambda *parts: clamp_floats(np.concatenate(parts, axis), bounds), batch_inputs)
    if (
        site.output.quant
        and site.output.type_name in CODES
        and any(part.quant != site.output.quant for part in parts)
    ):
        raise Declined("its tensors have different scales or zero points")

    def unclamped(watch: Watch, *parts: Array) -> Array:
        return watch("copied from its input", np.concatenate(parts, axis))

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=batch_inputs)


def prepare_rescaling(site: Site, *parts: Operand) -> Plan:
    """q_y = clamp(z_y + round(q * r - z * r)), with r = s * (1 / s_y), all in float32.

    Matches LiteRT exactly on uint8. It refuses other types whose parameters differ.
    """
    require_type(site.output, "output", CODES)
    require_one_type(*parts, site.output)
    s_y, z_y = scale_and_zero_point(site.output)
    axis = site.attrs["axis"] % site.output.rank
    scales, zeros = np.array([scale_and_zero_point(part) for part in parts], np.float32).T
    with np.errstate(over="ignore"):  # as in the runtime's float32
        ratios = scales * (np.float32(1) / np.float32(s_y))
    # One entry for each position along the axis, so that all parts are rescaled at once.
    spread = (-1, *[1] * (site.output.rank - 1 - axis))
    lengths = [part.shape[axis] for part in parts]
    ratios, zeros = (np.repeat(values, lengths).reshape(spread) for values in (ratios, zeros))

    def unclamped(watch: Watch, *parts: Array) -> Array:
        codes = watch("input", np.concatenate(parts, axis)).astype(np.float32)
        watch("its zero point", zeros.astype(np.int64))
        watch("multiplier", ratios)
        label = "input * multiplier - zero point * multiplier"
        return shifted(watch, rounded(watch, label, codes * ratios - zeros * ratios, site), z_y)

    batch_inputs = _batch_inputs(site, parts)
    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=batch_inputs)


OPS = (
    OpDef(
        "concat",
        "Joins tensors along an axis.",
        (Input("parts", repeats=True),),
        attrs={"axis": whole_number(0), "activation": ACTIVATION},
        types=FIRST_TYPE,
        shapes=_concat_shape,
        keeps_quantization=True,
        only_moves=True,
    ),
    OpDef(
        "concat_v1",
        "TensorFlow's first concat, with the axis in front. It has a type rule only.",
        (Input("axis", "setting"), Input("parts", repeats=True)),
        types=type_of_input(1),
        shapes=None,
    ),
)
KERNELS = (Kernel("concat", prepare_on_raw_values), Kernel("concat", prepare_rescaling))
