"""The shape evaluator. Each expected shape is worked out by hand."""

import pickle

import numpy as np
import pytest

import qlab


def shape_of(b, name):
    return str(b.build(name).tensors[name].symbolic_shape)


def size(b, x, axis):
    return b.op("gather", b.op("shape", x), b.constant([axis]))


def test_a_name_is_kept_and_the_shape_still_has_none():
    b = qlab.Builder()
    y = b.op("transpose", b.input("x", "float32", ("batch", "tokens", 8)), b.constant([1, 2, 0]))
    graph = pickle.loads(pickle.dumps(b.build(y)))
    assert graph.tensors[y].shape == (None, 8, None)
    assert graph.tensors[y].describe() == "float32[tokens,8,batch]"


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([-1, 4], "(6*batch*tokens, 4)"), ([-1], "(24*batch*tokens,)"), ([-1, 48], "(?, 48)")],
)
def test_products_of_names(sizes, expected):
    b = qlab.Builder()
    x = b.input("x", "float32", ("batch", "tokens", 24))
    assert shape_of(b, b.op("reshape", x, b.constant(sizes))) == expected


def test_sizes_are_followed_through_the_nodes_that_compute_a_shape():
    b = qlab.Builder()
    x = b.input("x", "float32", ("batch", "tokens", 24))
    rows = b.op("mul", size(b, x, 0), b.constant([3]))
    sizes = b.op("concat", rows, size(b, x, 1), b.constant([-1]))
    assert shape_of(b, b.op("reshape", x, sizes)) == "(3*batch, tokens, 8)"


@pytest.mark.parametrize("end", [100, 2000])
def test_a_slice_of_an_open_axis_is_not_taken_for_fixed(end):
    b = qlab.Builder()
    x = b.input("x", "float32", ("tokens",))
    y = b.op("strided_slice", x, *(b.constant([n]) for n in (0, end, 1)))
    assert b.build(y).tensors[y].shape == (None,)


def test_a_slice_between_two_open_sizes_is_not_taken_for_empty():
    b = qlab.Builder()
    past, total = (size(b, b.input(name, "float32", (name,)), 0) for name in ("past", "total"))
    y = b.op("strided_slice", b.constant(np.zeros(512, "f")), past, total, b.constant([1]))
    assert b.build(y).tensors[y].shape == (None,)


def test_a_value_that_was_computed_from_an_open_size_is_not_taken_for_fixed():
    b = qlab.Builder()
    is_seven = b.op("equal", b.op("shape", b.input("x", "float32", ("n", 7))), b.constant(7))
    first, second = b.build(is_seven).tensors[is_seven].known_values
    assert isinstance(first, qlab.OpenSize)
    assert second is True


@pytest.mark.parametrize(
    ("other", "expected"),
    [((None, None, 8), "(n, t, 8)"), ((1, 197, 8), "(n, 197, 8)"), (("n", 1, 1), "(n, t, 8)")],
)
def test_sizes_that_must_be_equal_need_not_be_named_alike(other, expected):
    b = qlab.Builder()
    y = b.op("add", b.input("a", "float32", other), b.input("x", "float32", ("n", "t", 8)))
    assert shape_of(b, y) == expected


def test_a_node_on_open_sizes_has_a_plan():
    b, params = qlab.Builder(), qlab.QuantParams(0.5)
    x = b.input("x", "int8", ("n", "h", "w", 2), params)
    weights = b.constant(np.ones((4, 3, 3, 2), np.int8), quant=qlab.QuantParams(0.25))
    y = b.op("conv2d", x, weights, quant=params)
    assert shape_of(b, y) == "(n, ?, ?, 4)"
    assert qlab.plan(b.build(y), 0).multipliers["output"].real == 0.25


def test_moving_large_open_images_takes_no_memory():
    b = qlab.Builder()
    y = b.op("depth_to_space", b.input("x", "float32", ("n", "h", "w", 64)), block=2)
    assert shape_of(b, y) == "(n, 2*h, 2*w, 16)"
