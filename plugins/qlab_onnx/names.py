"""Names that ONNX and qlab have in common."""

EIGHT_BIT = ("int8", "uint8")

# These ops have the same inputs, and no attribute.
SAME_OPS = {
    **{
        name: name.lower()
        for name in ("Abs", "Add", "Ceil", "Cos", "Div", "Exp", "Floor", "Identity")
    },
    **{
        name: name.lower()
        for name in ("Log", "Mul", "Neg", "Relu", "Sin", "Sqrt", "Sub", "Tanh", "Tile")
    },
    **{name: name.lower() for name in ("Equal", "Greater", "Less", "PRelu", "Round")},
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
