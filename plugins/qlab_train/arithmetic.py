"""Gradients of arithmetic on single values. The backward pass undoes any broadcasting."""

from typing import Any

import numpy as np

from qlab import Array, gradient


@gradient("add")
def add(dy: Array, a: Array, b: Array) -> Any:
    """y = a + b."""
    return dy, dy


@gradient("sub")
def sub(dy: Array, a: Array, b: Array) -> Any:
    """y = a - b."""
    return dy, -dy


@gradient("mul")
def mul(dy: Array, a: Array, b: Array) -> Any:
    """y = a * b."""
    return dy * b, dy * a


@gradient("div")
def div(dy: Array, a: Array, b: Array, *, y: Array) -> Any:
    """y = a / b."""
    return dy / b, -dy * y / b


@gradient("pow")
def power(dy: Array, a: Array, b: Array, *, y: Array) -> Any:
    """y = a^b. Where a is not positive, only some b have a result, so b gets no gradient."""
    return dy * b * a ** (b - 1), dy * y * np.log(np.where(a > 0, a, 1))


@gradient("squared_difference")
def squared_difference(dy: Array, a: Array, b: Array) -> Any:
    """y = (a - b)^2."""
    return dy * 2 * (a - b), dy * 2 * (b - a)


@gradient("maximum")
def maximum(dy: Array, a: Array, b: Array) -> Any:
    """y = max(a, b). In a tie, a counts as the larger."""
    return dy * (a >= b), dy * (a < b)


@gradient("minimum")
def minimum(dy: Array, a: Array, b: Array) -> Any:
    """y = min(a, b). In a tie, a counts as the smaller."""
    return dy * (a <= b), dy * (a > b)


@gradient("neg")
def neg(dy: Array, x: Array) -> Any:
    """y = -x."""
    return -dy


@gradient("abs")
def absolute(dy: Array, x: Array) -> Any:
    """y = |x|."""
    return dy * np.sign(x)


@gradient("square")
def square(dy: Array, x: Array) -> Any:
    """y = x^2."""
    return dy * 2 * x


@gradient("sqrt")
def sqrt(dy: Array, x: Array, *, y: Array) -> Any:
    """y = x^(1/2). Rounding often makes x exactly 0, where the slope is infinite: that gives 0."""
    return np.where(y == 0, 0, dy / (2 * y))


@gradient("rsqrt")
def rsqrt(dy: Array, x: Array, *, y: Array) -> Any:
    """y = x^(-1/2)."""
    return -dy * y**3 / 2


@gradient("exp")
def exp(dy: Array, x: Array, *, y: Array) -> Any:
    """y = e^x."""
    return dy * y


@gradient("log")
def log(dy: Array, x: Array) -> Any:
    """y = ln(x)."""
    return dy / x


@gradient("sin")
def sin(dy: Array, x: Array) -> Any:
    """y = sin(x)."""
    return dy * np.cos(x)


@gradient("cos")
def cos(dy: Array, x: Array) -> Any:
    """y = cos(x)."""
    return -dy * np.sin(x)


@gradient("cast")
def cast(dy: Array, x: Array) -> Any:
    """y = x, in another float type. No gradient ever reaches a cast from or to integers."""
    return dy
