"""The activations that have integer kernels of their own."""
