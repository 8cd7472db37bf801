"""From an .onnx file to a graph. It starts in model.py."""
