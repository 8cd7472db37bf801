"""Rotary position embedding: a token's place in the sequence becomes a rotation of its values.

The product of a query and a key that were both turned depends only on how far apart they are.
"""

import numpy as np

from qlab import Array, Error, Input, Kernel, Node, OpDef, Operand, Plan, Shape, Site
from qlab_ops.sequences.heads import join_heads, split_heads, split_shape
from qlab_ops.shared.guards import FLOATS, require_one_type, require_type
from qlab_ops.shared.signatures import FIRST_TYPE, FLAG, broadcasts_to, whole_number


def prepare_rotary_embedding(
    site: Site, x: Operand, cos: Operand, sin: Operand, positions: Operand | None
) -> Plan:
    """(a, b) -> (a * cos - b * sin, a * sin + b * cos), for each pair of values in each head.

    With n angles per token, a head's first 2n values are turned, and the others stay. Value i pairs
    with value n + i, or if `interleaved`, 2i with 2i + 1. Matches ONNX Runtime to rounding error.
    """
    require_type(x, "input", FLOATS)
    require_one_type(x, cos, sin, site.output)
    if positions:
        require_type(positions, "positions' type", ("int32", "int64"))
    n = cos.shape[-1]
    firsts, seconds = (
        (np.s_[..., 0 : 2 * n : 2], np.s_[..., 1 : 2 * n : 2])
        if site.attrs["interleaved"]
        else (np.s_[..., :n], np.s_[..., n : 2 * n])
    )

    def run(x: Array, cos: Array, sin: Array, positions: Array | None) -> Array:
        if positions is not None:
            if ((positions < 0) | (positions >= len(cos))).any():
                raise Error(
                    f"Its positions run from {positions.min()} to {positions.max()}, "
                    f"but its tables have only the positions 0 to {len(cos) - 1}."
                )
            cos, sin = cos[positions], sin[positions]
        cos, sin = cos[:, None], sin[:, None]  # all heads turn alike
        heads = split_heads(x, site.attrs["heads"])
        a, b, y = heads[firsts], heads[seconds], heads.copy(order="K")
        y[firsts], y[seconds] = a * cos - b * sin, a * sin + b * cos
        return y if x.ndim == 4 else join_heads(y)

    per_token = {3: positions} if positions else {1: cos, 2: sin}
    return Plan(run, (0, *(i for i, each in per_token.items() if each.shape[0] == x.shape[0])))


def _shape(node: Node, x: Operand, cos: Operand, sin: Operand, positions: Operand | None) -> Shape:
    batch, _, tokens, depth = split_shape(x, node.attrs["heads"])
    if cos.shape != sin.shape or cos.rank != (2 if positions else 3):
        due = "(positions, angles)" if positions else "(batch, tokens, angles)"
        raise Error(f"Its cos and sin must both be {due}, not {cos.shape} and {sin.shape}.")
    places = positions.shape if positions else cos.shape[:2]
    if len(places) != 2 or not broadcasts_to(places, (batch, tokens)):
        raise Error(f"It has angles for {places}, but (batch, tokens) is {(batch, tokens)}.")
    turned = node.attrs["rotary_depth"] or depth
    if turned != 2 * cos.shape[-1] or turned > depth:
        raise Error(
            f"With {cos.shape[-1]} angles per token it cannot turn {turned} of a head's {depth} "
            "values. Its rotary_depth must be twice the number of angles."
        )
    return x.shape


OPS = (
    OpDef(
        "rotary_embedding",
        "Turns pairs of values in each head by angles that depend on the token's position.",
        (*map(Input, ("x", "cos", "sin")), Input("positions", "index", optional=True)),
        attrs={
            "heads": whole_number(0),  # for an input of the shape (batch, tokens, heads * depth)
            "interleaved": FLAG,
            "rotary_depth": whole_number(0),  # how many values of a head are turned; 0 is all
        },
        types=FIRST_TYPE,
        shapes=_shape,
    ),
)
KERNELS = (Kernel("rotary_embedding", prepare_rotary_embedding),)
