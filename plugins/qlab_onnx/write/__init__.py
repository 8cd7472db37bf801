"""From a graph to an .onnx file. It starts in model.py."""
