"""Gradients of attention, and of the rotary embedding that goes before it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qlab import Array, Error, gradient


@gradient("attention")
def attention(dy: Any, *inputs: Any, forward: Callable[..., Any], **attrs: Any) -> Any:
    """y = weights @ v, where weights = softmax(scale * q @ k.T + mask), for each head.

    That is two matrix products and a softmax, and these are their gradients from last to first.
    """
    query, key, value, mask, past_key, _, key_counts = inputs
    if past_key is not None or isinstance(dy, tuple):
        raise Error("Attention that keeps a cache or gives its scores has no gradient.")
    heads, kv_heads = attrs["heads"], attrs["kv_heads"] or attrs["heads"]
    q, dy = _split(query, heads), _split(dy, heads)
    k, v = _split(key, kv_heads), _split(value, kv_heads)
    # With the identity for values, the op gives its weights, and knows itself which keys to hide.
    identity = np.broadcast_to(np.eye(k.shape[2], dtype=k.dtype), (*k.shape[:3], k.shape[2]))
    (weights,) = forward(query, key, identity, mask, None, None, key_counts)
    weights, sharing = _split(weights, heads), q.shape[1] // k.shape[1]
    k, v = np.repeat(k, sharing, axis=1), np.repeat(v, sharing, axis=1)
    scale = 1 / math.sqrt(q.shape[3]) if attrs["scale"] is None else attrs["scale"]

    d_weights, dv = dy @ v.mT, weights.mT @ dy
    d_scores = weights * (d_weights - (d_weights * weights).sum(-1, keepdims=True))
    d_mask = None if mask is None else d_scores[..., : mask.shape[-1]]
    if cap := attrs["softcap"]:  # the scores were cap * tanh(score / cap)
        d_scores = d_scores * (1 - np.tanh(scale * q @ k.mT / cap) ** 2)
    dq, dk = scale * d_scores @ k, scale * d_scores.mT @ q
    dk, dv = (d.reshape(len(d), -1, sharing, *d.shape[2:]).sum(2) for d in (dk, dv))
    return _laid_out_as(query, dq), _laid_out_as(key, dk), _laid_out_as(value, dv), d_mask


@gradient("rotary_embedding")
def rotary_embedding(
    dy: Array, x: Array, cos: Array, sin: Array, positions: Any, *, forward: Any, **attrs: Any
) -> Any:
    """(a, b) -> (a * cos - b * sin, a * sin + b * cos). The gradient of x is dy, turned back."""
    n = cos.shape[-1]
    pairs = (
        np.arange(2 * n).reshape(n, 2).T if attrs["interleaved"] else np.arange(2 * n).reshape(2, n)
    )
    a, b = (_split(x, attrs["heads"])[..., half] for half in pairs)
    da, db = (_split(dy, attrs["heads"])[..., half] for half in pairs)
    d_cos, d_sin = (da * a + db * b).sum(1), (db * a - da * b).sum(1)
    if positions is not None:  # the angles were looked up in tables
        d_cos, d_sin = (_by_position(d, positions, cos) for d in (d_cos, d_sin))
    return forward(dy, cos, -sin, positions), d_cos, d_sin


def _by_position(per_token: Array, positions: Array, table: Array) -> Array:
    totals = np.zeros_like(table)
    np.add.at(totals, np.broadcast_to(positions, per_token.shape[:2]), per_token)
    return totals


def _split(x: Array, heads: int) -> Array:
    """Give (batch, heads, tokens, depth), also if x is (batch, tokens, heads * depth)."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _laid_out_as(x: Array, dx: Array) -> Array:
    return dx if x.ndim == 4 else dx.swapaxes(1, 2).reshape(x.shape)
