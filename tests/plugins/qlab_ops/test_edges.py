"""Where LiteRT aborts or has no kernel: the right value by hand, or a clear error."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams


def apply(op, x, *constants, params=None, **attrs):
    b = qlab.Builder()
    y = b.op(op, b.input("x", x.dtype, x.shape, params), *map(b.constant, constants), **attrs)
    return qlab.run(b.build(y), x)


ROW = np.int32([[1, 2, 3]])


@pytest.mark.parametrize(
    ("op", "constants", "attrs", "message"),
    [
        ("div", [[0]], {}, "divides an integer by zero"),
        ("floor_mod", [[0]], {}, "divides an integer by zero"),
        ("gather", [[3]], {"axis": 1}, "out of bounds"),
        ("gather", [[-1]], {}, "index -1 is negative"),
        ("gather_nd", [[[0, 5]]], {}, "out of bounds"),
        ("slice", [[0, 2], [1, 2]], {}, "2 to 4 is not within an axis of size 3"),
        ("strided_slice", [[0], [1], [0]], {}, "step cannot be zero"),
        ("transpose", [[0, 0]], {}, "repeated axis"),
        ("pad", [[[0, 0], [-1, 0]]], {}, "paddings of 0 or more"),
        ("split_v", [[1, 1], 1], {}, "do not add up to 3"),
        ("unpack", [], {"axis": 1}, "3 slices for 2 outputs"),
        ("squeeze", [], {"axes": [1]}, "size not equal to one"),
        ("mean", [[2]], {}, "no axis 2"),
        ("matmul", [[[1, 2]]], {}, "cannot be multiplied"),
    ],
)
def test_settings_that_make_no_sense(op, constants, attrs, message):
    with pytest.raises(qlab.Error, match=f"{op}_0.*{message}"):
        apply(op, ROW, *constants, **attrs)


@pytest.mark.parametrize("op", ["sqrt", "rsqrt"])
def test_a_negative_code_has_no_root(op):
    with pytest.raises(qlab.Error, match="code 4 stands for a negative value"):
        apply(op, np.int8([4, 9]), params=QuantParams(1.0, 5), quant=QuantParams(0.1))


def test_an_op_that_litert_lacks_on_codes_runs_and_says_so():
    run = apply("square", np.int8([-3, 4]), params=QuantParams(0.5), quant=QuantParams(0.25))
    assert run.outputs[0].tolist() == [9, 16]
    assert "not known for square on int8" in str(run)


def test_a_pool_works_on_raw_codes_as_litert_does():
    x, params = np.int8([2, 5]).reshape(1, 1, 2, 1), QuantParams(1.0)
    assert (
        apply("average_pool2d", x, params=params, window=(1, 2), quant=QuantParams(9.0)).outputs[0]
        == 4
    )


def test_a_variable_must_be_assigned_before_it_is_read():
    b = qlab.Builder()
    graph = b.build(b.op("read_variable", b.op("var_handle", shared_name="v"), name="y"))
    sized = {**graph.tensors, "y": qlab.Tensor("y", "float32", (1,))}
    with pytest.raises(qlab.Error, match="reads the variable /v before anything is assigned"):
        qlab.run(qlab.Graph(graph.nodes, sized, (), ("y",)))
