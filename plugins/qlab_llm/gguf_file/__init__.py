"""GGUF files: their header, their tensors, and reading and writing a graph."""
