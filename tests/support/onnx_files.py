"""Writing small .onnx files with the onnx package's own helpers."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import assert_same

onnx = pytest.importorskip("onnx")


def one_node(kind, fed, stored, output_types, *, version=19, domain=None, **attrs):
    """Give a model whose first inputs are `fed`, and whose others are `stored` constants."""
    helper, arrays = onnx.helper, [*fed, *stored]
    names = ["" if array is None else f"in{i}" for i, array in enumerate(arrays)]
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
        if n
    ]
    node = helper.make_node(kind, names, [each.name for each in outputs], domain=domain, **attrs)
    opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "one", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def from_text(text, stored=None, opset=20):
    """Give a model from ONNX's text form of its graph, with more `stored` constants."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> model {text}')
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


def rewritten(graph):
    """Give a graph that has forgotten its file, so that each node is written anew."""
    return replace(graph, origin={})


def graph_of_one_node(op, inputs, **attrs):
    """Give a graph that is fed `inputs`, which are arrays by name. None is an absent input."""
    definition = qlab.current_registry().ops[op]
    fed = {n: qlab.Tensor(n, a.dtype, a.shape) for n, a in inputs.items() if a is not None}
    outputs = tuple(
        f"y{i}" for i in range(definition.output_count(definition.complete_attrs(attrs)))
    )
    node = qlab.Node("one", op, tuple(n if n in fed else "" for n in inputs), outputs, attrs)
    tensors = fed | {name: qlab.Tensor(name) for name in outputs}
    return qlab.infer(qlab.Graph((node,), tensors, tuple(fed), outputs, arithmetic="onnxruntime"))


def check_written(graph, inputs, what=""):
    """Hold a graph, and the one that is loaded from its file, to ONNX Runtime's run of the file."""
    feed, file = {name: inputs[name] for name in graph.inputs}, saved(graph)
    (expected,) = oracle.outputs(file, [list(feed.values())], "onnx")
    for each in (graph, load_model(file)):
        for found, wanted in zip(qlab.run(each, feed).outputs, expected, strict=True):
            assert_same(found, wanted, what)


def check_against_runtime(model, fed, what=""):
    """Hold qlab's run of a model, and the runtime's of its nodes written anew, to the runtime's."""
    (expected,) = oracle.outputs(model.SerializeToString(), [fed], "onnx")
    graph = load_model(model)
    ours = qlab.run(graph, dict(zip(graph.inputs, fed, strict=True))).outputs
    (resaved,) = oracle.outputs(saved(rewritten(graph)), [fed], "onnx")
    for found, wanted in zip((*ours, *resaved), (*expected, *expected), strict=True):
        assert_same(found, wanted, what)


def with_a_node_of_opset_21(graph):
    """Add a node that quantizes to int16, from an input "more" to an output "codes"."""
    more = qlab.Tensor("more", "float32", (1,))
    codes = qlab.Tensor("codes", "int16", (1,), qlab.QuantParams(1))
    node = qlab.Node("new", "quantize", ("more",), ("codes",), {"to": "int16"})
    tensors = {**graph.tensors, "more": more, "codes": codes}
    edges = {"inputs": (*graph.inputs, "more"), "outputs": (*graph.outputs, "codes")}
    return replace(graph, nodes=(*graph.nodes, node), tensors=tensors, **edges)


def passes_the_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
