"""Ops in each of their historic forms, with random attributes, against ONNX Runtime.

Each model must run as it does there, and mean the same after being saved in three ways: as it is,
written anew, and moved to opset 21.
"""

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import TRIALS
from support.draws import Draw
from support.onnx_files import load_model, one_node, rewritten, saved, with_a_node_of_opset_21

CASES = {}
OPAQUE = {"Hardmax", "RoiAlign", "Scatter", "TopK", "GridSample", "ReduceL1", "DFT"}


def case(*kinds, opsets):
    return lambda make: CASES.update(dict.fromkeys(kinds, (make, opsets)))


def floats(draw, *shape):
    return draw.values("float32", shape)


def settings(opset, since, **values):
    """Give settings as (stored inputs, attributes), whichever the opset has."""
    if opset < since:
        return [], {name: value for name, value in values.items() if value is not None}
    stored = [None if value is None else np.asarray(value) for value in values.values()]
    return (stored[:-1] if stored[-1] is None else stored), {}


def window(draw, sides):
    attrs = {"strides": [draw.integer(1, 3) for _ in range(sides)]}
    if auto_pad := draw.pick(None, None, "VALID", "SAME_UPPER", "SAME_LOWER"):
        return attrs | {"auto_pad": auto_pad}
    return attrs | {"pads": [draw.integer(0, 1) for _ in range(2 * sides)]}


@case("MaxPool", "AveragePool", opsets=(7, 10, 12, 19, 22))
def pool(draw, kind, opset):
    sides = draw.pick(1, 2)
    attrs = window(draw, sides) | {"kernel_shape": [3] * sides}
    if opset >= 10:
        attrs["ceil_mode"] = draw.integer(0, 1)
    if opset >= 19 and "auto_pad" not in attrs:
        attrs["dilations"] = [draw.integer(1, 2)] * sides
    if kind == "AveragePool":
        attrs["count_include_pad"] = draw.integer(0, 1)
    return floats(draw, 2, 2, *[draw.integer(5, 8) for _ in range(sides)]), [], attrs


@case("Conv", "ConvTranspose", opsets=(7, 11, 22))
def conv(draw, kind, opset):
    sides = draw.pick(1, 2)
    attrs = window(draw, sides) | {"kernel_shape": [3] * sides}
    if "pads" in attrs:
        attrs["dilations"] = [draw.integer(1, 2)] * sides
    x = floats(draw, 1, 2, *[draw.integer(5, 8) for _ in range(sides)])
    return x, [floats(draw, 2, 2, *[3] * sides), floats(draw, 2)], attrs


@case("Gemm", opsets=(7, 11, 13))
def gemm(draw, kind, opset):
    attrs = {name: draw.integer(0, 1) for name in ("transA", "transB")}
    attrs |= {name: draw.pick(1.0, 1.0, 0.5) for name in ("alpha", "beta")}
    bias = floats(draw, *draw.pick((3,), (1, 3), (3, 1), (3, 3), (1,)))
    return floats(draw, 3, 3), [floats(draw, 3, 3), bias], attrs


@case("Slice", opsets=(7, 10, 13))
def slices(draw, kind, opset):
    start, end = (draw.pick(-9, -4, -1, 0, 2, 9, 2**62, -(2**63)) for _ in range(2))
    stored, attrs = settings(opset, 10, starts=[start], ends=[end], axes=[1])
    steps = [np.int64([draw.pick(1, 2, -1, -2)])] if stored else []
    return floats(draw, 2, 5), stored + steps, attrs


@case("Clip", opsets=(7, 11, 13))
def clip(draw, kind, opset):
    ends = {"min": draw.pick(None, np.float32(-1)), "max": draw.pick(None, np.float32(2))}
    return np.float32([-np.inf, -3, 0.5, 3, np.inf]), *settings(opset, 11, **ends)


@case("Pad", opsets=(7, 11, 18, 19))
def pad(draw, kind, opset):
    pads = [draw.integer(0, 2) for _ in range(4)]
    stored, attrs = settings(opset, 11, pads=pads, value=draw.pick(None, np.float32(7)))
    mode = draw.pick("constant", "reflect", "edge", *["wrap"] * (opset >= 19))
    return floats(draw, 3, 4), stored, attrs | {"mode": mode}


@case("Softmax", "LogSoftmax", "Hardmax", "Flatten", opsets=(7, 11, 13))
def along_an_axis(draw, kind, opset):
    axis = draw.pick(None, 0, 1, 2, *[-1, -2] * (opset >= 11))
    return floats(draw, 2, 3, 4), [], {"axis": axis}


@case("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2", "ReduceL1", opsets=(7, 11, 13, 18))
def reduction(draw, kind, opset):
    since = 13 if kind == "ReduceSum" else 18
    stored, attrs = settings(opset, since, axes=draw.pick(None, [1], [0, 2]))
    if opset >= since:
        attrs["noop_with_empty_axes"] = draw.integer(0, 1)
    return floats(draw, 2, 3, 4), stored, attrs | {"keepdims": draw.pick(None, 0, 1)}


@case("Squeeze", "Unsqueeze", opsets=(7, 11, 13))
def squeeze(draw, kind, opset):
    axes = draw.pick([0], [0, 2], *[[-1]] * (opset >= 11), *[None] * (kind == "Squeeze"))
    return floats(draw, 1, 3, 1), *settings(opset, 13, axes=axes)


@case("Split", opsets=(7, 11, 13, 18))
def split(draw, kind, opset):
    stored, attrs = settings(opset, 13, split=(sizes := draw.pick(None, [1, 3])))
    attrs["num_outputs"] = 2 if opset >= 18 and sizes is None else None
    return floats(draw, 4, 4), stored, attrs | {"axis": draw.pick(None, 1)}


@case("Dropout", opsets=(7, 10, 12))
def dropout(draw, kind, opset):
    stored, attrs = settings(opset, 12, ratio=np.float32(0.5))
    return floats(draw, 3), stored + [np.array(False)] * (opset >= 12), attrs


@case("Upsample", opsets=(7, 9))
def upsample(draw, kind, opset):
    mode = draw.pick("nearest", "linear")
    zooms = np.float32(
        [1, 1, draw.pick(1, 1.5, 2), draw.pick(2, 3, 1.3 if mode == "nearest" else 1)]
    )
    stored, attrs = settings(opset, 9, scales=zooms)
    return floats(draw, 1, 2, 4, 6), stored, attrs | {"mode": mode}


@case("Resize", opsets=(10, 11, 13, 18))
def resize(draw, kind, opset):
    attrs = {"mode": draw.pick("nearest", "nearest", "linear")}
    choices = (0.5, 1, 1.5, 2) if attrs["mode"] == "linear" else (0.3, 0.5, 0.75, 1, 1.3, 2, 3)
    zooms = np.float32([1, 1, draw.pick(*choices), draw.pick(*choices)])
    x = floats(draw, 1, 2, 4, 6)
    if opset == 10:
        return x, [zooms], attrs
    places = draw.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    rounding = draw.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    attrs |= {"coordinate_transformation_mode": places, "nearest_mode": rounding}
    unused = np.float32([]) if opset == 11 else None
    given = [zooms] if draw.flag() else [unused, (zooms * x.shape).astype(np.int64)]
    if opset >= 18 and draw.flag():
        attrs["axes"], given[-1] = [3, 2], given[-1][:1:-1]
    return x, [unused, *given], attrs


@case("BatchNormalization", opsets=(7, 9, 14, 15))
def batch_norm(draw, kind, opset):
    stored = [floats(draw, 3), floats(draw, 3), floats(draw, 3), np.float32([1, 2, 0.01])]
    attrs = {"epsilon": draw.pick(None, 0.1), "momentum": 0.5, "spatial": 1 if opset < 9 else None}
    return floats(draw, 2, 3, 2), stored, attrs


@case("RoiAlign", opsets=(10, 16))
def roi_align(draw, kind, opset):
    stored = [np.float32([[0, 0, 4, 4]]), np.int64([0])]
    return floats(draw, 1, 2, 6, 6), stored, {"output_height": 2, "sampling_ratio": 2}


@case("Scatter", opsets=(9,))
def scatter(draw, kind, opset):
    return floats(draw, 2, 3), [np.int64([[1]]), np.float32([[9]])], {"axis": draw.integer(0, 1)}


@case("TopK", opsets=(7, 10, 11))
def top_k(draw, kind, opset):
    return floats(draw, 2, 5), *settings(opset, 10, k=2 if opset < 10 else [2])


@case("GridSample", opsets=(16,))
def grid_sample(draw, kind, opset):
    mode = draw.pick(None, "bilinear", "bicubic", "nearest")
    return floats(draw, 1, 1, 4, 4), [floats(draw, 1, 2, 2, 2) / 9], {"mode": mode}


@case("DFT", opsets=(17,))
def fourier(draw, kind, opset):
    return floats(draw, 1, 4, 2, 1), [], {"axis": draw.pick(None, 1, 2)}


def assert_close(found, expected, what):
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=what, strict=True)


@pytest.mark.parametrize("kind", sorted(CASES))
def test_each_form_of_an_op_keeps_its_meaning(kind):
    make, opsets = CASES[kind]
    for seed in range(max(TRIALS // 2, 2 * len(opsets))):
        draw, opset = Draw(seed), opsets[seed % len(opsets)]
        x, stored, attrs = make(draw, kind, opset)
        types = {"Split": ["float32"] * 2, "TopK": ["float32", "int64"]}.get(kind, ["float32"])
        model = one_node(kind, [x], stored, types, version=opset, **attrs)
        what = f"opset {opset}, {attrs}, {stored}"
        (expected,) = oracle.outputs(model.SerializeToString(), [[x]], "onnx")
        graph = load_model(model)
        for output, values in zip(graph.outputs, expected, strict=True):
            assert graph.tensors[output].shape in (values.shape, None) or kind in OPAQUE, what
        for each in (graph, rewritten(graph)):
            assert_close(oracle.outputs(saved(each), [[x]], "onnx")[0], expected, what)
        moved = saved(with_a_node_of_opset_21(graph))
        assert_close(oracle.outputs(moved, [[x, np.float32([0])]], "onnx")[0][:-1], expected, what)
        if kind not in OPAQUE:
            assert_close(qlab.run(graph, {"in0": x}).outputs, expected, what)
