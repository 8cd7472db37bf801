"""From a .tflite file to a graph. It starts in model.py."""
