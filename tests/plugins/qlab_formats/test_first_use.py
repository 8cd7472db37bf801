"""NumPy learns the names of the small floats only when one is used, whichever use comes first."""

import subprocess
import sys

import numpy as np
import pytest

import qlab

X = np.linspace(-6, 6, 32, dtype=np.float32).reshape(1, 32)


def in_a_new_process(expression):
    code = f"import numpy as np, qlab; print(({expression}).tolist())"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


@pytest.mark.large
@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "mxfp8", "mxfp4", "nvfp4"])
def test_encoding_or_unpacking_may_come_first(name):
    encoded = qlab.encode(X, name)
    expected = str(encoded.decode().tolist())
    assert in_a_new_process(f"qlab.encode(np.float32({X.tolist()}), {name!r}).decode()") == expected
    unpacked = f"qlab.unpack({encoded.to_bytes()}, {name!r}, {X.shape})"
    assert in_a_new_process(f"{unpacked}.decode()") == expected


def test_quantizing_may_come_first():
    codes = "qlab.quant.quantize(np.float32([1.1]), qlab.QuantParams(1), 'float8_e4m3fn')"
    assert in_a_new_process(f"{codes}.astype(float)") == "[1.125]"
