"""The .tflite format of LiteRT, TensorFlow Lite and TFLite Micro."""

from qlab import Format, hookimpl
from qlab_tflite.read.model import is_tflite, read_model, read_path
from qlab_tflite.write.model import write_model


@hookimpl
def qlab_formats() -> list[Format]:
    """Give the format."""
    return [Format("tflite", (".tflite",), is_tflite, read_model, write_model, read_path=read_path)]
