"""The two layouts of a tensor that is divided among attention heads.

joined   (batch, tokens, heads * depth)    as a linear layer gives it
split    (batch, heads, tokens, depth)     one matrix for each head
"""

from qlab import Array, Error, Operand, Shape


def split_shape(x: Operand, heads: int) -> Shape:
    """Give (batch, heads, tokens, depth). `heads` counts only if x is joined."""
    if x.rank == 4:
        return x.shape
    if x.rank != 3:
        raise Error(
            f"{x.name!r} must have the shape (batch, heads, tokens, depth) or "
            f"(batch, tokens, heads * depth), not {x.shape}."
        )
    batch, tokens, width = x.shape
    if heads < 1 or width % heads:
        raise Error(
            f"The {width} values of each token of {x.name!r} do not divide among {heads} heads. "
            "State the right number of heads."
        )
    return batch, heads, tokens, width // heads


def split_heads(x: Array, heads: int) -> Array:
    """Give a view of x with one matrix for each head. If x is split already, it stays so."""
    if x.ndim == 4:
        return x
    batch, tokens, width = x.shape
    return x.reshape(batch, tokens, heads, width // heads).swapaxes(1, 2)


def join_heads(x: Array) -> Array:
    """Put the heads of each token side by side again."""
    batch, heads, tokens, depth = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * depth)
