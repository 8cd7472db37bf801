"""Passes that change one layer of a quantized model."""
