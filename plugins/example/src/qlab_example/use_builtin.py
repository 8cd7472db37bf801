"""Replace the custom op by the format's own transposed convolution."""

import qlab
from qlab_example.transpose_conv import OP


@qlab.pass_example(
    stride=qlab.Slider(2, 1, 4, help="how far apart the pixels are painted"),
    height=qlab.Menu(("known", "open"), "whether the model fixes the image's height"),
    declines={"height": "open"},
)
def upsampling(stride: int, height: str) -> qlab.Graph:
    """Move the stride, and the output's shape follows. The builtin op needs it as a constant."""
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 2 if height == "known" else None, 2, 1))
    weights = b.constant([[[[1.0], [0.5]], [[0.5], [0.25]]]], name="w")
    return b.build(b.op(OP.name, x, weights, b.constant([1.0], name="b"), stride=stride, name="y"))


@qlab.rule(
    "use-builtin-transpose-conv", guarantee="equal-over-reals", ops=[OP.name], example=upsampling
)
def use_builtin(graph: qlab.GraphView, node: qlab.Node) -> qlab.Decision:
    """Write MediaPipe's op as TRANSPOSE_CONV, which has an integer kernel too."""
    action, shape = "make it a builtin op", graph.tensors[node.outputs[0]].shape
    # The builtin op is told its output's shape.
    is_known = shape is not None and None not in shape
    checks = (qlab.Check("its output's shape", "known" if is_known else "unknown", "==", "known"),)
    if shape is None or not is_known:
        return qlab.Decision(node, action, checks)
    (x, weights, bias), b = node.inputs, qlab.PatchBuilder(graph)
    sizes = b.constant([size or 0 for size in shape])
    builtin = b.op("transpose_conv2d", sizes, weights, x, bias, **node.attrs)
    return qlab.Decision(node, action, checks, b.replace(node, builtin))
