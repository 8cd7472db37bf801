"""The real ranges of tensors: those that a user gives, and those that an op dictates."""

import numpy as np

from qlab import Check, Error, GraphView, Tensor, inputs_by_role
from qlab.quant import ACTIVATION_BOUNDS
from qlab_passes.shared.checks import either

Span = tuple[float, float]


def checked_span(span: Span) -> Span:
    """Return a user's range as two floats. Raise unless it is finite and low < high."""
    try:
        low, high = map(float, span)
    except (TypeError, ValueError):
        raise Error(f"A range is a pair (low, high), not {span!r}.") from None
    if not 0 < high - low < float(np.finfo(np.float32).max):
        raise Error(f"The range [{low}, {high}] must be finite, and run from low to high.")
    return low, high


def range_text(span: Span) -> str:
    """Return a range as decisions print it."""
    return f"[{span[0]:.6g}, {span[1]:.6g}]"


def clamped(span: Span, activation: str) -> Span:
    """Return a range cut to an activation's bounds: [-2, 9] and relu6 give [0, 6]."""
    low, high = np.clip(span, *ACTIVATION_BOUNDS[activation]).tolist()
    return low, high


def fixed_range(graph: GraphView, tensor: Tensor) -> Span | None:
    """Return the range that an op dictates for a tensor, or None if the range is free.

    A softmax, logistic or tanh always has the same output range. So does a reshape or a pool of
    such an output, since those cannot rescale.
    """
    while (writer := graph.producer(tensor.name)) and (definition := graph.ops.get(writer.op)):
        data = inputs_by_role(writer, graph.tensors).data
        if len(data) != 1 or not definition.ties_quantization:
            return definition.fixed_range
        (tensor,) = data
    return None


def range_is_free(graph: GraphView, *tensors: Tensor) -> Check:
    """Check that no op dictates the range of these tensors."""
    is_free = not any(fixed_range(graph, tensor) for tensor in tensors)
    return either("the op's range", is_free, "free", "fixed")
