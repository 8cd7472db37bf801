"""The arithmetic profiles: how each runtime rounds, op by op."""

from qlab import Arithmetic, Rounding
from qlab.quant import RESCALES

_DOUBLE = Rounding(RESCALES["double"], mode="half-away")
_RELUS = ("relu", "relu6", "relu_n1_to_1", "relu_0_to_1")

LITERT_REFERENCE = Arithmetic(
    "litert-reference",
    "LiteRT 2.4.1 with its reference kernels",
    {
        **dict.fromkeys(("conv2d", "depthwise_conv2d", "add", "sub", "mul", *_RELUS), _DOUBLE),
        **dict.fromkeys(("average_pool2d", "max_pool2d", "concat", "softmax"), _DOUBLE),
        **dict.fromkeys(("quantize", "dequantize"), _DOUBLE),
        "fully_connected": Rounding(RESCALES["real"]),
    },
)

ARITHMETICS = (LITERT_REFERENCE,)
