"""Names that ONNX and qlab have in common."""

EIGHT_BIT = ("int8", "uint8")

AUTO_PADDINGS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}

_SAME_NAMES = """
    Abs Add Ceil Cos Div Equal Exp Floor Greater Identity Less Log Mul Neg PRelu Relu Round Sin Sqrt
    Sub Tanh Tile
"""
# These ops have the same inputs, and no attribute.
SAME_OPS = {
    **{name: name.lower() for name in _SAME_NAMES.split()},
    "And": "logical_and",
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
    "LessOrEqual": "less_equal",
    "Not": "logical_not",
    "Or": "logical_or",
    "Sigmoid": "logistic",
    "Where": "select",
}
REDUCTIONS = {
    "ReduceMean": "mean",
    "ReduceSum": "reduce_sum",
    "ReduceMax": "reduce_max",
    "ReduceMin": "reduce_min",
}
SELECTIONS = {"Max": "maximum", "Min": "minimum"}
