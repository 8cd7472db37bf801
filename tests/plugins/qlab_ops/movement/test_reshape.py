"""Changes of shape: cases worked by hand."""

import pytest

import qlab


@pytest.mark.parametrize("sizes", [(5,), (-1, 4), (-1, -1), (-2, -3)])
def test_a_shape_that_the_values_do_not_fill(sizes):
    b = qlab.Builder()
    with pytest.raises(qlab.Error, match="6 values of the shape .* do not fill"):
        b.build(b.op("reshape", b.input("x", "float32", (2, 3)), new_shape=sizes))
