"""Clamp bounds: what is left of a ReLU once its tensor holds integers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from qlab.quant.convert import unclamped_codes
from qlab.quant.params import QuantParams, check_params
from qlab.quant.types import code_range
from qlab.support.frozen import FrozenMap

ACTIVATION_BOUNDS: Mapping[str, tuple[float, float]] = FrozenMap(
    {
        "none": (-math.inf, math.inf),
        "relu": (0.0, math.inf),
        "relu6": (0.0, 6.0),
        "relu_n1_to_1": (-1.0, 1.0),
        "relu_0_to_1": (0.0, 1.0),
    },
    kind="clamping activation",
)


@dataclass(frozen=True)
class Clamp:
    """The bounds `low` and `high` to which a kernel clips its output codes.

    `type_low` and `type_high` are the ends of the output's type, such as -128 and 127. `activation`
    names the activation that the bounds come from.
    """

    low: int
    high: int
    type_low: int
    type_high: int
    activation: str = "none"

    @property
    def codes(self) -> int:
        """How many codes the type has."""
        return self.type_high - self.type_low + 1

    @property
    def wasted(self) -> int:
        """How many codes of the type can never appear."""
        return self.codes - (self.high - self.low + 1)

    @property
    def is_trivial(self) -> bool:
        """Whether the clamp changes nothing, because its bounds are the ends of the type."""
        return self.wasted == 0


def activation_clamp(
    activation: str, params: QuantParams, dtype: DTypeLike, *, even: bool = False
) -> Clamp:
    """Quantize the bounds of an activation, as an integer kernel does when it is prepared.

      low  = max(type_low,  zero_point + round(lower bound / scale))
      high = min(type_high, zero_point + round(upper bound / scale))

    With parameters per channel, this gives the codes that every channel lets through. A bound
    halfway between two codes is rounded away from real zero, or to the even code if `even` is set.

    >>> activation_clamp("relu6", QuantParams(0.1, 0), "int8")
    Clamp(low=0, high=60, type_low=-128, type_high=127, activation='relu6')
    """
    check_params(params)
    type_low, type_high = code_range(dtype)
    bounds = [np.full(np.shape(params.scale), b, np.float32) for b in ACTIVATION_BOUNDS[activation]]
    if even:
        with np.errstate(over="ignore"):
            places = [b / params.scales() + params.zero_points().astype(np.float32) for b in bounds]
        low, high = np.rint(np.clip(places, type_low, type_high))
    else:
        low, high = (unclamped_codes(bound, params) for bound in bounds)
    return Clamp(
        max(type_low, int(low.max())),
        min(type_high, int(high.min())),
        type_low,
        type_high,
        activation,
    )
