"""Record what TensorFlow's QuantizedRelu6 and FakeQuantWithMinMaxVars give, for the tests.

TensorFlow is too large to install for every test run. The tables in the repository come from
version 2.22.0:

    python tools/record_tensorflow.py tests/data
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def ranges() -> list[tuple[float, float]]:
    """Give symmetric and round ranges, where ties occur, and some random ones."""
    rng = np.random.default_rng(0)
    symmetric = [(-half, half) for half in np.arange(1, 101) * 0.37]
    whole = [(low, high) for low in range(-9, 9) for high in range(max(low, 0) + 1, 30, 3)]
    scattered = np.sort(rng.uniform(-20, 30, (60, 2))).tolist()
    return [tuple(np.float32(pair)) for pair in (*symmetric, *whole, *scattered)]


def bounds(low: float, high: float, dtype: tf.DType) -> list[int]:
    """Give what becomes of the type's lowest and highest code."""
    limits = np.iinfo(dtype.name.removeprefix("q"))
    codes = tf.constant([limits.min, limits.max], dtype)
    clamped = tf.raw_ops.QuantizedRelu6(
        features=codes, min_features=low, max_features=high, out_type=dtype
    )
    return clamped.activations.numpy().tolist()


def near_a_tie(low: float, high: float, level: int) -> list[np.float32]:
    """Give a value halfway between two levels, and its fake-quantized form."""
    x = np.float32((level + 0.5) * (high - low) / 255)
    return [x, tf.quantization.fake_quant_with_min_max_vars(x, low, high).numpy()]


def write(path: Path, header: str, rows: list[list]) -> None:
    """Write a table."""
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))


if __name__ == "__main__":
    write(
        Path(sys.argv[1], "quantized_relu6.csv"),
        "min,max,uint8_low,uint8_high,int32_low,int32_high",
        [[*span, *bounds(*span, tf.quint8), *bounds(*span, tf.qint32)] for span in ranges()],
    )
    write(
        Path(sys.argv[1], "fake_quant.csv"),
        "min,max,x,y",
        [[*span, *near_a_tie(*span, i % 90 - 30)] for i, span in enumerate(ranges())],
    )
