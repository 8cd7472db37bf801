"""The backward pass: the chain rule, node by node, from the loss to the weights.

The forward pass is an ordinary run of the quantized model, so its values are the very ones that the
runtime computes. Going back, each node counts as three things in a row:

    its op on real values   ->   its fused activation   ->   rounding to its output's codes

All arrays are stacks, as in the runner: axis 0 counts the samples.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from qlab.graph import Tensor
from qlab.quant import representable_range, straight_through
from qlab.support.frozen import Array
from qlab.training.float_nodes import FloatNode


def backward(
    nodes: Sequence[FloatNode],
    tensors: Mapping[str, Tensor],
    values: Mapping[str, Array],
    of_outputs: Mapping[str, Array],
) -> tuple[dict[str, Array], dict[str, float]]:
    """Take the gradients of some outputs back through `nodes`, given each tensor's real `values`.

    Return the gradient of each tensor that no node writes, and that of each activation's log scale.
    """
    gradients, of_scales = dict(of_outputs), {}
    for node in reversed(nodes):
        inputs = [values.get(name) for name in node.inputs]
        outputs = node.forward(inputs)  # once more, since the run has kept only rounded values
        low, high = node.activation_bounds
        dys = []
        for name, y in zip(node.outputs, outputs, strict=True):
            dy = gradients.pop(name) if name in gradients else np.zeros(y.shape, np.float32)
            if tensors[name].is_quantized:
                activated = np.clip(y, low, high)
                dy, shares = straight_through(dy, activated, values[name], *_clamp(tensors[name]))
                of_scales[name] = float(shares.sum())
            dys.append(dy * ((low < y) & (y < high)))
        for name, dx in node.backward(dys, inputs, outputs):
            # A tensor that several nodes read acts on the loss through each of them.
            gradients[name] = gradients[name] + dx if name in gradients else dx
    return gradients, of_scales


def _clamp(tensor: Tensor) -> tuple[float, float]:
    """Return the real values between which rounding alone decides: half a step past each end."""
    assert tensor.quant is not None
    low, high = representable_range(tensor.quant, tensor.type_name)
    half_a_step = float(np.max(tensor.quant.scale)) / 2
    return low - half_a_step, high + half_a_step
