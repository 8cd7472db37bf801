"""The math of quantization: parameters, number formats, rounding, fixed point and clamp bounds."""

from qlab.quant.blocks import PER_CHANNEL, PER_TENSOR, Blocks
from qlab.quant.clamp import ACTIVATION_BOUNDS, Clamp, activation_clamp
from qlab.quant.convert import (
    block_ranges,
    dequantize,
    quantize,
    representable_range,
    steps_of,
    unclamped_codes,
)
from qlab.quant.distribution import Distribution
from qlab.quant.encoding import Encoded
from qlab.quant.fake_quantization import fake_quant, fake_quant_range, straight_through
from qlab.quant.fixed_point import (
    Multiplier,
    high_multiply,
    shift_half_away,
    shift_half_up,
    wrap_int32,
)
from qlab.quant.grid import FloatGrid, Grid, IntegerGrid, TableGrid, grid_of
from qlab.quant.layouts import CodesFirstLayout, RecordLayout
from qlab.quant.minmax import minmax_code
from qlab.quant.number_format import NumberFormat
from qlab.quant.params import QuantParams, bias_params, bias_scale, choose_params
from qlab.quant.rescale import RESCALES, Rescale
from qlab.quant.rounding import ROUNDING_MODES, round_to_whole
from qlab.quant.scales import Scales, ScaleType, StoredScales, absmax, divided, extreme_on_lowest
from qlab.quant.smoothing import layer_rounding_error, smoothing_factors
from qlab.quant.types import SMALL_FLOATS, DType, code_range, is_integer, is_small_float, parse_type

__all__ = [
    "ACTIVATION_BOUNDS",
    "PER_CHANNEL",
    "PER_TENSOR",
    "RESCALES",
    "ROUNDING_MODES",
    "SMALL_FLOATS",
    "Blocks",
    "Clamp",
    "CodesFirstLayout",
    "DType",
    "Distribution",
    "Encoded",
    "FloatGrid",
    "Grid",
    "IntegerGrid",
    "Multiplier",
    "NumberFormat",
    "QuantParams",
    "RecordLayout",
    "Rescale",
    "ScaleType",
    "Scales",
    "StoredScales",
    "TableGrid",
    "absmax",
    "activation_clamp",
    "bias_params",
    "bias_scale",
    "block_ranges",
    "choose_params",
    "code_range",
    "dequantize",
    "divided",
    "extreme_on_lowest",
    "fake_quant",
    "fake_quant_range",
    "grid_of",
    "high_multiply",
    "is_integer",
    "is_small_float",
    "layer_rounding_error",
    "minmax_code",
    "parse_type",
    "quantize",
    "representable_range",
    "round_to_whole",
    "shift_half_away",
    "shift_half_up",
    "smoothing_factors",
    "steps_of",
    "straight_through",
    "unclamped_codes",
    "wrap_int32",
]
