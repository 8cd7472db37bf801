"""Dense layers that read integer weights with a scale for each block, beside float inputs.

A runtime does not dequantize such weights. It quantizes the input to int8 on the fly, and sums
integer products block by block. Up to float error, that is the float layer on the rounded input,
which is what these kernels compute. They differ in which inputs share a range.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from qlab import Array, Declined, Kernel, Method, Operand, Plan, QuantParams, Site
from qlab.quant import Blocks, dequantize, divided, is_integer, parse_type
from qlab_ops.layers.float_layers import products_of
from qlab_ops.shared.guards import activation_bounds, clamp_floats, require_one_type, require_type

_XNNPACK_BLOCK = 32  # it takes multiples of this, and leaves other blocks to LiteRT's own kernel


def prepare_row_ranges(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """y = activation(sum(x' * s_w * q_w) + bias), where x' is x in int8, with a range for each row.

    Matches XNNPACK to rounding error. It also rounds each s_w to bfloat16, which alone moves the
    outputs by about 0.2%.
    """
    params, blocks = _blocks_of(site, weights)
    if blocks.tile(weights.shape)[1] % _XNNPACK_BLOCK == 0:
        scales = params.scales().astype(parse_type("bfloat16")[0])
        params = QuantParams(scales, params.zero_point, blocks=blocks)
    plan = _on_rounded_input(site, x, weights, bias, params, _with_a_range_per_row)
    if site.rounding.method == Method.ROW_RANGES:
        return plan
    lacking = "the reference kernels lack weights with a scale for each block"
    return replace(plan, difference=f"{lacking}, so these are XNNPACK's values")


def prepare_block_ranges(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """y = activation(sum(x' * s_w * (q_w - z_w)) + bias), where x' is x in int8 blocks.

    The input is cut into the same blocks as the weights, and each has the scale max|x| / 127.
    Matches ONNX Runtime's MatMulNBits at accuracy_level 4 to rounding error.
    """
    params, blocks = _blocks_of(site, weights)
    of_input = Blocks(blocks.shape)

    def rounded(rows: Array) -> Array:
        by_block = of_input.split(rows)
        reach = np.abs(by_block).max(axis=1, keepdims=True)
        codes = np.rint(by_block * divided(np.full_like(reach, 127), reach))
        return of_input.join(codes * (reach / 127), rows.shape)

    return _on_rounded_input(site, x, weights, bias, params, rounded)


def _with_a_range_per_row(rows: Array) -> Array:
    """Round each row to 256 levels from its least value to its greatest, with 0 on a level."""
    low = rows.min(axis=1, keepdims=True, initial=0)
    high = rows.max(axis=1, keepdims=True, initial=0)
    per_unit = 255 / np.where(low == high, 255, high - low)
    # Either end gives the zero point. They differ only by float error, which can tip a tie.
    from_low = (low * per_unit - 128) + (high * per_unit + 127) > 0
    zero_point = np.rint(np.where(from_low, -128 - low * per_unit, 127 - high * per_unit))
    steps = np.clip(np.rint(rows * per_unit), -128 - zero_point, 127 - zero_point)
    return np.asarray(steps / per_unit)


def _blocks_of(site: Site, weights: Operand) -> tuple[QuantParams, Blocks]:
    """Return the weights' parameters and blocks. Decline unless a runtime has such a layer."""
    params, inputs_axis = weights.quant, 1 - site.attrs["transposed"]
    if not (params and weights.needs_decoding):
        raise Declined("its weights have no scale for each block")
    blocks = params.blocks
    is_integers = is_integer(weights.dtype) and not params.table and params.offset is None
    is_along_rows = blocks and blocks.shape[0] == 1 and blocks.axis_order(2)[1:] == [inputs_axis]
    if not (blocks and len(blocks.along) == 1 and is_along_rows and is_integers):
        raise Declined(f"{weights.name!r} is {weights.format_name}, and needs a dequantize first")
    if weights.data is None:
        raise Declined(f"its {weights.format_name} weights are no constant")
    return params, blocks


def _on_rounded_input(
    site: Site,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    params: QuantParams,
    rounded: Callable[[Array], Array],
) -> Plan:
    """Make the plan of a float dense layer whose rows of inputs are first `rounded`."""
    require_type(x, "input", ["float32"])
    require_one_type(x, bias, site.output)
    products, bounds = products_of(site, x, weights), activation_bounds(site.attrs["activation"])
    depth = weights.shape[1 - products.channel_axis]
    real_weights = cache(lambda: dequantize(weights.values, params))

    def run(x: Array, _: Array, bias: Array | None) -> Array:
        sums = products.sums(rounded(x.reshape(-1, depth)).reshape(x.shape), real_weights())
        return clamp_floats(sums if bias is None else sums + bias.ravel(), bounds)

    return Plan(run, batch_inputs=products.batch_inputs)


OPS = ()
KERNELS = (
    Kernel("fully_connected", prepare_block_ranges, methods=(Method.BLOCK_RANGES,), decodes=True),
    Kernel("fully_connected", prepare_row_ranges, decodes=True),
)
