"""Translating QuantizeLinear and DequantizeLinear, with a scale per tensor, channel or block.

qlab's conversions go between codes and float32. A 16-bit float on either side gets a `cast`.
"""

import math
from typing import Any

import numpy as np

from qlab import Array, Error, QuantParams, current_limits
from qlab.quant import Blocks
from qlab_onnx.read.translation import Translation, Translator, UnsupportedError

_REAL_TYPES = ("float32", "float16", "bfloat16")


def _quantize(t: Translation) -> None:
    source, output = t.tensors[t.inputs[0]], t.tensors[t.outputs[0]]
    if source.type_name not in _REAL_TYPES:
        raise UnsupportedError(f"its input is {source.type_name}, and only floats are implemented")
    t.attr("output_dtype")  # the output has that type already
    t.output_codes(params := _params(t))
    x, precision = in_float32(t, 0), _stated_or_of_the_scale(t, "precision")
    if precision in ("float16", "bfloat16"):
        x = _on_rounded_steps(t, x, params, precision)
    elif precision not in ("float32", "float8_e8m0fnu"):
        raise UnsupportedError(f"a division in {precision} is not implemented")
    t.result("quantize", x, to=output.type_name, saturate=t.attr("saturate", 1))


def _on_rounded_steps(t: Translation, x: str, params: QuantParams, precision: str) -> str:
    """Give s * (x / s), with the division in a 16-bit float. Dividing that by s again is exact."""
    if t.tensors[t.inputs[1]].type_name != precision:
        raise UnsupportedError(f"a division in {precision} needs a scale of that type")

    def rounded(values: str) -> str:
        return t.step("cast", t.step("cast", values, to=precision), to="float32")

    shape = t.sizes(slice(None)) if params.blocks else t.shape() if params.per_channel else ()
    current_limits().check_array(shape if params.blocks else (), 4, "the scales of its values")
    scales = t.constant(params.spread(params.scales(), shape), np.float32)
    x = x if t.tensors[t.inputs[0]].type_name == precision else rounded(x)
    return t.step("mul", rounded(t.step("div", x, scales)), scales)


def _dequantize(t: Translation) -> None:
    codes = t.codes(0, _params(t))
    result_as(t, _stated_or_of_the_scale(t, "output_dtype"), "dequantize", codes)


def _stated_or_of_the_scale(t: Translation, attr: str) -> str:
    """Return the type that an attribute names. Its default is the type of the scale."""
    from qlab_onnx.protos import named_type  # it imports onnx, which loading the plugin must not

    return str(named_type(t.attr(attr))) if t.attr(attr) else t.tensors[t.inputs[1]].type_name


def _params(t: Translation) -> QuantParams:
    axis, width = t.attr("axis", 1), t.attr("block_size", 0)
    scales, zero_points = t.scales_and_zero_points(1)
    if width == 0 or scales.ndim == 0:
        return t.params(1, axis)
    return block_params(scales, zero_points, t.tensors[t.inputs[0]].shape, axis, width)


def block_params(
    scales: Array, zero_points: Array, shape: tuple[Any, ...] | None, axis: int, width: int
) -> QuantParams:
    """Return the parameters of codes of a `shape` whose blocks are `width` long on one `axis`.

    ONNX gives the scales in the shape of the codes, but for that axis, which counts the blocks.
    """
    if width < 1 or not -scales.ndim <= axis < scales.ndim:
        raise Error(f"Scales of the shape {scales.shape} have no blocks of {width} on axis {axis}.")
    axis %= scales.ndim
    due = [n and math.ceil(n / width) if i == axis else n for i, n in enumerate(shape or ())]
    fits = len(due) == scales.ndim and all(n in (None, scales.shape[i]) for i, n in enumerate(due))
    if shape is not None and not fits:
        raise Error(
            f"Blocks of {width} on axis {axis} of the shape {shape} need scales of the shape "
            f"{tuple(due)}, not {scales.shape}."
        )
    blocks = Blocks((1, width), along=(axis,))
    matrices = map(blocks.as_matrix, (scales, np.broadcast_to(zero_points, scales.shape)))
    return QuantParams(next(matrices), next(matrices), blocks=blocks)


def in_float32(t: Translation, position: int) -> str:
    """Give an input as float32, or `ABSENT`."""
    name = t.name(position)
    is_ready = not name or t.tensors[name].type_name == "float32"
    return name if is_ready else t.step("cast", name, to="float32")


def result_as(t: Translation, real_type: str, op: str, *inputs: str, **attrs: Any) -> None:
    """Add a node that gives float32, and round that to the type of the ONNX node's output."""
    if real_type not in _REAL_TYPES:
        raise UnsupportedError(f"its output is {real_type}, which is not implemented")
    if real_type == "float32":
        t.result(op, *inputs, **attrs)
    else:
        t.result("cast", t.step(op, *inputs, **attrs), to=real_type)


TRANSLATORS: dict[str, Translator] = {"QuantizeLinear": _quantize, "DequantizeLinear": _dequantize}
