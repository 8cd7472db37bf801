"""Gradients of activations. Where a clamp holds a value, no gradient gets through."""

import math
from typing import Any

import numpy as np

from qlab import Array, gradient


@gradient("relu")
def relu(dy: Array, x: Array) -> Any:
    """y = max(x, 0)."""
    return dy * (x > 0)


@gradient("relu6")
def relu6(dy: Array, x: Array) -> Any:
    """y = clamp(x, 0, 6)."""
    return dy * ((x > 0) & (x < 6))


@gradient("relu_0_to_1")
def relu_0_to_1(dy: Array, x: Array) -> Any:
    """y = clamp(x, 0, 1)."""
    return dy * ((x > 0) & (x < 1))


@gradient("relu_n1_to_1")
def relu_n1_to_1(dy: Array, x: Array) -> Any:
    """y = clamp(x, -1, 1)."""
    return dy * (np.abs(x) < 1)


@gradient("clip")
def clip(dy: Array, x: Array, low: Array | None, high: Array | None, *, y: Array) -> Any:
    """y = min(max(x, low), high). Each output is one of the three, which gets its gradient."""
    is_x = y == x
    is_low = ~is_x & (y == low)
    return dy * is_x, dy * is_low, dy * ~(is_x | is_low)


@gradient("leaky_relu")
def leaky_relu(dy: Array, x: Array, *, alpha: float) -> Any:
    """y = x, or alpha * x below 0."""
    return np.where(x < 0, dy * alpha, dy)


@gradient("prelu")
def prelu(dy: Array, x: Array, alpha: Array) -> Any:
    """y = x, or alpha * x below 0, with a tensor of alphas."""
    return np.where(x < 0, dy * alpha, dy), dy * np.minimum(x, 0)


@gradient("elu")
def elu(dy: Array, x: Array, *, y: Array, alpha: float) -> Any:
    """y = x, or alpha * (e^x - 1) below 0."""
    return np.where(x < 0, dy * (y + alpha), dy)


@gradient("hard_sigmoid")
def hard_sigmoid(dy: Array, x: Array, *, y: Array, alpha: float) -> Any:
    """y = clamp(alpha * x + beta, 0, 1)."""
    return dy * alpha * ((y > 0) & (y < 1))


@gradient("hard_swish")
def hard_swish(dy: Array, x: Array) -> Any:
    """y = 0 below -3, x above 3, and x * (x + 3) / 6 in between."""
    return dy * np.where(np.abs(x) < 3, (2 * x + 3) / 6, x > 0)


@gradient("logistic")
def logistic(dy: Array, x: Array, *, y: Array) -> Any:
    """y = 1 / (1 + e^-x)."""
    return dy * y * (1 - y)


@gradient("tanh")
def tanh(dy: Array, x: Array, *, y: Array) -> Any:
    """y = tanh(x)."""
    return dy * (1 - y * y)


@gradient("softplus")
def softplus(dy: Array, x: Array) -> Any:
    """y = ln(1 + e^x)."""
    return dy / (1 + np.exp(-x))


@gradient("mish")
def mish(dy: Array, x: Array) -> Any:
    """y = x * gate, where gate = tanh(ln(1 + e^x))."""
    gate = np.tanh(np.logaddexp(0, x))
    return dy * (gate + x * (1 - gate * gate) / (1 + np.exp(-x)))


@gradient("erf")
def erf(dy: Array, x: Array) -> Any:
    """y = the integral of 2 / sqrt(pi) * e^(-t^2), from 0 to x."""
    return dy * 2 / math.sqrt(math.pi) * np.exp(-x * x)


@gradient("gelu")
def gelu(dy: Array, x: Array, *, y: Array, approximate: bool) -> Any:
    """y = x * gate. The gate is the area under a bell curve up to x, or a tanh close to that."""
    gate = np.where(x == 0, 0.5, y / x)
    if approximate:  # gate = (1 + tanh(u)) / 2, with u = sqrt(2 / pi) * (x + 0.044715 * x^3)
        slope = 2 * gate * (1 - gate) * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x * x)
    else:
        slope = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return dy * (gate + x * slope)


@gradient("softmax")
def softmax(dy: Array, x: Array, *, y: Array, beta: float) -> Any:
    """y = e^(beta * x) / the sum of those. What one share gains, all the others lose."""
    return beta * y * (dy - (dy * y).sum(-1, keepdims=True))


@gradient("log_softmax")
def log_softmax(dy: Array, x: Array, *, y: Array) -> Any:
    """y = x - ln(the sum of e^x)."""
    return dy - np.exp(y) * dy.sum(-1, keepdims=True)
