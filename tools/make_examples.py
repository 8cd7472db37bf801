"""Train the bundled digit models and convert them with TensorFlow's own converter.

This needs tensorflow and scikit-learn, which qlab does not depend on. The files in the repository
come from TensorFlow 2.22.0 and scikit-learn 1.9.1:

    python tools/make_examples.py qlab/examples

Another machine may train slightly different weights. The notebooks then need running again.

Data: E. Alpaydin and C. Kaynak, "Optical Recognition of Handwritten Digits", UCI Machine Learning
Repository, 1998, CC BY 4.0.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

IMAGE = (8, 8, 1)


def make_cnn() -> keras.Model:
    """A residual CNN whose activations are of both kinds once it is quantized.

    A calibrated range ends where a ReLU does, which leaves the ReLU nothing to do. But the two
    sides of a concatenation must share one range. Here one side goes below 0 and above 6, so the
    ReLU and the ReLU6 beside it really have to clamp.
    """
    image = keras.Input(IMAGE, batch_size=1, name="image")
    stem = layers.Conv2D(12, 3, padding="same", activation="relu", name="stem")(image)
    x = layers.DepthwiseConv2D(3, padding="same", activation="relu6", name="depthwise")(stem)
    x = layers.Conv2D(12, 1, name="project")(x)
    x = layers.ReLU(name="residual_relu")(layers.Add(name="residual")([stem, x]))
    x = layers.MaxPooling2D(name="shrink")(x)
    branches = [
        layers.Conv2D(8, 3, padding="same", activation=activation, name=f"branch_{activation}")(x)
        for activation in ("relu", "relu6", "linear")
    ]
    x = layers.AveragePooling2D(2, name="average")(layers.Concatenate(name="join")(branches))
    scores = layers.Dense(10, name="scores")(layers.Flatten(name="flatten")(x))
    return keras.Model(image, layers.Softmax(name="shares")(scores), name="digits")


def make_mlp() -> keras.Model:
    """Two dense layers with a ReLU between them."""
    image = keras.Input(IMAGE, batch_size=1, name="image")
    hidden = layers.Dense(24, name="hidden")(layers.Flatten(name="flatten")(image))
    scores = layers.Dense(10, name="scores")(layers.ReLU(name="rectify")(hidden))
    return keras.Model(image, layers.Softmax(name="shares")(scores), name="digits")


def train(model: keras.Model, x: np.ndarray, y: np.ndarray) -> keras.Model:
    """Fit a model that is made for one sample, through a twin that takes batches."""
    twin = keras.models.clone_model(model, input_tensors=keras.Input(IMAGE))
    twin.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    twin.fit(x, y, epochs=40, batch_size=32, verbose=0)
    model.set_weights(twin.get_weights())
    return model


def converter_for(model: keras.Model, calibration=None) -> tf.lite.TFLiteConverter:
    """Set the converter up for float32, or for int8 if there is data to calibrate on."""
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in calibration)
    return converter


def to_int8(model: keras.Model, calibration: np.ndarray) -> bytes:
    """Quantize everything, the input and the output too."""
    converter = converter_for(model, calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def to_float16(model: keras.Model) -> bytes:
    """Store the weights in half the bytes, each behind a dequantize."""
    converter = converter_for(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]
    return converter.convert()


def to_mixed(mlp: keras.Model, calibration: np.ndarray) -> bytes:
    """Fake-quantize the first layer, so that a dequantize feeds a float ReLU.

    As in quantization-aware training, its input, weights and output each pass a fake-quant node,
    which the converter turns into a quantize and a dequantize. The output's range is symmetric
    around 0, which keeps the converter from fusing the ReLU into the layer.
    """
    hidden, scores = mlp.get_layer("hidden"), mlp.get_layer("scores")
    weights, bias = (tf.constant(array) for array in hidden.get_weights())
    last_weights, last_bias = (tf.constant(array) for array in scores.get_weights())
    reach = float(np.abs(calibration.reshape(-1, 64) @ weights + bias).max())
    largest = float(np.abs(weights).max())
    fake_quant = tf.quantization.fake_quant_with_min_max_args

    @tf.function(input_signature=[tf.TensorSpec((1, *IMAGE), tf.float32, name="image")])
    def forward(image):
        pixels = fake_quant(tf.reshape(image, (1, 64)), 0.0, 1.0)
        codes = fake_quant(weights, -largest, largest, narrow_range=True)
        sums = fake_quant(tf.nn.bias_add(pixels @ codes, bias), -reach * 128 / 127, reach)
        return tf.nn.softmax(tf.nn.bias_add(tf.nn.relu(sums) @ last_weights, last_bias))

    converter = tf.lite.TFLiteConverter.from_concrete_functions([forward.get_concrete_function()])
    converter.optimizations = []
    return converter.convert()


def main(folder: Path) -> None:
    """Write the models and the samples."""
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    digits = load_digits()
    images = (digits.images / 16).astype(np.float32)[..., None]
    x, x_test, y, y_test = train_test_split(
        images, digits.target, test_size=360, random_state=0, stratify=digits.target
    )
    cnn, mlp = train(make_cnn(), x, y), train(make_mlp(), x, y)
    (folder / "digits-float.tflite").write_bytes(converter_for(cnn).convert())
    (folder / "digits-int8.tflite").write_bytes(to_int8(cnn, x[:300]))
    (folder / "digits-mixed.tflite").write_bytes(to_mixed(mlp, x[:300]))
    (folder / "digits-float16.tflite").write_bytes(to_float16(mlp))
    np.savez_compressed(folder / "digits-samples.npz", x=x_test, y=y_test.astype(np.uint8))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
