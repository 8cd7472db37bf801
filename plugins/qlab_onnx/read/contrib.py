"""Translating the ops of com.microsoft that ONNX Runtime's quantizer writes.

Each has its codes followed by their scale and zero point, and means a standard op on real values.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qlab import ABSENT, QuantParams, Tensor
from qlab_onnx.read import elementwise_and_movement, layers
from qlab_onnx.read.translation import Translation, Translator, UnsupportedError

_STANDARD = layers.TRANSLATORS | elementwise_and_movement.TRANSLATORS


def _as_standard(
    t: Translation, kind: str, inputs: list[str], output: QuantParams, **changed: float
) -> None:
    # The op's own attribute says which opset's Softmax is meant.
    opset = t.attr("opset", t.opset)
    defaults = {"axis": -1} if kind == "Softmax" else {}
    inner = replace(t, kind=kind, inputs=tuple(inputs), opset=opset, nodes=[], is_qlinear=True)
    inner.attrs = {**defaults, **t.attrs, **changed}
    _STANDARD[kind](inner)
    if kind == "Softmax" and len(inner.nodes) > 1:  # its rows are moved to the last axis, and back
        source = t.tensors[inputs[0]]
        for node, params in zip(inner.nodes, (source.quant, output), strict=False):
            (name,) = node.outputs
            t.tensors[name] = Tensor(name, source.dtype, quant=params)
    elif len(inner.nodes) > 1:  # what lies between two nodes would have no parameters
        raise UnsupportedError(f"with these attributes it is more than one {kind} on codes")
    t.nodes += inner.nodes
    t.output_codes(output)


def _with_inputs(count: int) -> Callable[[Translation], None]:
    def translate(t: Translation) -> None:
        inputs = [t.codes(3 * i, t.params(3 * i + 1)) for i in range(count)]
        _as_standard(t, t.kind.removeprefix("QLinear"), inputs, t.params(3 * count))

    return translate


def _concat(t: Translation) -> None:
    inputs = [t.codes(i, t.params(i + 1)) for i in range(2, len(t.inputs), 3)]
    _as_standard(t, "Concat", inputs, t.params(0))


def _gemm(t: Translation) -> None:
    if t.name(7) == ABSENT:
        raise UnsupportedError(
            "it has no y_scale, and a QGemm that gives floats is not implemented"
        )
    t.require("transA", 0)
    if (alpha := np.float32(t.attr("alpha", 1))) <= 0:
        raise t.unimplemented("alpha")
    # The multiplier is alpha * s_x * s_w / s_y, so alpha may as well be part of the input's scale.
    stated = t.params(1)
    x = t.codes(0, stated)
    if alpha != 1:
        x = t.copy_with(x, QuantParams(alpha * stated.scales(), stated.zero_point))
    weights = t.codes(3, t.params(4, 0 if t.attr("transB") else 1))
    _as_standard(t, "Gemm", [x, weights, t.name(6)], t.params(7), alpha=1)


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")

TRANSLATORS: dict[str, Translator] = {
    **{f"QLinear{kind}": _with_inputs(1) for kind in _UNARY},
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _with_inputs(2)),
    "QLinearConcat": _concat,
    "QGemm": _gemm,
}
