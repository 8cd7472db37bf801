"""dead-channel and uneven-channels, and the forms in which weights come."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams

PRUNED = [[0, 0], [127, -127]]


def test_a_pruned_channel_is_dead(found, dense):
    (finding,) = found(dense(PRUNED, w=QuantParams([1 / 127] * 2, axis=0)), "dead-channel")
    assert finding.numbers == {"dead": 1, "channels": 2, "dead_in_model": 1, "indices": (0,)}
    assert finding.severity == "warning"


def test_one_step_keeps_a_channel_alive(found, dense):
    assert found(dense([[0, 1], [127, -127]]), "dead-channel") == []


def test_zero_means_the_zero_point(found, dense):
    graph = dense([[0, 0], [7, 7]], types=("uint8", "uint8", "int32"), w=QuantParams(1.0, 7))
    assert [f.numbers["indices"] for f in found(graph, "dead-channel")] == [(1,)]


@pytest.mark.parametrize(
    ("params", "severity"), [(QuantParams(1.0), "warning"), (QuantParams([1, 1], axis=0), "info")]
)
def test_a_rare_dead_channel_matters_only_under_a_shared_scale(found, params, severity):
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 2), QuantParams(1.0))
    for codes, quant in ((PRUNED, params), (np.ones((9, 2), int), QuantParams(1.0))):
        weights = b.constant(codes, dtype="int8", quant=quant)
        x = b.op("fully_connected", x, weights, quant=QuantParams(1.0))
    assert [f.severity for f in found(b.build(x), "dead-channel")] == [severity]  # 1 of 11


@pytest.mark.parametrize(
    ("op", "shape", "axis", "attrs"),
    [
        ("conv2d", (3, 1, 1, 3), 0, {}),
        ("conv2d", (3, 3, 1, 1), 0, {"layout": "NCHW"}),
        ("depthwise_conv2d", (1, 2, 2, 3), 3, {}),
        ("depthwise_conv2d", (3, 1, 2, 2), 0, {"layout": "NCHW"}),
        ("fully_connected", (3, 3), 1, {"transposed": True}),
        ("matmul", (3, 3), 1, {}),
        ("matmul", (3, 3), 0, {"transpose_b": True}),
    ],
)
def test_channels_are_found_in_any_layout_behind_a_dequantize(found, op, shape, axis, attrs):
    codes = np.ones(shape, np.int8)
    np.moveaxis(codes, axis, 0)[2] = 0
    b = qlab.Builder()
    weights = b.op("dequantize", b.constant(codes, quant=QuantParams(0.5)))
    graph = b.build(b.op(op, b.input("x", "float32", (1, 3, 3, 3)), weights, **attrs))
    assert [f.numbers["indices"] for f in found(graph, "dead-channel")] == [(2,)]


def test_a_zero_point_may_be_an_input(found):
    b = qlab.Builder()
    weights, zeros = b.constant(np.uint8([[5, 0], [5, 0]])), b.constant(np.uint8([5, 9]))
    graph = b.build(b.op("matmul_integer", b.input("x", "uint8", (1, 2)), weights, None, zeros))
    assert [f.numbers["indices"] for f in found(graph, "dead-channel")] == [(0,)]


def test_the_op_of_a_stranger_is_audited_by_its_roles(found):
    inputs = (qlab.Input("kernel", "weights", channel_axis=1), qlab.Input("x"))
    with qlab.Registry().activate():
        qlab.register(qlab.OpDef("mix", inputs=inputs, shapes=None))
        b = qlab.Builder()
        weights = b.constant(np.int8([[1, 0], [1, 0]]), quant=QuantParams(1.0))
        graph = b.build(b.op("mix", weights, b.input("x", "int8", (1, 2), QuantParams(1.0))))
        assert [f.numbers["indices"] for f in found(graph, "dead-channel")] == [(1,)]


@pytest.mark.parametrize(
    ("dtype", "widest", "narrowest", "trips"),
    [
        ("int8", 127, 11, True),  # 11 * 11 < 127
        ("int8", 127, 12, False),
        ("int4", 7, 1, True),
        ("int4", 7, 2, False),  # under half the bits, but not 4 times smaller
        ("int8", 127, 0, False),  # dead
    ],
)
def test_a_channel_with_under_half_the_bits_is_uneven(
    found, dense, dtype, widest, narrowest, trips
):
    graph = dense([[widest, 1], [0, -narrowest]], types=("int8", dtype, "int32"))
    numbers = {"coarse": 1, "channels": 2, "widest": widest, "narrowest": narrowest}
    assert [f.numbers for f in found(graph, "uneven-channels")] == [numbers] * trips


def test_scales_per_channel_are_never_uneven(found, dense):
    graph = dense([[127, 1], [0, 1]], w=QuantParams([1.0, 2.0], axis=0))
    assert found(graph, "uneven-channels") == []


@pytest.mark.parametrize(("channels", "severity"), [(10, "warning"), (11, "info")])
def test_uneven_channels_are_a_warning_from_a_tenth_on(found, dense, channels, severity):
    graph = dense([[1, 1]] + [[127, 1]] * (channels - 1))
    assert [f.severity for f in found(graph, "uneven-channels")] == [severity]
