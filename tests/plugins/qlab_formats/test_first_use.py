"""NumPy learns the names of the small floats only when one is used, whichever use comes first."""

import subprocess
import sys

import numpy as np
import pytest

import qlab

# Each is a level of the 4-bit float, and so of the wider ones. All must come back as they are.
X = np.float32([[-6, -3, -1.5, 0.5, 1, 2, 4, 6] * 4])


def in_a_new_process(expression):
    code = f"import numpy as np, qlab; print(({expression}).tolist())"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


@pytest.mark.large
@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "mxfp8", "mxfp4", "nvfp4"])
def test_encoding_or_unpacking_may_come_first(name):
    encoded, expected = qlab.encode(X, name), str(X.tolist())
    assert in_a_new_process(f"qlab.encode(np.float32({X.tolist()}), {name!r}).decode()") == expected
    unpacked = f"qlab.unpack({encoded.to_bytes()}, {name!r}, {X.shape})"
    assert in_a_new_process(f"{unpacked}.decode()") == expected


def test_quantizing_may_come_first():
    codes = "qlab.quant.quantize(np.float32([1.1]), qlab.QuantParams(1), 'float8_e4m3fn')"
    assert in_a_new_process(f"{codes}.astype(float)") == "[1.125]"
