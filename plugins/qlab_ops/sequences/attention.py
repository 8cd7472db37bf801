"""Scaled dot-product attention: each query takes a weighted mean of the values.

A query's weights are a softmax of its scores, which are its products with the keys. A mask, the
flag `causal` and a `window` hide some keys from it. This is ONNX's Attention.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab import (
    Array,
    Attr,
    Error,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    current_limits,
)
from qlab_ops.sequences.heads import join_heads, split_heads, split_shape
from qlab_ops.shared.guards import FLOATS, require_one_type, require_type
from qlab_ops.shared.signatures import (
    FIRST_TYPE,
    FLAG,
    broadcasts_to,
    float32,
    integers,
    real_number,
    whole_number,
)

_INPUTS = (
    *map(Input, ("query", "key", "value")),
    Input("mask", optional=True),
    Input("past_key", optional=True),
    Input("past_value", optional=True),
    Input("key_counts", "index", optional=True),
)
_MASK = 3  # its position


def prepare_attention(site: Site, *inputs: Operand | None) -> Plan:
    """y = softmax(scale * q @ k.T + bias) @ v, for each head.

    `scale` is 1 / sqrt(depth) unless given. The bias is -inf for a hidden key, and else 0 or a
    float mask's value. A query that sees no key gives zeros. With a `softcap` c, a score s becomes
    c * tanh(s / c) before the bias is added. Matches ONNX Runtime to rounding error.
    """
    query, key, value, mask, past_key, past_value, key_counts = inputs
    assert query is not None
    assert key is not None
    require_type(query, "query", FLOATS)
    require_one_type(query, key, value, past_key, past_value, *site.outputs)
    if mask:
        require_type(mask, "mask", ("bool", query.type_name))
    if key_counts:
        require_type(key_counts, "number of keys", ("int32", "int64"))
    attrs = site.attrs
    heads, kv_heads = _head_counts(attrs)
    keys = key.shape[-2] + (past_key.shape[2] if past_key else 0)
    scores_shape = (*split_shape(query, heads)[1:3], keys)
    current_limits().check_array(scores_shape, query.dtype.itemsize, "its scores for one sample")

    def run(*arrays: Any) -> tuple[Array, ...]:
        q, k, v, mask, past_k, past_v, key_counts = arrays
        q, k, v = split_heads(q, heads), split_heads(k, kv_heads), split_heads(v, kv_heads)
        past = 0
        if past_k is not None:
            past = past_k.shape[2]
            k, v = np.concatenate([past_k, k], axis=2), np.concatenate([past_v, v], axis=2)
        visible = _visible_keys(attrs, q.shape[2], k.shape[2], past, key_counts)
        weights, scores = _weights(attrs, q, k, _bias(mask, visible, k.shape[2], q.dtype))
        y = _per_head(weights, v)
        cache = (k, v) if attrs["gives_cache"] else ()
        return (y if query.rank == 4 else join_heads(y), *cache, *scores)

    has_own_rows = mask is not None and mask.rank == 4 and mask.shape[0] == query.shape[0]
    rows = [i for i, x in enumerate(inputs) if x and (i != _MASK or has_own_rows)]
    return Plan(run, tuple(rows))


def _weights(
    attrs: Mapping[str, Any], q: Array, k: Array, bias: Array | None
) -> tuple[Array, list[Array]]:
    """Give each query's weights, and a copy of the scores at the stage that `gives_scores` names.

    The scores are the largest array in a transformer, so every stage works on them in place.
    """
    kept = []

    def reached(stage: str) -> None:
        if stage == attrs["gives_scores"]:
            kept.append(scores.copy())

    scale = 1 / math.sqrt(q.shape[3]) if attrs["scale"] is None else attrs["scale"]
    scores = _per_head(q * scale, k.mT)
    reached("scaled")
    if cap := attrs["softcap"]:
        scores = cap * np.tanh(scores / cap)
    reached("capped")
    if bias is not None:
        scores += bias
    reached("masked")
    # Less their largest, no score overflows. Where all are -inf, all weights come to 0 / 1.
    largest = scores.max(-1, keepdims=True, initial=-np.inf)
    sees_nothing = np.isneginf(largest)
    scores -= np.where(sees_nothing, 0, largest)
    np.exp(scores, out=scores)
    scores /= np.where(sees_nothing, 1, scores.sum(-1, keepdims=True))
    reached("weights")
    return scores, kept


def _per_head(a: Array, b: Array) -> Array:
    """Give a @ b. If b has fewer heads than a, each serves a group of neighbouring heads of a."""
    batch, heads, rows, depth = a.shape
    groups, columns = b.shape[1], b.shape[3]
    # The heads of a group stand on top of one another, so b need not be repeated.
    stacked = np.ascontiguousarray(a).reshape(batch, groups, heads // groups * rows, depth)
    return np.reshape(stacked @ np.ascontiguousarray(b), (batch, heads, rows, columns))


def _visible_keys(
    attrs: Mapping[str, Any], queries: int, keys: int, past: int, key_counts: Array | None
) -> Array | None:
    """Tell which keys each query may see, going by their places alone. None means all of them.

    The queries come right after the `past` keys. With `key_counts`, the keys beyond each sample's
    count are padding, and the queries are the last ones before it.
    """
    before, after = attrs["window"]
    after = 0 if attrs["causal"] else after
    if before < 0 and after < 0 and key_counts is None:
        return None
    counts = keys if key_counts is None else key_counts.reshape(-1, 1, 1, 1)
    first_query = past if key_counts is None else counts - queries
    query_at, key_at = first_query + np.arange(queries)[:, None], np.arange(keys)
    visible = key_at < counts
    if before >= 0:
        visible = visible & (key_at >= query_at - before)
    if after >= 0:
        visible = visible & (key_at <= query_at + after)
    return np.asarray(visible)


def _bias(mask: Array | None, visible: Array | None, keys: int, dtype: Any) -> Array | None:
    """Give what to add to the scores. A mask that is too short hides the keys that it lacks."""
    zero, hidden = dtype.type(0), dtype.type(-np.inf)
    if mask is not None and mask.dtype == bool:
        mask = np.where(mask, zero, hidden)
    if mask is not None and (lacking := keys - mask.shape[-1]):
        mask = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, lacking)], constant_values=hidden)
    return mask if visible is None else np.where(visible, zero if mask is None else mask, hidden)


def _head_counts(attrs: Mapping[str, Any]) -> tuple[int, int]:
    return attrs["heads"], attrs["kv_heads"] or attrs["heads"]


def _shapes(
    node: Node, query: Operand, key: Operand, value: Operand, *others: Operand | None
) -> list[Shape]:
    mask, past_key, past_value, key_counts = others
    q_count, kv_count = _head_counts(node.attrs)
    batch, heads, queries, depth = split_shape(query, q_count)
    k, v = split_shape(key, kv_count), split_shape(value, kv_count)
    if k[:3] != v[:3] or (k[0], k[3]) != (batch, depth) or 0 in (k[1], depth) or heads % k[1]:
        raise Error(
            f"The queries {query.shape}, keys {key.shape} and values {value.shape} do not go "
            "together. Each key needs a value and the queries' depth, and the queries' heads must "
            "be a multiple of the keys'."
        )
    keys = k[2] + _past_length(k, v, past_key, past_value)
    scores = (batch, heads, queries, keys)
    if mask and not (
        mask.rank and mask.shape[-1] <= keys and broadcasts_to(mask.shape[:-1], scores[:-1])
    ):
        raise Error(f"The mask {mask.shape} does not fit (batch, heads, queries, keys) = {scores}.")
    if key_counts and (past_key or key_counts.shape != (batch,)):
        raise Error(f"Its key_counts need the shape {(batch,)}, and do not go with past keys.")
    y = (batch, heads, queries, v[3]) if query.rank == 4 else (batch, queries, heads * v[3])
    cache = [(*k[:2], keys, depth), (*v[:2], keys, v[3])] if node.attrs["gives_cache"] else []
    return [y, *cache, *([] if node.attrs["gives_scores"] == "none" else [scores])]


def _past_length(k: Shape, v: Shape, past_key: Operand | None, past_value: Operand | None) -> int:
    if not (past_key or past_value):
        return 0
    if past_key and past_value and past_key.rank == 4:
        past = past_key.shape[2]
        if (past_key.shape, past_value.shape) == ((*k[:2], past, k[3]), (*v[:2], past, v[3])):
            return past
    raise Error(
        f"It needs both past keys ({k[0]}, {k[1]}, tokens, {k[3]}) and "
        f"past values ({v[0]}, {v[1]}, tokens, {v[3]}), or neither."
    )


def _multiply_adds(node: Node, y: Operand, *inputs: Any) -> int:
    """Each query meets each key, and then each value, whether or not the mask hides them."""
    query, key, _, _, past_key, *_ = inputs
    keys = key.shape[-2] + (past_key.shape[2] if past_key else 0)
    return int(keys * (math.prod(query.shape) + math.prod(y.shape)))


def _window(value: Any) -> tuple[int, int]:
    """Read how many keys a query sees before its own place, and after it. -1 is no limit."""
    before, after = integers(value)
    if min(before, after) < -1:
        raise ValueError("each side must be -1 or more")
    return before, after


OPS = (
    OpDef(
        "attention",
        "Gives each query a mean of the values, weighted by its products with the keys.",
        _INPUTS,
        outputs=lambda attrs: 1 + 2 * attrs["gives_cache"] + (attrs["gives_scores"] != "none"),
        attrs={
            "heads": whole_number(0),  # both counts are for joined inputs only
            "kv_heads": whole_number(0),  # 0 is as many as `heads`
            "scale": Attr(None, convert=float32),
            "causal": FLAG,
            "window": Attr((-1, -1), convert=_window),
            "softcap": real_number(0),
            "gives_cache": FLAG,  # outputs 1 and 2 are then the past and new keys, and values
            "gives_scores": Attr("none", ("none", "scaled", "capped", "masked", "weights")),
        },
        types=FIRST_TYPE,
        shapes=_shapes,
        multiply_adds=_multiply_adds,
    ),
)
KERNELS = (Kernel("attention", prepare_attention),)
