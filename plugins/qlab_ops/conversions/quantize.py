"""Between types: `quantize` and `dequantize` keep the real value, `cast` keeps the raw number."""

from functools import partial

import numpy as np

from qlab import (
    Array,
    Attr,
    Declined,
    Error,
    Kernel,
    Method,
    OpDef,
    Operand,
    Plan,
    QuantParams,
    Site,
    Watch,
)
from qlab.quant import (
    FloatGrid,
    IntegerGrid,
    code_range,
    dequantize,
    is_small_float,
    quantize,
    round_to_whole,
    unclamped_codes,
)
from qlab_ops.shared.guards import (
    CODES,
    FLOATS,
    output_clamp,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, coarse_caveat, requantized
from qlab_ops.shared.signatures import always, type_from_attr, type_name

_ALL_CODES = (*CODES, "uint16", "int32")
_SATURATE = Attr(default=True, convert=bool)  # integers and 4-bit floats have no use for it


def _require_codes(operand: Operand, what: str, *others: str) -> None:
    if operand.bits is None:  # a narrow type, such as int4, is held in one of these
        require_type(operand, what, (*_ALL_CODES, *others))


def _params(operand: Operand) -> QuantParams:
    if operand.quant is None:
        raise Declined(f"{operand.name!r} has no scale and zero point; give it some with quant=")
    return operand.quant


def _batch_inputs(site: Site, x: Operand, params: QuantParams) -> tuple[int, ...]:
    # Scales along axis 0 would not line up with several samples on that axis.
    return () if params.blocks or params.axis in (0, -x.rank) else rows_of(site, x)


def prepare_quantize(site: Site, x: Operand) -> Plan:
    """q = clamp(z + round(x / s)), dividing in float32. Matches LiteRT exactly.

    Where LiteRT gives arbitrary codes, infinity and huge values saturate, and NaN is an error.
    """
    require_type(x, "input", FLOATS)
    _require_codes(site.output, "output")
    params, mode = _params(site.output), site.rounding.mode
    if params.table:
        raise Declined("its output's codes are places in a table")
    by_reciprocal = site.rounding.method == Method.RECIPROCAL
    if by_reciprocal and params.per_channel:  # only the reference kernel takes these
        by_reciprocal, mode = False, "half-away"

    def unclamped(watch: Watch, x: Array) -> Array:
        watch("input", x)
        watch("the output's scale", params.spread(params.scales(), x.shape))
        watch("the output's zero point", params.spread(params.zero_points(), x.shape))
        codes = unclamped_codes(x, params, mode, by_reciprocal=by_reciprocal)
        return watch(f"zero point + input / scale, rounded {mode}", codes)

    batch_inputs = _batch_inputs(site, x, params)
    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=batch_inputs)


def prepare_encode(site: Site, x: Operand) -> Plan:
    """q = the code of the level nearest to x / s, for a small float or a table.

    Matches ONNX's QuantizeLinear exactly: ties go to the even code, and large values saturate.
    Without `saturate` they become infinity, or NaN in a type that has no infinity.
    """
    require_type(x, "input", FLOATS)
    params, code_type = _params(site.output), site.output.type_name
    if isinstance(params.grid(code_type), IntegerGrid):
        raise Declined("its output's codes are integers")
    encode = partial(quantize, params=params, dtype=code_type, saturate=site.attrs["saturate"])
    return Plan(encode, _batch_inputs(site, x, params))


def prepare_requantize(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(m * (q_x - z_x))), where m = s_x / s_y. Matches LiteRT exactly."""
    _require_codes(x, "input")
    _require_codes(site.output, "output")
    s_x, z_x = scale_and_zero_point(x)
    s_y, z_y = scale_and_zero_point(site.output)
    rule = site.rounding.rescale
    m = rule.multiplier(s_x, over=s_y)

    def unclamped(watch: Watch, q_x: Array) -> Array:
        accumulator = watch("accumulator", centered(watch, "input", q_x, z_x))
        return requantized(watch, accumulator, rule, m, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": m},
        batch_inputs=rows_of(site, x),
        caveat=coarse_caveat(rule, m),
    )


def prepare_dequantize(site: Site, x: Operand) -> Plan:
    """y = s * (q - z), rounded once to float32. Matches LiteRT bit for bit.

    A constant input needs no care here: the runner computes any node on constants only once.
    """
    if not is_small_float(x.dtype):
        _require_codes(x, "input", "float16")
    require_type(site.output, "output", ["float32"])
    if x.type_name == "float16":
        return Plan(lambda x: x.astype(np.float32), rows_of(site, x))
    params = _params(x)
    return Plan(lambda x: dequantize(x, params), _batch_inputs(site, x, params))


def prepare_cast(site: Site, x: Operand) -> Plan:
    """Convert raw numbers, whatever their parameters. Floats round toward zero; integers wrap."""
    output = site.output
    if x.type_name == output.type_name and x.dtype != object:
        return Plan(lambda x: x, rows_of(site, x))
    is_plain = output.dtype.kind in "biufc" and not (output.bits or is_small_float(output.dtype))
    if not (is_plain and _holds_numbers(x)):
        raise Declined(f"there is no cast from {x.type_name} to {output.type_name}")
    drops_imaginary = x.dtype.kind == "c" != output.dtype.kind
    return Plan(lambda x: (x.real if drops_imaginary else x).astype(output.dtype), rows_of(site, x))


def prepare_cast_to_small_float(site: Site, x: Operand) -> Plan:
    """y = the small float nearest to x. Matches ONNX's Cast exactly.

    With `saturate`, too large a value becomes the largest 8-bit float. In bfloat16 it is infinity.
    """
    if not (is_small_float(site.output.dtype) and _holds_numbers(x)) or x.dtype.kind == "c":
        raise Declined(f"there is no cast from {x.type_name} to {site.output.type_name}")
    grid = FloatGrid(site.output.type_name)
    saturate = site.attrs["saturate"] and grid.bits <= 8
    return Plan(lambda x: grid.encode(x.astype(float), saturate=saturate), rows_of(site, x))


def prepare_cast_to_narrow(site: Site, x: Operand) -> Plan:
    """y = the low bits of round(x), for a type such as int4. Matches ONNX Runtime exactly.

    A float outside the type is an error: ONNX gives it no result, and runtimes differ on it.
    """
    output = site.output
    if not (output.bits and _holds_numbers(x)) or x.dtype.kind == "c":
        raise Declined(f"there is no cast from {x.type_name} to {output.type_name}")
    low, high = code_range(output.type_name)

    def run(x: Array) -> Array:
        if x.dtype.kind not in "biu":
            x = round_to_whole(x.astype(float), site.rounding.mode)
            if (outside := x[~((low <= x) & (x <= high))]).size:
                raise Error(
                    f"A cast of {outside[0]:g} to {output.type_name} is undefined. "
                    f"Clip the values to {low} to {high} first."
                )
        return np.asarray((x.astype(np.int64) - low) % (high - low + 1) + low, output.dtype)

    return Plan(run, rows_of(site, x))


def _holds_numbers(x: Operand) -> bool:
    """NumPy does not count most of ml_dtypes' types among its floats."""
    return x.dtype.kind in "biufc" or "float" in x.type_name


OPS = (
    OpDef(
        "quantize",
        "Turns real values, or other codes, into codes with the output's parameters.",
        attrs={"to": Attr("int8", convert=type_name), "saturate": _SATURATE},
        types=type_from_attr,
        converts=True,
    ),
    OpDef(
        "dequantize",
        "Turns codes, or float16, into float32 real values.",
        types=always("float32"),
        converts=True,
    ),
    OpDef(
        "cast",
        "Converts raw numbers to another type.",
        attrs={"to": Attr(convert=type_name), "saturate": _SATURATE},
        types=type_from_attr,
        rounds=False,
    ),
)
KERNELS = (
    Kernel("quantize", prepare_quantize, decodes=True),
    Kernel("quantize", prepare_encode, decodes=True),
    Kernel("quantize", prepare_requantize),
    Kernel("dequantize", prepare_dequantize, decodes=True),
    Kernel("cast", prepare_cast, decodes=True),
    Kernel("cast", prepare_cast_to_small_float, decodes=True),
    Kernel("cast", prepare_cast_to_narrow, methods=(Method.WRAPS,), decodes=True),
)
