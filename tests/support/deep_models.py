"""Four kinds of deep model with random weights, and six kinds of fault to plant in them."""

import warnings
from dataclasses import replace

import numpy as np

import qlab
from qlab.quant import representable_range


class _Net(qlab.Builder):
    def __init__(self, seed):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def random(self, *shape, size):
        return self.constant(self.rng.normal(0, size, shape), dtype="float32")

    def dense(self, x, before, after, gain=1.0, **attrs):
        weights = self.random(after, before, size=gain / before**0.5)
        return self.op("fully_connected", x, weights, self.random(after, size=0.1), **attrs)

    def conv(self, x, before, after, gain=1.0, **attrs):
        weights = self.random(after, 1, 1, before, size=gain / before**0.5)
        return self.op("conv2d", x, weights, self.random(after, size=0.1), **attrs)


def classifier(b, layers):
    """Residual dense blocks, and a softmax that is sure of itself."""
    x = b.input("x", "float32", (1, 16))
    for _ in range(layers // 3):
        x = b.op("add", x, b.dense(b.dense(x, 16, 24, activation="relu"), 24, 16, 0.3))
    return b.op("softmax", b.dense(x, 16, 10, 1.5)), (16,)


def mobile(b, layers):
    """Inverted residual blocks, a pool and logits."""
    x = b.input("x", "float32", (1, 4, 4, 8))
    for _ in range(layers // 4):
        y = b.conv(x, 8, 12, 1.4, activation="relu6")
        weights, bias = b.random(1, 3, 3, 12, size=0.45), b.random(12, size=0.1)
        y = b.op("depthwise_conv2d", y, weights, bias, padding="same", activation="relu6")
        x = b.op("add", x, b.conv(y, 12, 8, 0.3))
    return b.conv(b.op("average_pool2d", x, window=4), 8, 10), (4, 4, 8)


def gated(b, layers):
    """Gates that saturate, with a second output halfway."""
    stream = [b.input("x", "float32", (1, 12))]
    for _ in range(layers // 6):
        x = stream[-1]
        value, gate = (b.op(op, b.dense(x, 12, 12, 1.5)) for op in ("tanh", "logistic"))
        stream.append(b.op("add", x, b.op("mul", value, gate)))
    return [stream[len(stream) // 2], stream[-1]], (12,)


def attention(b, layers):
    """Attention among six tokens, with the vectors normalized in between."""
    x = b.input("x", "float32", (1, 6, 8))
    for _ in range(layers // 8):
        q, k, v = (b.dense(x, 8, 8, gain, keep_dims=True) for gain in (3, 3, 0.4))
        shares = b.op("softmax", b.op("matmul", q, k, transpose_b=True))
        x = b.op("l2_normalize", b.op("add", x, b.op("matmul", shares, v)))
    return x, (6, 8)


MODELS = {each.__name__: each for each in (classifier, mobile, gated, attention)}


def deep_model(kind, layers, seed=0, samples=8):
    """Give a float model of about so many layers, its int8 form, and some samples."""
    b = _Net(seed)
    outputs, shape = MODELS[kind](b, layers)
    twin, x = b.build(outputs), b.rng.normal(size=(samples, *shape)).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):  # so deep a model loses much in 8 bits
        return twin, qlab.quantize(twin, x, bias_correction=False, float_parts=False), x


def _with(graph, name, **fields):
    return replace(graph, tensors={**graph.tensors, name: replace(graph.tensors[name], **fields)})


def _with_range(graph, node, change):
    span = change(np.array(representable_range(graph.tensors[node.outputs[0]].quant, "int8")))
    return qlab.transform(graph, "change-range", overrides={node: {"output_range": span}}).graph


def narrow_range(graph, node, strength):
    return _with_range(graph, node, lambda span: span / (1 + 9 * strength))


def wide_range(graph, node, strength):
    return _with_range(graph, node, lambda span: span * (1 + 100 * strength))


def coarse_weights(graph, node, strength):
    step, codes = 127 * strength, graph.tensors[node.inputs[1]].data
    return _with(graph, node.inputs[1], data=np.int8(np.trunc(codes / step) * step))


def wrong_zero_point(graph, node, strength):
    params = graph.tensors[node.outputs[0]].quant
    moved = round(params.zero_point + (127 - params.zero_point) * strength**0.5)
    return _with(graph, node.outputs[0], quant=qlab.QuantParams(params.scale, moved))


def wrong_bias(graph, node, strength):
    codes = graph.tensors[node.inputs[2]].data
    return _with(graph, node.inputs[2], data=np.int32(codes * (1 + 20 * strength)))


def flipped_weights(graph, node, strength):
    codes = graph.tensors[node.inputs[1]].data
    is_flipped = np.random.default_rng(0).random(codes.shape) < strength / 3
    return _with(graph, node.inputs[1], data=np.where(is_flipped, -codes, codes))


FAULTS = (narrow_range, wide_range, coarse_weights, wrong_zero_point, wrong_bias, flipped_weights)


def planted(graph, fault, rng):
    """Damage a random layer that has weights, from mildly to gravely. Give its name too."""
    nodes = [node for node in graph.nodes if len(node.present_inputs) == 3]
    node = nodes[rng.integers(len(nodes))]
    return fault(graph, node, strength=10 ** rng.uniform(-1.3, 0)), node.name
