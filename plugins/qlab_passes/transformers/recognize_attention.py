"""Find an attention that an exporter has spelt out, with its scale and its mask."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, PatchBuilder, Tensor, rule
from qlab_passes.shared.checks import all_passed, either
from qlab_passes.shared.lookups import is_float
from qlab_passes.transformers import examples
from qlab_passes.transformers.patterns import (
    View,
    keeps_rank,
    origin,
    read_by,
    runtime_has,
    scalar,
    split_scalar,
    written_by,
)

_MOST_STEPS = 8  # between a product and the softmax
_RANK = 4  # batch, heads, tokens, depth
_SWAP_LAST_AXES = [0, 1, 3, 2]
_HIDES_ANY_SCORE = -1e30  # in float32, no score changes this by being added to it


def is_attention(graph: View, softmax: Node) -> bool:
    """Tell whether a node is a softmax of the products of two computed tensors, in any spelling."""
    return softmax.op == "softmax" and _path_from_product(graph, softmax.inputs[0]) is not None


def _path_from_product(graph: View, scores: str) -> list[Node] | None:
    """Return the nodes from a product of queries and keys to the scores, that product first."""
    steps = ("add", "sub", "mul", "div", "select", "maximum", "tanh", "reshape")
    paths: list[list[Node]] = [[]]
    for path in paths:
        for name in path[0].present_inputs if path else (scores,):
            if not (
                is_float(graph.tensors[name])
                and (node := written_by(graph, name, "matmul", *steps))
            ):
                continue
            if node.op != "matmul":
                paths += [[node, *path]] if len(path) < _MOST_STEPS else []
            elif all(graph.tensors[each].data is None for each in node.inputs):
                return [node, *path]
    return None


@dataclass(frozen=True)
class _Scores:
    """scale * (q @ k.T) + mask. With a `fill`, the mask is a condition that picks that value."""

    scale: float = 1.0
    mask: Tensor | None = None
    fill: Tensor | None = None
    fills_where_true: bool = False


@rule(
    "recognize-attention",
    guarantee="equal-over-reals",
    ops=["softmax"],
    example=examples.recognize_attention,
)
def recognize_attention(
    graph: GraphView, node: Node, *, float_parts: bool = True
) -> Decision | None:
    """Replace two products and the softmax between them by one `attention`.

        softmax(scale * q @ k.T + mask) @ v       becomes       attention(q, k, v, mask)

    The mask may be missing, or be a `select` that puts minus infinity in a score's place. It
    declines, and the nodes stay as they are, if:

    - the scores go through other steps, or something else reads the softmax's result;
    - q, k and v are not each (batch, heads, tokens, depth), with the same batch and heads;
    - the mask does not fit the scores;
    - the runtime has no such op.

    The op computes in float, so with `float_parts=False` every attention is left alone.
    """
    if not float_parts or (path := _path_from_product(graph, node.inputs[0])) is None:
        return None
    scores = _scale_and_mask(graph, path, node.attrs.get("beta", 1))
    product, last = path[0], _weighted_sum(graph, node)
    action = "make one attention of the nodes around it"
    checks: tuple[Check, ...] = (
        either("what its scores go through", scores, "a scale and a mask", "something else"),
        either("the use of its result", last, "to weigh the values", "another"),
    )
    if scores is None or last is None:
        return Decision(node, action, checks)
    q, k, v = (graph.tensors[name] for name in (*product.inputs, last.inputs[1]))
    is_fit = scores.mask is None or _mask_fits(scores.mask, graph.tensors[product.outputs[0]])
    is_split = _are_split_alike(q, k, v) and keeps_rank(graph, q.name, last)
    checks += (
        either("the layout of q, k and v", is_split, "split into heads", "other"),
        either("its mask", is_fit, "absent or a row for all keys", "of another shape"),
    )
    if not all_passed(checks):
        return Decision(node, action, checks)

    b = PatchBuilder(graph)
    query = _swapped(graph, b, q.name) if product.attrs.get("transpose_a") else q.name
    key = k.name if product.attrs.get("transpose_b") else _swapped(graph, b, k.name)
    value = _swapped(graph, b, v.name) if last.attrs.get("transpose_b") else v.name
    y = b.op("attention", query, key, value, _mask(b, scores), scale=scores.scale)
    patch = b.replace(last, y)
    return Decision(node, action, (*checks, runtime_has(graph, patch, "attention")), patch)


def _scale_and_mask(graph: GraphView, path: list[Node], beta: float) -> _Scores | None:
    """Read the steps behind the product. Return None unless they are factors and then one mask.

    The softmax's `beta` is a last factor, and so would scale a mask too.
    """
    scores = _Scores()
    for before, node in itertools.pairwise(path):
        if scores.mask is not None:
            return None
        own = [origin(graph, name) == before.outputs[0] for name in node.inputs]
        others = [
            graph.tensors[n] for n, is_own in zip(node.inputs, own, strict=True) if not is_own
        ]
        if node.op in ("mul", "div") and (split := split_scalar(graph, node)) and split[1] > 0:
            scores = _Scores(scores.scale * split[1] ** (1 if node.op == "mul" else -1))
        elif node.op == "add" and len(others) == 1:
            scores = replace(scores, mask=others[0])
        elif node.op == "select" and (scalar(graph, others[-1].name) or 0) <= _HIDES_ANY_SCORE:
            scores = replace(scores, mask=others[0], fill=others[1], fills_where_true=own[2])
        else:
            return None
    return replace(scores, scale=scores.scale * beta) if beta == 1 or scores.mask is None else None


def _weighted_sum(graph: GraphView, softmax: Node) -> Node | None:
    """Return the product of the softmax's result and the values, if nothing else needs it."""
    weights = softmax.outputs[0]
    readers = {reader.op: reader for reader in graph.readers(weights)}
    # PyTorch turns the NaN of a query that sees no key into 0, as the attention op does.
    if len(graph.readers(weights)) == 2 and set(readers) == {"is_nan", "select"}:
        condition, zero, _ = readers["select"].inputs
        if condition == readers["is_nan"].outputs[0] and scalar(graph, zero) == 0:
            weights = readers["select"].outputs[0]
    last = read_by(graph, weights, "matmul")
    is_left = last and origin(graph, last.inputs[0]) == weights != origin(graph, last.inputs[1])
    return last if last and is_left and not last.attrs.get("transpose_a") else None


def _are_split_alike(*tensors: Tensor) -> bool:
    """Tell whether all have four axes, and none is plainly broadcast over the batch or heads."""
    shapes = [tensor.shape or () for tensor in tensors]
    if any(len(shape) != _RANK for shape in shapes):
        return False
    return all(len({shape[axis] == 1 for shape in shapes}) == 1 for axis in (0, 1))


def _mask_fits(mask: Tensor, scores: Tensor) -> bool:
    """The op takes a mask that is short of keys to hide the rest, so that axis must be whole."""
    if not mask.shape or not scores.shape or len(mask.shape) > len(scores.shape):
        return False
    pairs = list(zip(mask.shape[::-1], scores.shape[::-1], strict=False))
    spreads_the_scores = any(whole == 1 and own != 1 for own, whole in pairs)
    return not spreads_the_scores and (mask.shape[-1] != 1 or scores.shape[-1] == 1)


def _swapped(graph: GraphView, b: PatchBuilder, name: str) -> str:
    """Return a tensor with its last two axes swapped. A transpose that made it is merged in."""
    order = _SWAP_LAST_AXES
    earlier = written_by(graph, name, "transpose")
    if earlier and (first := graph.tensors[earlier.inputs[1]].data) is not None:
        name, order = earlier.inputs[0], (first[order] % _RANK).tolist()
    return name if order == sorted(order) else str(b.op("transpose", name, b.constant(order)))


def _mask(b: PatchBuilder, scores: _Scores) -> str | None:
    """Return what is to be added to the scores."""
    if scores.mask is None or scores.fill is None:
        return scores.mask.name if scores.mask else None
    choices = (scores.fill.name, b.constant(np.float32(0)))
    return str(b.op("select", scores.mask.name, *choices[:: 1 if scores.fills_where_true else -1]))
