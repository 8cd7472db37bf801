"""quantized_relu and quantized_relu6, against values from TensorFlow 2.22.0."""

from pathlib import Path

import numpy as np
import pytest

import qlab

RECORDED = Path(__file__).parents[3] / "data" / "quantized_relu6.csv"


def relu_graph(op, dtype="uint8", shape=(None,), bound_shape=()):
    b = qlab.Builder()
    low, high = (b.input(name, "float32", bound_shape) for name in ("min", "max"))
    return b.build(b.op(op, b.input("codes", dtype, shape), low, high))


def run(op, codes, low, high):
    graph = relu_graph(op, codes.dtype, codes.shape)
    return qlab.run(graph, {"codes": codes, "min": low, "max": high}).outputs


@pytest.mark.parametrize(
    ("low", "high", "relu", "relu6"),
    [
        (-128, 127, (128, 255), (128, 134)),
        (-10, 10, (128, 255), (128, 205)),
        (0, 6, (0, 255), (0, 255)),
        (1, 5, (0, 255), (0, 255)),
        (2, 10, (0, 255), (0, 127)),
        (7, 9, (0, 255), (0, 0)),
        (-5, -1, (255, 255), (255, 255)),
        (3, 3, (0, 255), (0, 0)),
        (0, 0, (0, 255), (0, 0)),
    ],
)
def test_all_codes_through_both_ops(low, high, relu, relu6):
    codes = np.arange(256, dtype=np.uint8).reshape(4, 64)
    for op, bounds in (("quantized_relu", relu), ("quantized_relu6", relu6)):
        clamped, *passed_on = run(op, codes, float(low), float(high))
        np.testing.assert_array_equal(clamped, np.clip(codes, *bounds), strict=True)
        assert [(x.dtype, x.shape, x) for x in passed_on] == [
            (np.float32, (), bound) for bound in (low, high)
        ]


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_one_runner_follows_the_range_of_each_call(dtype):
    relu, relu6 = (
        qlab.prepare(relu_graph(op, dtype)) for op in ("quantized_relu", "quantized_relu6")
    )
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    rows = np.genfromtxt(RECORDED, delimiter=",", names=True)
    assert len(rows) > 300
    for row in rows:
        feed = {"codes": ends, "min": row["min"], "max": row["max"]}
        assert relu6(feed).outputs[0].tolist() == [row[f"{dtype}_low"], row[f"{dtype}_high"]]
        assert relu(feed).outputs[0].tolist() == [row[f"{dtype}_low"], ends[1]]


@pytest.mark.parametrize("op", ["quantized_relu", "quantized_relu6"])
@pytest.mark.parametrize("bounds", [(5.0, -5.0), (np.nan, 1.0), (0.0, np.inf), (-3e38, 3e38)])
def test_an_unusable_range_is_an_error(op, bounds):
    with pytest.raises(qlab.Error, match=f"{op}_0.*range .* is unusable"):
        run(op, np.zeros(3, np.uint8), *bounds)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_other_types_are_refused(dtype):
    with pytest.raises(qlab.Error, match=f"the input is {dtype}, not uint8 or int32"):
        run("quantized_relu6", np.zeros(3, dtype), 0.0, 1.0)


def test_bounds_must_be_scalars():
    feed = {"codes": np.uint8([1]), "min": [0.0, 0.0], "max": [1.0, 1.0]}
    with pytest.raises(qlab.Error, match="min and max must be scalars"):
        qlab.run(relu_graph("quantized_relu", bound_shape=(2,)), feed)


def test_a_batch_returns_the_shared_range_once():
    graph = relu_graph("quantized_relu6", shape=(1, 2))
    feed = {"codes": np.uint8([[0, 255], [130, 210]]), "min": -10.0, "max": 10.0}
    assert [x.tolist() for x in qlab.run(graph, feed).outputs] == [
        [[128, 205], [130, 205]],
        -10,
        10,
    ]
