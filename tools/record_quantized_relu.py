"""Record the codes at which TensorFlow's QuantizedRelu6 clamps, for the tests to compare with.

TensorFlow is too large to install for every test run. The table in the repository comes from
version 2.22.0:

    python tools/record_quantized_relu.py > tests/data/quantized_relu6.csv
"""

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


if __name__ == "__main__":
    print("min,max,uint8_low,uint8_high,int32_low,int32_high")
    for low, high in ranges():
        print(low, high, *bounds(low, high, tf.quint8), *bounds(low, high, tf.qint32), sep=",")
