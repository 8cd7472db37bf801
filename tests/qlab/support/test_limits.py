"""Each refusal comes before the work: the process that meets it has little memory and time."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import qlab
from qlab_tflite.tables import Table, pack_model, unpack_model
from support.onnx_files import one_node, onnx
from support.tflite_files import OneOp, Spec, fed, options, pack, result, schema, stored

pytestmark = pytest.mark.large

HUGE = 2**31 - 1
IMAGE = np.zeros((1, 8, 8, 1), np.float32)
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
import numpy as np, qlab
try:
    graph = qlab.load(sys.argv[1])
    runner = qlab.prepare(graph, backend="numpy")
    runner({t.name: np.zeros(t.shape, t.dtype) for t in map(graph.tensors.get, graph.inputs)})
except qlab.Error as refusal:
    print(refusal)
"""


def on_image(code, settings=(), table=None):
    return OneOp(code, [fed(IMAGE), *settings], [result("float32")], table).file()


def many_operators(count):
    """All are one table, so each takes just four bytes of the file."""
    builder, model = schema.flatbuffers.Builder(), OneOp("RELU", [fed(IMAGE)], [result("float32")])
    model = model.model()
    (subgraph,) = model.subgraphs
    offset = subgraph.operators[0].Pack(builder)
    subgraph.operators[0].Pack = lambda _: offset
    subgraph.operators *= count
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def shared_subgraphs(count):
    """The file holds one tensor, but seems to hold count * count."""
    builder = schema.flatbuffers.Builder()
    model = OneOp("RELU", [fed(IMAGE)], [result("float32")]).model()
    for owner, field in ((model.subgraphs[0], "tensors"), (model, "subgraphs")):
        table = getattr(owner, field)[0]
        table.Pack = lambda _, offset=table.Pack(builder): offset  # noqa: B008
        setattr(owner, field, [table] * count)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def with_constant(**fields):
    model = unpack_model(on_image("ADD", [stored(np.float32([1]))]))
    model["Subgraphs"][0]["Tensors"][1].fields.update(fields)
    return pack_model(model)


def sparse_constant(size):
    lists = {"ArraySegments": [0, 1], "ArrayIndices": [0]}
    level = {name: Table("Int32Vector", {"Values": np.int32(x)}) for name, x in lists.items()}
    level |= {"Format": 1, "ArraySegmentsType": 1, "ArrayIndicesType": 1}
    layout = {"TraversalOrder": np.int32([0]), "DimMetadata": (Table("DimensionMetadata", level),)}
    return with_constant(Shape=np.int32([size]), Sparsity=Table("SparsityParameters", layout))


def state(size):
    variable = Spec("float32", shape=(size,), variable=True)
    return OneOp("SHAPE", [variable], [result("int32")]).file()


def pool(window):
    sizes = {"filterHeight": window, "filterWidth": window, "strideH": 1, "strideW": 1}
    return on_image("MAX_POOL_2D", table=options("Pool2D", **sizes))


def dilated(dilation):
    table = options("Conv2D", strideH=1, strideW=1, dilationHFactor=dilation)
    return on_image("CONV_2D", [stored(np.ones((1, 3, 3, 1), np.float32))], table)


def transposed(stride):
    inputs = [stored([1, 8, 8, 1]), stored(np.ones((1, 1, 1, 1), np.float32)), fed(IMAGE)]
    table = options("TransposeConv", strideH=stride, strideW=1)
    return OneOp("TRANSPOSE_CONV", inputs, [result("float32")], table).file()


def resized(height):
    inputs = [fed(IMAGE.astype(np.int8), 1.0), stored([height, 1])]
    return OneOp("RESIZE_NEAREST_NEIGHBOR", inputs, [result("int8", 1.0)]).file()


def broadcast(size):
    inputs = [fed(np.zeros(shape, np.float32)) for shape in ((size, 1), (1, size))]
    return OneOp("ADD", inputs, [result("float32")]).file()


def ranked(rank):
    model = OneOp("RELU", [fed(IMAGE)], [result("float32")]).model()
    model.subgraphs[0].tensors[0].shape = [1] * rank
    return pack(model)


def onnx_chain(count):
    model = one_node("Relu", [IMAGE], [], ["float32"])
    for index in range(1, count):
        model.graph.node.add(op_type="Relu", input=[f"out{index - 1}"], output=[f"out{index}"])
    return model.SerializeToString()


def onnx_ranked(rank):
    model = one_node("Relu", [np.float32(0)], [], ["float32"])
    for _ in range(rank):
        model.graph.input[0].type.tensor_type.shape.dim.add(dim_value=1)
    return model.SerializeToString()


def onnx_sparse(size):
    model = one_node("Add", [IMAGE], [np.float32([1])], ["float32"])
    parts = model.graph.initializer.pop(), onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [size]))
    return model.SerializeToString()


def onnx_padded(cells):
    attrs = {"kernel_shape": [1, 1], "pads": [cells, 0, 0, 0], "strides": [cells, 1]}
    return one_node("AveragePool", [IMAGE], [], ["float32"], **attrs).SerializeToString()


# A maker of files, a size that is far too large and one that is fine, the limit, and what it stops.
CASES = {
    "nodes": (many_operators, 200_001, None, "nodes", "number of nodes"),
    "rank": (ranked, 100_000, 5, "rank", "number of its axes"),
    "sparse": (sparse_constant, HUGE, 8, "tensor_bytes", "unpacked constant"),
    "packed": (
        lambda size: with_constant(Type=17, Shape=np.int32([size])),
        *(HUGE, None, "tensor_bytes", "unpacked constant"),
    ),
    "state": (state, HUGE, 100, "tensor_bytes", "the state"),
    "broadcast": (broadcast, 50_000, 9, "tensor_bytes", "its output"),
    "pad": (
        lambda size: on_image("PAD", [stored([[size, 0]] * 2 + [[0, 0]] * 2)]),
        *(10**6, 1, "tensor_bytes", "its output"),
    ),
    "mirror-pad": (
        lambda size: on_image("MIRROR_PAD", [stored([[0, 0], [size, 0], [0, 0], [0, 0]])]),
        *(HUGE, 1, "tensor_bytes", "its output"),
    ),
    "tile": (
        lambda size: on_image("TILE", [stored([size, size, 1, 1])]),
        *(10**6, 2, "tensor_bytes", "its output"),
    ),
    "window": (pool, 5000, 40, "tensor_bytes", "all its windows"),
    "dilation": (dilated, HUGE, 2, "tensor_bytes", "padded input"),
    "stride": (transposed, HUGE, 2, "tensor_bytes", "canvas"),
    "table": (resized, 500_000_000, 16, "tensor_bytes", "tables"),
    "onnx-nodes": (onnx_chain, 200_001, 3, "nodes", "number of nodes"),
    "onnx-rank": (onnx_ranked, 100_000, 5, "rank", "number of axes"),
    "onnx-sparse": (onnx_sparse, 2**40, 8, "tensor_bytes", "sparse constant"),
    "onnx-padding": (onnx_padded, 2**40, 2, "tensor_bytes", "padded input"),
}


def refusal_under_caps(path):
    if sys.platform != "linux":
        pytest.skip("the caps are Linux's")
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "1", "QLAB_LIMITS": ""}
    command = [sys.executable, "-c", CAPPED, path]
    return subprocess.run(command, env=settings, capture_output=True, text=True, check=True).stdout


def load_and_run(path):
    graph = qlab.load(path)
    tensors = [graph.tensors[name] for name in graph.inputs]
    return qlab.run(graph, {t.name: np.zeros(t.shape, t.dtype) for t in tensors})


@pytest.mark.parametrize("name", CASES)
def test_too_much_is_refused_at_once(name, tmp_path):
    make, too_large, _, limit, what = CASES[name]
    (path := tmp_path / "model").write_bytes(make(too_large))
    assert re.search(f"{what}.* above the limit.*{limit}=", refusal_under_caps(path))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[2]])
def test_a_limit_can_be_raised(name, tmp_path):
    make, _, fine, limit, _ = CASES[name]
    (path := tmp_path / "model").write_bytes(make(fine))
    with qlab.set_limits(**{limit: 2}):
        with pytest.raises(qlab.Error, match="above the limit of 2"):
            load_and_run(path)
        with qlab.set_limits(**{limit: 1e6}):
            assert load_and_run(path).outputs[0].size


def test_a_file_that_is_too_large(tmp_path):
    (path := tmp_path / "model").touch()
    os.truncate(path, 5 << 30)  # a hole, which takes no room on the disk
    assert "file_bytes=" in refusal_under_caps(path)


def test_external_data_counts_towards_the_file(tmp_path):
    model, path = one_node("Add", [IMAGE], [IMAGE], ["float32"]), tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    with qlab.set_limits(file_bytes=path.stat().st_size + IMAGE.nbytes):
        assert len(qlab.load(path).nodes) == 1
    model.graph.initializer[0].external_data.add(key="length", value=str(5 << 30))
    path.write_bytes(model.SerializeToString())
    os.truncate(tmp_path / "w.bin", 5 << 30)
    assert re.search("external data.*file_bytes=", refusal_under_caps(path))


def test_shared_tables_do_not_unfold_without_end(tmp_path):
    (path := tmp_path / "model").write_bytes(shared_subgraphs(3000))
    assert "more tables and lists than it can hold" in refusal_under_caps(path)


def test_onnxs_shape_inference_cannot_take_all_memory(tmp_path):
    """It works out each value of a vector that might be a shape, and this one doubles 40 times."""
    model = one_node("Shape", [IMAGE], [], ["int64"])
    for index in range(40):
        doubled = onnx.helper.make_node("Concat", [f"out{index}"] * 2, [f"out{index + 1}"], axis=0)
        model.graph.node.append(doubled)
    model.graph.output[0].name = "out40"
    (path := tmp_path / "model").write_bytes(model.SerializeToString())
    assert re.search("shape inference crashes or hangs|above the limit", refusal_under_caps(path))


def test_the_environment_sets_the_limits():
    command = [sys.executable, "-c", "import qlab; print(qlab.current_limits())"]
    shown = subprocess.check_output(command, env=os.environ | {"QLAB_LIMITS": "nodes=1e6, rank=20"})
    assert b"nodes=1000000, rank=20" in shown


@pytest.mark.parametrize("change", [{"nodes": 0}, {"rank": "many"}, {"node": 5}])
def test_a_limit_that_makes_no_sense(change):
    with pytest.raises(qlab.Error, match="limit"):
        qlab.set_limits(**change)


@pytest.mark.parametrize("side", [3, 9])
def test_a_1080p_image_with_64_channels_is_within_the_limits(side):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 1080, 1920, 64))
    x = b.op("conv2d", x, b.constant(np.ones((64, side, side, 64), "f4")), padding="same")
    x = b.op("depthwise_conv2d", x, b.constant(np.ones((1, side, side, 64), "f4")), padding="same")
    graph = b.build(b.op("max_pool2d", x, window=(side, side), padding="same"))
    assert "3 nodes" in repr(qlab.prepare(graph))  # which checks the limits for known shapes


@pytest.mark.parametrize("op", ["conv2d", "depthwise_conv2d"])
def test_a_convolution_in_bands_of_rows(op, monkeypatch):
    monkeypatch.setattr(
        "qlab_ops.shared.windows._MOST_VALUES_IN_A_BAND", 6
    )  # two rows of one window
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 5, 1, 1))
    graph = b.build(b.op(op, x, b.constant(np.ones((1, 3, 1, 1), "f4")), padding="same"))
    (sums,) = qlab.run(graph, np.arange(10.0).reshape(2, 5, 1, 1)).outputs
    assert sums.reshape(2, 5).tolist() == [[1, 3, 6, 9, 7], [11, 18, 21, 24, 17]]
