"""Each built-in gradient against finite differences, over generated shapes and attributes."""

import numpy as np
import pytest

import qlab
import qlab_train
from qlab.testing import check_gradient
from support import corpus

ACTIVATIONS = ("none", "relu", "relu6", "relu_n1_to_1")


def floats(draw, *shape):
    return draw.constant(draw.rng.normal(size=shape).astype(np.float32))


def ints(draw, values):
    return draw.constant(np.array(values, np.int32))


def size(draw, least=1):
    return int(draw.rng.integers(least, least + draw.size))


def image(draw, layout, channels, sides):
    batch = draw.pick(1, 1, 2)
    shape = (batch, *sides, channels) if layout == "NHWC" else (batch, channels, *sides)
    return draw.tensor("float32", shape)


def sliding(draw):
    """Give a window, the sides of an image that it fits, and the attributes of its path."""
    window, stride, dilation = (draw.rng.integers(1, top, 2).tolist() for top in (4, 4, 3))
    cells = tuple(int(draw.rng.integers(n)) for n in window * 2)
    attrs = {"stride": stride, "dilation": dilation, "activation": draw.pick(*ACTIVATIONS)}
    attrs |= {"padding": draw.pick("valid", "same", "same_lower", cells)}
    sides = [size(draw, (n - 1) * gap + 1) for n, gap in zip(window, dilation, strict=True)]
    return window, sides, attrs | {"layout": draw.pick("NHWC", "NCHW")}


def convolution(op, draw):
    (h, w), sides, attrs = sliding(draw)
    groups, depth, each = draw.pick(1, 1, 2, 3), draw.pick(1, 2), draw.pick(1, 2)
    groups, depth = {"conv2d": (groups, depth), "depthwise_conv2d": (groups, 1)}.get(op, (1, depth))
    filters, is_last = groups * each, attrs["layout"] == "NHWC"
    shape = (filters, h, w, depth) if is_last else (filters, depth, h, w)
    if op == "depthwise_conv2d" and is_last:
        shape = (1, h, w, filters)
    if op == "transpose_conv2d" and not is_last:
        shape = (depth, filters, h, w)
    if op == "conv2d" and not is_last and h == 1 and isinstance(attrs["padding"], str):
        shape, sides = (filters, depth, w), sides[1:]  # a 1-D layer
    x, weights = image(draw, attrs["layout"], groups * depth, sides), floats(draw, *shape)
    inputs = (None, weights, x) if op == "transpose_conv2d" else (x, weights)
    return draw.op(op, *inputs, draw.pick(None, floats(draw, filters)), **attrs)


def pool(op, draw):
    window, sides, attrs = sliding(draw)
    attrs |= {"counts_padding": draw.pick(False, True)} if op == "average_pool2d" else {}
    x = image(draw, attrs["layout"], size(draw), sides)
    return draw.op(op, x, window=window, ceil=draw.pick(False, True), **attrs)


def dense(op, draw):
    shape, units, transposed = draw.shape(draw.pick(2, 3, 4)), size(draw), draw.pick(False, True)
    weights = floats(draw, *(units, shape[-1])[:: -1 if transposed else 1])
    bias, x = draw.pick(None, floats(draw, units)), draw.tensor("float32", shape)
    attrs = {"keep_dims": draw.pick(False, True), "activation": draw.pick(*ACTIVATIONS)}
    return draw.op(op, x, weights, bias, transposed=transposed, **attrs)


def thinned(draw, shape):
    """Give a shape that broadcasts to `shape`."""
    return [draw.pick(1, n, n) for n in shape[draw.rng.integers(len(shape) + 1) :]]


def operand(draw, shape):
    return draw.tensor("float32", shape) if shape and draw.pick(0, 1) else floats(draw, *shape)


def matmul(op, draw):
    stack, (rows, depth, columns) = draw.shape()[1:], (size(draw) for _ in range(3))
    flip_a, flip_b = draw.pick(1, -1), draw.pick(1, -1)
    a = draw.tensor("float32", [*stack, *(rows, depth)[::flip_a]])
    b = operand(draw, [*thinned(draw, stack), *(depth, columns)[::flip_b]])
    return draw.op(op, a, b, transpose_a=flip_a < 0, transpose_b=flip_b < 0)


def attrs_for(op, draw):
    choices = {
        "activation": ACTIVATIONS,
        "alpha": (0.1, 0.3, 1.5),
        "beta": (0.5, 1, 2),
        "approximate": (False, True),
        "keep_dims": (False, True),
        "epsilon": (1e-5, 0.3),
        "to": ("float32", "float64"),
    }
    attrs = qlab.current_registry().ops[op].attrs
    return {name: draw.pick(*choices[name]) for name in attrs if name in choices}


def unary(op, draw):
    return draw.op(op, draw.tensor("float32", draw.shape()), **attrs_for(op, draw))


def binary(op, draw):
    shape = draw.shape()
    inputs = [draw.tensor("float32", shape), operand(draw, thinned(draw, shape))]
    if op == "pow":
        inputs[0] = draw.op("add", draw.op("abs", inputs[0]), draw.constant(np.float32(0.5)))
    elif op != "prelu":
        inputs = inputs[:: draw.pick(1, -1)]
    return draw.op(op, *inputs, **attrs_for(op, draw))


def clip(op, draw):
    low, high = (draw.pick(None, floats(draw), floats(draw)) for _ in range(2))
    return draw.op(op, draw.tensor("float32", draw.shape()), low, high)


def any_axis(draw, shape):
    return int(draw.rng.integers(-len(shape), len(shape)))


def reduction(op, draw):
    shape = draw.shape()
    axes = ints(draw, [any_axis(draw, shape) for _ in range(draw.pick(1, 2))])
    return draw.op(op, draw.tensor("float32", shape), axes, **attrs_for(op, draw))


def norm(op, draw):
    shape = (*draw.shape(), size(draw, 2))
    axis = any_axis(draw, shape)
    if op == "batch_norm":
        variance = draw.constant(draw.rng.uniform(0.5, 2, shape[axis]).astype(np.float32))
        others = [*(floats(draw, shape[axis]) for _ in range(3)), variance]
    else:
        others = [floats(draw, *thinned(draw, shape[axis:]))]
        others += [draw.pick(None, floats(draw, *shape[axis:]))] if op == "layer_norm" else []
    return draw.op(op, draw.tensor("float32", shape), *others, axis=axis, **attrs_for(op, draw))


def heads_of(draw, joined, batch, heads, tokens, depth):
    shape = (batch, tokens, heads * depth) if joined else (batch, heads, tokens, depth)
    return draw.tensor("float32", shape)


def attention(op, draw):
    joined, batch, groups = draw.pick(False, True), draw.pick(1, 1, 2), draw.pick(1, 2)
    heads, queries, keys, depth = groups * draw.pick(1, 2), size(draw), size(draw), size(draw)
    q = heads_of(draw, joined, batch, heads, queries, depth)
    k, v = (heads_of(draw, joined, batch, groups, keys, n) for n in (depth, size(draw)))
    hides = draw.constant(draw.rng.random((queries, keys)) < 0.7)
    mask = draw.pick(
        None, hides, floats(draw, batch, 1, queries, draw.pick(keys, max(keys - 1, 1)))
    )
    counts = draw.pick(None, None, ints(draw, [max(keys - 1, 1)] * batch))
    attrs = {"causal": draw.pick(False, True), "window": draw.pick((-1, -1), (1, 1))}
    attrs |= {"scale": draw.pick(None, 0.2), "softcap": draw.pick(0, 2)}
    return draw.op(op, q, k, v, mask, None, None, counts, heads=heads, kv_heads=groups, **attrs)


def rotary(op, draw):
    batch, heads, tokens, angles = draw.pick(1, 2), draw.pick(1, 2), size(draw), size(draw)
    x = heads_of(draw, draw.pick(False, True), batch, heads, tokens, 2 * angles + draw.pick(0, 2))
    positions = draw.pick(
        None, ints(draw, draw.rng.integers(5, size=(draw.pick(1, batch), tokens)))
    )
    shape = (5, angles) if positions else (draw.pick(1, batch), tokens, angles)
    attrs = {"heads": heads, "interleaved": draw.pick(False, True), "rotary_depth": 2 * angles}
    return draw.op(op, x, floats(draw, *shape), floats(draw, *shape), positions, **attrs)


def move(op, draw):
    n, h, w, c = shape = (draw.pick(1, 1, 4), 2 * size(draw), 2 * size(draw), 4)
    x, other = draw.tensor("float32", shape), operand(draw, shape)
    axis, pads = any_axis(draw, shape), ints(draw, [[0, 0], [1, 0], [1, 1], [0, draw.pick(0, 2)]])
    block, nothing = ints(draw, [2, 2]), ints(draw, [[0, 0], [0, 0]])
    condition = draw.constant(draw.rng.random(shape) < 0.5)
    picks = draw.rng.integers(shape[axis], size=(2, 3))
    inputs, attrs = {
        "batch_to_space": ((draw.tensor("float32", (4, h, w, c)), block, nothing), {}),
        "broadcast_to": ((x, ints(draw, [2, 4, h, w, c])), {}),
        "concat": ((x, other, x), {"axis": axis}),
        "expand_dims": ((x, ints(draw, [axis])), {}),
        "fill": ((ints(draw, shape), floats(draw)), {}),
        "gather": ((x, ints(draw, picks)), {"axis": axis}),
        "gather_elements": ((x, ints(draw, np.zeros(shape))), {"axis": axis}),
        "gather_nd": ((x, ints(draw, [[0, 1], [n - 1, 0], [0, 1]])), {}),
        "mirror_pad": ((x, pads), {"mode": draw.pick("reflect", "symmetric")}),
        "pack": ((x, other), {"axis": axis}),
        "pad": ((x, pads), {}),
        "padv2": ((x, pads, floats(draw)), {}),
        "reshape": ((x, ints(draw, [n, -1, 2])), {}),
        "resize_nearest": ((x, ints(draw, [size(draw), size(draw, 3)])), {}),
        "reverse": ((x, ints(draw, [axis])), {}),
        "select": ((condition, x, operand(draw, thinned(draw, shape))), {}),
        "select_v1": ((condition, x, other), {}),
        "slice": ((x, ints(draw, [0, 1, 0, 1]), ints(draw, [-1, -1, 1, 2])), {}),
        "space_to_batch": ((x, block, nothing), {}),
        "split": ((ints(draw, draw.pick(1, 2, 3)), x), {}),
        "split_v": ((x, ints(draw, [1, -1]), ints(draw, draw.pick(1, 2, 3))), {}),
        "strided_slice": ((x, *(ints(draw, each) for each in ([0, 1], [n, h], [1, 2]))), {}),
        "tile": ((x, ints(draw, draw.rng.integers(1, 3, 4))), {}),
        "transpose": ((x, ints(draw, draw.pick([0, 3, 1, 2], draw.rng.permutation(4)))), {}),
        "unpack": ((x,), {"axis": 3, "parts": c}),
    }.get(op, ((x,), {}))
    return draw.op(op, *inputs, **attrs)


BUILDERS = {
    **dict.fromkeys(("conv2d", "depthwise_conv2d", "transpose_conv2d"), convolution),
    **dict.fromkeys(("average_pool2d", "max_pool2d"), pool),
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "prelu", "squared_difference"), binary),
    **dict.fromkeys(("maximum", "minimum"), binary),
    **dict.fromkeys(("mean", "reduce_sum", "reduce_l2", "reduce_max", "reduce_min"), reduction),
    **dict.fromkeys(("layer_norm", "rms_norm", "batch_norm"), norm),
    **dict.fromkeys((each.op for each in qlab_train.movement.GRADIENTS), move),
    "attention": attention,
    "clip": clip,
    "fully_connected": dense,
    "matmul": matmul,
    "rotary_embedding": rotary,
}
OPS = [each.op for each in qlab_train.qlab_gradients()]


def check(op, trials):
    def build(draw):
        return draw.build(BUILDERS.get(op, unary)(op, draw))

    check_gradient(build, trials=trials)


@pytest.mark.parametrize("op", OPS)
def test_a_gradient_agrees_with_finite_differences(op):
    check(op, 10 if BUILDERS.get(op) in (convolution, pool, attention) else 3)


@pytest.mark.large
def test_every_gradient_in_many_more_cases():
    for op in OPS:
        check(op, 30)


@pytest.mark.parametrize(
    "name", ["mlperf_resnet8_f32", "mlperf_vww_f32", "mlperf_vww_f32.onnx", "mnist_f32.onnx"]
)
def test_each_op_of_the_float_classifiers_has_one(name):
    assert {node.op for node in corpus.load(name).nodes} <= set(OPS)
