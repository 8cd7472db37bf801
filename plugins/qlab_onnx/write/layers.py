"""Writing the layers that have weights or windows."""

from typing import Any

from qlab import Error, Node
from qlab_onnx.names import AUTO_PADDINGS
from qlab_onnx.write.emitter import Emitter

_AUTO_PADDINGS = {padding: word for word, padding in AUTO_PADDINGS.items()}


def window_attrs(e: Emitter, node: Node) -> dict[str, Any]:
    """Give the attributes of a convolution or a pool."""
    attrs = _sliding_attrs(e, node, node.inputs[0], window="kernel_shape")
    if "window" in node.attrs:
        return attrs | {"ceil_mode": int(node.attrs["ceil"] and "auto_pad" not in attrs)}
    x, weights = (e.graph.tensors[name].shape for name in node.inputs[:2])
    if not (x and weights and len(x) == len(weights) > 2 and x[1] and weights[1]):
        raise Error("The number of its channels is not known.")
    return attrs | {"group": x[1] // weights[1]}


def _sliding_attrs(e: Emitter, node: Node, image: str, **more: str) -> dict[str, Any]:
    """Give the attributes that have a value for each side. `more` has ONNX's names for others."""
    require_channels_first(node)
    padding, names = node.attrs["padding"], {"stride": "strides", **more}
    if node.attrs["dilation"] != (1, 1):  # ONNX Runtime fails to fuse a pool that states it at all
        names["dilation"] = "dilations"
    if not isinstance(padding, str):
        names["padding"] = "pads"
    is_row = len(e.graph.tensors[image].shape or ()) == 3
    sides = slice(1, None, 2) if is_row else slice(None)  # a row has no height, top or bottom
    attrs = {
        theirs: node.attrs[ours][sides] for ours, theirs in names.items() if ours in node.attrs
    }
    # No padding is the default. To state it as VALID would turn ceil_mode off.
    is_named = isinstance(padding, str) and padding != "valid"
    return attrs | ({"auto_pad": _AUTO_PADDINGS[padding]} if is_named else {})


def write_transposed_conv(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add a ConvTranspose."""
    shape, weights, x, bias = inputs
    attrs = _sliding_attrs(e, node, node.inputs[2], output_padding="output_padding")
    if shape:
        raise Error("ConvTranspose takes no shape as an input.")
    e.add("ConvTranspose", [x, weights, bias], outputs, **attrs)


def require_channels_first(node: Node) -> None:
    """Raise unless a node has the one layout that ONNX has."""
    if node.attrs["layout"] != "NCHW":
        raise Error("ONNX needs images as NCHW, and qlab does not change a model's layout.")


def oriented(e: Emitter, node: Node, inputs: list[str]) -> list[str]:
    """Give the inputs of a matrix product, transposed as its attributes say."""
    turned = list(inputs)
    for position, attr in enumerate(("transpose_a", "transpose_b")):
        if node.attrs[attr]:
            axes = list(range(len(e.graph.tensors[node.inputs[position]].shape or ())))
            turned[position] = e.add(
                "Transpose", [inputs[position]], perm=[*axes[:-2], *axes[:-3:-1]]
            )
    return turned


def write_dense(e: Emitter, node: Node, inputs: list[str], outputs: list[str]) -> None:
    """Add a Gemm. It takes and gives a matrix, so other shapes need a Reshape on that side."""
    x, weights = (e.graph.tensors[name].shape for name in node.inputs[:2])
    if not weights or len(weights) != 2 or None in weights:
        raise Error("Gemm gives only a matrix, from weights of a known shape.")
    units, depth = weights[:: -1 if node.attrs["transposed"] else 1]
    is_matrix = x is not None and x[1:] == (depth,)
    rows = inputs[0] if is_matrix else e.add("Reshape", [inputs[0], e.constant([-1, depth])])
    is_final = len(x or ()) == 2 or not node.attrs["keep_dims"]
    transposes = int(not node.attrs["transposed"])
    sums = e.add("Gemm", [rows, *inputs[1:]], outputs if is_final else None, transB=transposes)
    if not is_final:
        leading = e.add("Slice", [e.add("Shape", [node.inputs[0]]), *map(e.constant, ([0], [-1]))])
        e.add("Reshape", [sums, e.add("Concat", [leading, e.constant([units])], axis=0)], outputs)
