"""A calibrator for chips that can rescale only by shifting."""

import math

from qlab.quant import Distribution


def power_of_two(values: Distribution, codes: int) -> tuple[float, float]:
    """Give the narrowest range that holds all values, and whose step is a power of two."""
    if values.lowest >= 0 and codes <= 256:
        step = 2.0 ** math.ceil(math.log2(values.highest / (codes - 1)))
        return 0.0, step * (codes - 1)
    # Around 0, as wide types always are, there is one code more below than above.
    top = codes // 2 - 1
    step = 2.0 ** math.ceil(math.log2(max(-values.lowest, values.highest) / top))
    return -step * (top + (codes <= 256)), step * top
