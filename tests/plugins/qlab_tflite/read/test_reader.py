import numpy as np
import pytest

import qlab
from support import corpus
from support.tflite_files import (
    OneOp,
    fed,
    load_bytes,
    options,
    pack,
    result,
    schema,
    stored,
    unpack,
)


def adding():
    inputs = [fed(np.int8([1, 2]), 0.5, 3), stored(np.int8([4, 5]), 0.25)]
    return OneOp("ADD", inputs, [result("int8", 1.0)], options("Add", fusedActivationFunction=3))


@pytest.mark.parametrize("name", [*corpus.TFLITE_EXAMPLES, *corpus.ALL_MODELS])
def test_the_graph_is_what_the_file_holds(name):
    graph, subgraph = corpus.load(name), unpack(corpus.path(name).read_bytes()).subgraphs[0]
    names = list(graph.tensors)
    assert len(names) == len(subgraph.tensors)
    assert graph.outputs == tuple(names[i] for i in subgraph.outputs)
    for node, operator in zip(graph.nodes, subgraph.operators, strict=True):
        wanted = [] if operator.inputs is None else operator.inputs
        assert node.present_inputs == tuple(names[i] for i in wanted if i != -1)
        assert len(node.name) < 50


def test_attributes_and_parameters():
    graph = adding().graph()
    assert graph.nodes[0] == qlab.Node(
        "add_0", "add", ("t0", "t1"), ("t2",), {"activation": "relu6", "plain_shifts": False}
    )
    assert graph.tensors["t0"].describe() == "int8[2] s=0.5 z=3"
    assert graph.tensors["t1"].data.tolist() == [4, 5]
    assert graph.tensors["t2"].shape == (2,)  # the file leaves it out


@pytest.mark.parametrize("names", [["", "", ""], ["a", "a", "a_1"], [None, b"\xff", "x" * 300]])
def test_odd_tensor_names_become_unique(names):
    model = adding().model()
    for tensor, name in zip(model.subgraphs[0].tensors, names, strict=True):
        tensor.name = name
    graph = load_bytes(pack(model))
    assert len(graph.tensors) == 3
    assert qlab.run(graph, np.int8([3, 5])).outputs[0].tolist() == [1, 2]  # 0 + 1 and 1 + 1.25


@pytest.mark.parametrize("cleared", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_may_hold_the_op_code(cleared):
    model = OneOp("RELU", [fed(np.float32([1]))], [result("float32")]).model()
    setattr(model.operatorCodes[0], cleared, 0)
    assert load_bytes(pack(model)).nodes[0].op == "relu"


def test_a_custom_name_means_nothing_on_a_builtin_op():
    model = adding().model()
    model.operatorCodes[0].customCode = "Magic"
    assert load_bytes(pack(model)).nodes[0].op == "add"


def test_a_float8_tensor_loads_without_values():
    model = OneOp("Magic", [fed(np.int8([1]))], [result("float32")]).model()
    model.subgraphs[0].tensors[0].type = schema.TensorType.FLOAT8_E5M2
    assert load_bytes(pack(model)).tensors["t0"].describe() == "object[1]"


def test_an_unknown_op_is_opaque():
    graph = OneOp("Magic", [fed(np.float32([1]))], [result("int8", 0.5)]).graph()
    assert (graph.nodes[0].op, graph.nodes[0].attrs["output_types"]) == ("Magic", ("int8",))
    with pytest.raises(qlab.Error, match="no kernel for the op 'Magic'.*qlab.register"):
        qlab.run(graph, [1.0])


def test_a_custom_op_cannot_pass_for_one_of_ours():
    graph = OneOp("relu", [fed(np.float32([1]))], [result("float32")]).graph()
    assert graph.nodes[0].op == "tflite:relu"


def test_an_archive_may_follow_the_model():
    assert load_bytes(adding().file() + b"PK\x03\x04labels") == adding().graph()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: m.subgraphs[0].operators[0].inputs.append(9), "tensor 9, but there are 3"),
        (lambda m: setattr(m.subgraphs[0].operators[0], "opcodeIndex", 4), "op code 4"),
        (lambda m: setattr(m.subgraphs[0].tensors[1], "buffer", 7), "buffer 7"),
        (lambda m: setattr(m.subgraphs[0].tensors[1], "shape", [3]), "2 values, too few"),
        (lambda m: setattr(m.subgraphs[0].operators[0], "inputs", [2, 1]), "cycle"),
        (lambda m: setattr(m, "subgraphs", []), "holds no graph"),
        (lambda m: setattr(m.subgraphs[0].tensors[1], "externalBuffer", 1), "external_buffer"),
        (lambda m: setattr(m, "metadata", [schema.MetadataT("COMPRESSION_METADATA")]), "compress"),
        (lambda m: setattr(m, "version", 4), "schema has version 4"),
        (lambda m: m.subgraphs[0].operators[0].inputs.pop(), r"1 input, but the op is add\(a, b\)"),
    ],
)
def test_inconsistent_files(damage, message):
    model = adding().model()
    damage(model)
    with pytest.raises(qlab.Error, match=f"Cannot load .*{message}"):
        load_bytes(pack(model))


@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_a_cut_off_file(share):
    content = qlab.examples.path("digits-int8").read_bytes()
    with pytest.raises(qlab.Error, match="cut off"):
        load_bytes(content[: int(share * len(content))])
