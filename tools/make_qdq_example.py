"""Make the bundled QDQ model with ONNX Runtime's own quantizer.

The float model is digits-float, laid out as ONNX has it. The file in
the repository comes from ONNX Runtime 1.32.0:

    python tools/make_qdq_example.py qlab/examples/digits-qdq.onnx
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import qlab

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from onnxruntime import quantization


def float_model() -> onnx.ModelProto:
    """Rebuild digits-float with channels first. It still takes images with channels last."""
    graph = qlab.examples.load("digits-float")
    nodes = [helper.make_node("Transpose", ["image"], ["pixels"], perm=[0, 3, 1, 2])]
    constants = {"zero": np.float32(0), "six": np.float32(6)}
    names = {graph.inputs[0]: "pixels"}

    def add(kind: str, inputs: list[str], **attrs) -> list[str]:
        nodes.append(helper.make_node(kind, inputs, [f"{kind.lower()}{len(nodes)}"], **attrs))
        return list(nodes[-1].output)

    for node in graph.nodes:
        x = [names[name] for name in node.inputs if name in names]
        if "conv" in node.op or node.op == "fully_connected":
            weights, bias = (graph.tensors[name].data for name in node.inputs[1:])
            order = {"conv2d": (0, 3, 1, 2), "depthwise_conv2d": (3, 0, 1, 2)}.get(node.op, (0, 1))
            constants |= {f"w_{node.name}": weights.transpose(order), f"b_{node.name}": bias}
            x += [f"w_{node.name}", f"b_{node.name}"]
        if "conv" in node.op:
            groups = len(bias) if "depthwise" in node.op else 1
            y = add("Conv", x, pads=[weights.shape[1] // 2] * 4, group=groups)
        elif "pool" in node.op:
            y = add(
                "MaxPool" if "max" in node.op else "AveragePool",
                x,
                kernel_shape=[2, 2],
                strides=[2, 2],
            )
        elif node.op == "reshape":
            y = add("Flatten", add("Transpose", x, perm=[0, 2, 3, 1]))
        else:
            kind = {
                "add": "Add",
                "concat": "Concat",
                "fully_connected": "Gemm",
                "softmax": "Softmax",
            }[node.op]
            y = add(kind, x, **{"Concat": {"axis": 1}, "Gemm": {"transB": 1}}.get(kind, {}))
        if (activation := node.attrs.get("activation", "none")) != "none":
            y = add("Relu", y) if activation == "relu" else add("Clip", [*y, "zero", "six"])
        names[node.outputs[0]] = y[0]

    image, shares = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("image", (1, 8, 8, 1)), (y[0], (1, 10)))
    )
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    body = helper.make_graph(nodes, "digits", [image], [shares], stored)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class Images(quantization.CalibrationDataReader):
    """Hands out the first hundred samples."""

    def __init__(self) -> None:
        self._feeds = ({"image": x[np.newaxis]} for x in qlab.examples.samples().x[:100])

    def get_next(self) -> dict | None:
        """Give the next input, or None at the end."""
        return next(self._feeds, None)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(float_model(), source := Path(folder) / "float.onnx")
        quantization.quantize_static(source, sys.argv[1], Images(), per_channel=True)
