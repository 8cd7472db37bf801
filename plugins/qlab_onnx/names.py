"""Names that ONNX and qlab have in common."""

EIGHT_BIT = ("int8", "uint8")
INT8_TO_UINT8 = 128  # added to codes and zero point alike, it changes no real value
NARROW_INTEGERS = ("int2", "uint2", "int4", "uint4")

INT8_LEVEL = 4  # the accuracy_level at which MatMulNBits rounds its input to int8
# By the bits of its weights, the blocks for which it does so on x86-64.
WIDTHS_AT_INT8_LEVEL: dict[int, tuple[int, ...]] = {
    2: (32, 64, 128),
    4: (16, 32, 64, 128, 256),
    8: (16, 32, 64, 128, 256),
}

AUTO_PADDINGS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}

_SAME_NAMES = """
    Abs Add Ceil Cos Div Equal Erf Exp Expm1 Floor Greater Identity Less Log Log1p Mish Mul Neg
    NonZero Pow PRelu Range Relu Round Sin Softplus Sqrt Sub Tanh Tile
"""
# These ops have the same inputs, and no attribute.
SAME_OPS = {
    **{name: name.lower() for name in _SAME_NAMES.split()},
    "And": "logical_and",
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
    "IsNaN": "is_nan",
    "LessOrEqual": "less_equal",
    "Not": "logical_not",
    "Or": "logical_or",
    "Sigmoid": "logistic",
    "Sign": "signum",
    "Where": "select",
    "Xor": "logical_xor",
}
# These have the same inputs and the same attributes, which are given with ONNX's defaults.
SAME_ATTRS: dict[str, tuple[str, dict[str, float]]] = {
    "Elu": ("elu", {"alpha": 1.0}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "InstanceNormalization": ("instance_norm", {"epsilon": 1e-5}),
    "LayerNormalization": ("layer_norm", {"axis": -1, "epsilon": 1e-5}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "LRN": ("response_norm", {"size": 1, "alpha": 1e-4, "beta": 0.75, "bias": 1.0}),
    "RMSNormalization": ("rms_norm", {"axis": -1, "epsilon": 1e-5}),
}
# What an attention's last output holds, in the order of ONNX's qk_matmul_output_mode.
SCORE_STAGES = ("scaled", "capped", "masked", "weights")
RECURRENT_LAYERS = {"LSTM": "lstm_sequence", "GRU": "gru_sequence", "RNN": "rnn_sequence"}
POSITIONS = {"ArgMax": "arg_max", "ArgMin": "arg_min"}
REDUCTIONS = {
    "ReduceL2": "reduce_l2",
    "ReduceProd": "reduce_prod",
    "ReduceMean": "mean",
    "ReduceSum": "reduce_sum",
    "ReduceMax": "reduce_max",
    "ReduceMin": "reduce_min",
}
SELECTIONS = {"Max": "maximum", "Min": "minimum"}
