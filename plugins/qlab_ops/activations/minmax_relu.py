"""TensorFlow's QuantizedRelu and QuantizedRelu6, whose range arrives with the codes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from qlab import Array, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site, Tensor, Watch
from qlab.quant import ACTIVATION_BOUNDS, Clamp, DType, code_range, minmax_code
from qlab_ops.shared.guards import require_one_type, require_type, rows_of


def _types(node: Node, inputs: Sequence[DType | None], _: Sequence[Tensor]) -> list[DType | None]:
    return [inputs[0], np.dtype(np.float32), np.dtype(np.float32)]


def _shapes(node: Node, codes: Operand, low: Operand, high: Operand) -> list[Shape]:
    if low.shape or high.shape:
        raise Error(f"min and max must be scalars of shape (), not {low.shape} and {high.shape}.")
    return [codes.shape, (), ()]


def prepare_minmax_relu(
    activation: str, site: Site, codes: Operand, low: Operand, high: Operand
) -> Plan:
    """q_y = max(q, code of 0), and for ReLU6 at most the code of 6. Matches TensorFlow exactly."""
    require_type(codes, "input", ("uint8", "int32"))
    require_one_type(codes, site.output)
    require_type(low, "min", ["float32"])
    require_type(high, "max", ["float32"])
    lowest, highest = code_range(codes.dtype)
    first, last = (
        minmax_code(bound, float(low.values), float(high.values), codes.dtype)
        if math.isfinite(bound)
        else highest
        for bound in ACTIVATION_BOUNDS[activation]
    )

    def unclamped(watch: Watch, codes: Array, *_: Array) -> Array:
        return watch("input", codes)

    return Plan(
        lambda codes, low, high: (np.clip(codes, first, last), low, high),
        batch_inputs=rows_of(site, codes),
        clamp=Clamp(first, last, lowest, highest, activation),
        unclamped=unclamped,
    )


_ACTIVATIONS = ("relu", "relu6")

OPS = tuple(
    OpDef(
        f"quantized_{activation}",
        f"{activation} on codes that span the range [min, max], which it passes on.",
        (Input("codes"), Input("min", "setting"), Input("max", "setting")),
        outputs=3,
        types=_types,
        shapes=_shapes,
        activation=activation,
        rounds=False,
        passes_on={1: 1, 2: 2},
    )
    for activation in _ACTIVATIONS
)
KERNELS = tuple(
    Kernel(f"quantized_{activation}", partial(prepare_minmax_relu, activation))
    for activation in _ACTIVATIONS
)
