"""Quicker kernels for the same codes."""
