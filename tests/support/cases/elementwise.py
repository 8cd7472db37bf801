"""Ops that work element by element."""

from dataclasses import replace

import numpy as np

from support.cases.catalog import ANY, BASIC, QUANTIZED, cases
from support.draws import every_code, like
from support.tflite_files import OneOp, fed, options, result, stored


def _pair(draw, kind, near=0.05):
    return [draw.tensor(kind, shape, near) for shape in draw.broadcasting_shapes()]


def _without_zeros(spec):
    zero = spec.values == spec.zero_point
    return replace(
        spec, values=np.where(zero, spec.values ^ 1, spec.values) if zero.any() else spec.values
    )


def _all_values(draw, kind, near=0.05):
    if kind not in ("int8", "uint8", "int16"):
        return fed(draw.values(kind, (1, 200), -9, 9))
    return fed(every_code(kind)[:, :: 23 if kind == "int16" else 1], *draw.params(kind, near))


@cases("ADD SUB MUL", ANY)
def arithmetic(draw, code, kind):
    output = draw.output(kind, draw.pick(0.004, 0.2) if code == "MUL" else 0.1)
    # LiteRT has another kernel for int16 scales that are all powers of two, unless told not to.
    fields = {} if code == "MUL" else {"potScaleInt16": False}
    table = options(code.title(), fusedActivationFunction=draw.activation(), **fields)
    return OneOp(code, _pair(draw, kind), [output], table)


@cases("ADD SUB", "int16+shifts")
def sum_by_plain_shifts(draw, code, kind):
    """The option pot_scale_int16 is on by default. LiteRT aborts if such an ADD broadcasts."""
    shapes = draw.broadcasting_shapes() if code == "SUB" else [draw.shape()] * 2
    scale = 2.0 ** -draw.integer(10, 13)
    scales = [scale, scale * draw.pick(1, 0.5, 0.25, 2.0 ** -draw.integer(3, 15), 0.3)]
    pairs = zip(shapes, scales[:: draw.pick(1, -1)], strict=True)
    inputs = [fed(draw.values("int16", shape), each) for shape, each in pairs]
    table = options(code.title(), fusedActivationFunction=draw.activation())
    return OneOp(code, inputs, [result("int16", scale)], draw.pick(table, table, table, None))


@cases("DIV", ANY)
def division(draw, code, kind):
    a, b = _pair(draw, kind)
    table = options("Div", fusedActivationFunction=draw.activation())
    return OneOp(code, [a, _without_zeros(b)], [draw.output(kind)], table)


@cases("FLOOR_DIV FLOOR_MOD", "float32 int8 int16 int32")
def floored_division(draw, code, kind):
    a, b = (replace(spec, zero_point=0) for spec in _pair(draw, kind))
    a = replace(a, values=np.maximum(a.values, -127))  # -128 / -1 is no int8
    return OneOp(code, [a, _without_zeros(b)], [like(a)])


@cases("SQUARED_DIFFERENCE", "float32 int8 int32")
def squared_difference(draw, code, kind):
    return OneOp(code, _pair(draw, kind), [draw.output(kind, 0.5)])


@cases("POW", "float32")
def power(draw, code, kind):
    a, b = _pair(draw, kind)
    return OneOp(code, [replace(a, values=np.abs(a.values)), b], [result(kind)])


@cases("MAXIMUM MINIMUM", ANY)
def selection(draw, code, kind):
    params = draw.params(kind)
    inputs = [fed(draw.values(kind, shape), *params) for shape in draw.broadcasting_shapes()]
    return OneOp(code, inputs, [like(inputs[0])])


@cases("LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL", f"{BASIC} int32")
def comparison(draw, code, kind):
    return OneOp(code, _pair(draw, kind, draw.pick(0.05, 0.001)), [result("bool")])


@cases("LOGICAL_AND LOGICAL_OR LOGICAL_NOT", "bool")
def logic(draw, code, kind):
    return OneOp(code, _pair(draw, kind)[: 1 if "NOT" in code else 2], [result(kind)])


@cases("SELECT_V2", ANY)
def select(draw, code, kind):
    case = selection(draw, code, kind)
    # LiteRT drops the axes of an output that has only one value.
    condition = draw.tensor(
        "bool", (2, *[1] * (4 - case.inputs[0].values.ndim), *case.inputs[0].values.shape)
    )
    return replace(case, inputs=[condition, *case.inputs])


@cases("SELECT", ANY)
def older_select(draw, code, kind):
    a = draw.tensor(kind, (2, *draw.shape(0, 3)))
    condition = draw.tensor("bool", draw.pick(a.values.shape, (2,)))
    return OneOp(code, [condition, a, replace(a, values=np.flip(a.values).copy())], [like(a)])


@cases("RELU RELU6 LEAKY_RELU", QUANTIZED)
@cases("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", BASIC)
@cases("ABS NEG EXP", "float32 int8 int16")
@cases("GELU", BASIC)
@cases("ELU", "float32 int8")
@cases("SIN COS FLOOR CEIL ROUND SQUARE", "float32")
def function(draw, code, kind):
    tables = {
        "LEAKY_RELU": options("LeakyRelu", alpha=draw.pick(0.2, 0.25, 1.5, -0.5, draw.scale())),
        "GELU": options("Gelu", approximate=draw.flag()),
    }
    return OneOp(code, [_all_values(draw, kind)], [draw.output(kind)], tables.get(code))


@cases("SQRT RSQRT LOG", "float32 int8 int16")
def function_of_positives(draw, code, kind):
    x = _all_values(draw, kind)
    values = np.abs(x.values) if kind == "float32" else np.maximum(x.values, x.zero_point)
    return OneOp(code, [replace(x, values=values)], [draw.output(kind, 0.02)])


@cases("LOGISTIC TANH", QUANTIZED)
def squashing(draw, code, kind):
    outputs = {
        "LOGISTIC": {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)},
        "TANH": {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (2**-15, 0)},
    }
    x = _all_values(draw, kind, draw.pick(0.004, 0.03, 0.1, 0.5))
    return OneOp(code, [x], [result(kind, *outputs[code].get(kind, ()))])


@cases("PRELU", BASIC)
def prelu(draw, code, kind):
    x = draw.tensor(kind, (1, *draw.shape(3, 3, 9)))
    alpha = draw.values(kind, draw.pick(x.values.shape, (1, 1, x.values.shape[3])))
    return OneOp(code, [x, stored(alpha, *draw.params(kind, 0.004))], [draw.output(kind)])


@cases("QUANTIZE", "float32>int8 float32>uint8 float32>int16 float32>int8+channels")
def quantize(draw, code, kind):
    dtype, *per_channel = kind.split(">")[1].split("+")
    scales, zeros = np.array([draw.params(dtype) for _ in range(3 if per_channel else 1)]).T
    halves = draw.rng.integers(-600, 600, (1, 96, 3)) / 2  # every other one is a tie
    return OneOp(
        code, [fed(np.float32(halves * scales))], [result(dtype, scales, zeros.astype(int), 2)]
    )


@cases(
    "QUANTIZE",
    "int8>int8 int8>uint8 int8>int16 uint8>int8 uint8>uint8 uint8>int16 int16>int8 int16>int16",
)
def requantize(draw, code, kind):
    source, target = kind.split(">")
    return OneOp(code, [_all_values(draw, source)], [draw.output(target)])


@cases("DEQUANTIZE", "int8 uint8 int16 float16")
def dequantize(draw, code, kind):
    return OneOp(code, [draw.tensor(kind, (1, 300))], [result("float32")])


@cases("CAST", f"{ANY} bool")
def cast(draw, code, kind):
    x, target = draw.tensor(kind, (1, 50)), draw.pick(*ANY.split(), "int64", "bool")
    if (kind, target) == ("float32", "uint8"):  # C leaves negative ones undefined
        x = replace(x, values=np.abs(x.values))
    return OneOp(code, [x], [result(target)])


@cases("COMPLEX_ABS", "complex64")
def magnitude(draw, code, kind):
    return OneOp(code, [fed(draw.values("float32", (1, 100)).view(kind))], [result("float32")])
