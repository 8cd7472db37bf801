"""The math of quantization: parameters, rounding, fixed point and clamp bounds."""

from qlab.quant.clamp import ACTIVATION_BOUNDS, Clamp, activation_clamp
from qlab.quant.convert import dequantize, quantize, representable_range, unclamped_codes
from qlab.quant.distribution import Distribution
from qlab.quant.fake_quantization import fake_quant, fake_quant_range
from qlab.quant.fixed_point import (
    Multiplier,
    high_multiply,
    shift_half_away,
    shift_half_up,
    wrap_int32,
)
from qlab.quant.minmax import minmax_code
from qlab.quant.params import QuantParams, bias_params, bias_scale, choose_params
from qlab.quant.rescale import RESCALES, Rescale
from qlab.quant.rounding import ROUNDING_MODES, round_to_whole
from qlab.quant.types import DType, code_range, is_integer, parse_type

__all__ = [
    "ACTIVATION_BOUNDS",
    "RESCALES",
    "ROUNDING_MODES",
    "Clamp",
    "DType",
    "Distribution",
    "Multiplier",
    "QuantParams",
    "Rescale",
    "activation_clamp",
    "bias_params",
    "bias_scale",
    "choose_params",
    "code_range",
    "dequantize",
    "fake_quant",
    "fake_quant_range",
    "high_multiply",
    "is_integer",
    "minmax_code",
    "parse_type",
    "quantize",
    "representable_range",
    "round_to_whole",
    "shift_half_away",
    "shift_half_up",
    "unclamped_codes",
    "wrap_int32",
]
