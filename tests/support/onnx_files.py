"""Writing small .onnx files with the onnx package's own helpers."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import qlab

onnx = pytest.importorskip("onnx")


def one_node(kind, fed, stored, output_types, *, version=19, domain=None, **attrs):
    """Give a model whose first inputs are `fed`, and whose others are `stored` constants."""
    helper, arrays = onnx.helper, [*fed, *stored]
    names = [f"in{i}" for i in range(len(arrays))]
    number = helper.np_dtype_to_tensor_dtype
    inputs = [
        helper.make_tensor_value_info(n, number(a.dtype), a.shape)
        for n, a in zip(names, fed, strict=False)
    ]
    outputs = [
        helper.make_tensor_value_info(f"out{i}", number(np.dtype(t)), None)
        for i, t in enumerate(output_types)
    ]
    constants = [
        onnx.numpy_helper.from_array(np.asarray(a), n)
        for n, a in zip(names[len(fed) :], stored, strict=True)
    ]
    node = helper.make_node(kind, names, [each.name for each in outputs], domain=domain, **attrs)
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "one", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def from_text(text, stored=None):
    """Give a model from ONNX's text form of its graph, with more `stored` constants."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> model {text}')
    arrays = (onnx.numpy_helper.from_array(a, name) for name, a in (stored or {}).items())
    model.graph.initializer.extend(arrays)
    return model


def load_model(model):
    model = onnx.load_model_from_string(model) if isinstance(model, bytes) else model
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "model.onnx")
        return qlab.load(Path(folder) / "model.onnx")


def saved(graph):
    """Give the bytes of the saved file, once ONNX's checker has passed them."""
    with tempfile.TemporaryDirectory() as folder:
        qlab.save(graph, path := Path(folder) / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        return path.read_bytes()
