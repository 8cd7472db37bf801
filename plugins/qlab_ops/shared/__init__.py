"""What the kernels and the op definitions share."""
