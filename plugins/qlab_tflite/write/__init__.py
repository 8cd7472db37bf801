"""From a graph to a .tflite file. It starts in model.py."""
